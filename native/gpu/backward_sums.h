// The two sums of a norm's backward: along a row, and down the columns. Both have a fixed order.
#pragma once

#include <async_copy.h>

#include "gpu/backward_plan.h"
#include "gpu/row_group.h"

namespace xbench::gpu {

// Several sums as one statistic, so that their shuffles overlap.
template <int kCount>
struct Sums {
  float at[kCount] = {};

  XB_DEVICE Sums from_lane(int bits) const {
    Sums other;
    XB_UNROLL
    for (int i = 0; i < kCount; ++i) other.at[i] = shuffle_xor(at[i], bits);
    return other;
  }

  XB_DEVICE void merge(const Sums& other) {
    XB_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] += other.at[i];
  }

  // As lanes_reduce(), whose shorter latency is not worth its extra shuffles for many sums.
  XB_DEVICE void reduce(int lanes) {
    if constexpr (kCount <= 2) {
      lanes_reduce(*this, lanes);
    } else {
      XB_UNROLL
      for (int bit = 1; bit < warp_width(); bit *= 2) {
        if (bit < lanes) merge(from_lane(bit));
      }
    }
  }
};

// Sums along rows, any number of times. Unlike a RowGroup, it lets groups of several warps share a
// block. Steps alternate between two sets of slots, so that each needs only one barrier.
template <int kCount, bool kMayCluster>
class RowSummer {
  static constexpr int kSlots = slots_per_warp(kCount);

 public:
  XB_DEVICE explicit RowSummer(BackwardGroupShape shape) : shape_(shape) {
    if (clustered()) cluster_init(dynamic_shared<Mbarrier>(), kSumBuffers, messages());
  }

  // Every thread of the block or cluster calls this, with steps that count from 0.
  XB_DEVICE Sums<kCount> total(Sums<kCount> sums, unsigned step) const {
    sums.reduce(shape_.threads);
    if (shape_.warps <= 1) return sums;
    Slot* slots = dynamic_shared<Slot>() + kSumBuffers + step % kSumBuffers * messages() +
                  threadIdx.y * kSlots * shape_.warps;
    const unsigned warp =
        ((kMayCluster ? blockIdx.x * shape_.threads : 0) + threadIdx.x) / warp_width();
    Mbarrier* mbarrier = dynamic_shared<Mbarrier>() + step % kSumBuffers;
    XB_UNROLL
    for (int i = 0; i < kSlots; ++i) {
      const Slot own{{sums.at[2 * i], sums.at[(2 * i + 1) % kCount]}};
      Slot* to = slots + i * shape_.warps + warp;
      if (clustered()) {
        cluster_send(to, mbarrier, lane_in_warp(), int(lane_in_warp()) < shape_.blocks, own);
      } else if (lane_in_warp() == 0) {
        *to = own;
      }
    }
    if (clustered()) {
      cluster_receive_again(mbarrier, step / kSumBuffers, messages());
    } else {
      sync_block();
    }
    const int lanes = shape_.warps <= 4 ? 4 : shape_.warps <= 16 ? 16 : warp_width();
    sums = {};
    XB_NO_UNROLL
    for (int from = lane_in_warp() & (lanes - 1); from < shape_.warps; from += lanes) {
      XB_UNROLL
      for (int i = 0; i < kSlots; ++i) {
        const Slot slot = slots[i * shape_.warps + from];
        sums.at[2 * i] += slot.at[0];
        if constexpr (kCount > 1) sums.at[2 * i + 1] += slot.at[1];
      }
    }
    sums.reduce(lanes);
    return sums;
  }

 private:
  struct alignas(kSlotBytes) Slot {
    float at[2];
  };

  XB_DEVICE bool clustered() const { return kHasClusters && kMayCluster && shape_.blocks > 1; }
  XB_DEVICE unsigned messages() const { return shape_.groups * kSlots * shape_.warps; }

  BackwardGroupShape shape_;
};

XB_DEVICE int thread_in_block(BackwardGroupShape shape) {
  return threadIdx.y * shape.threads + threadIdx.x;
}

// Four neighbouring columns.
struct alignas(kVectorBytes) Quad : Floats<4> {
  XB_DEVICE void add(const Floats<4>& other) {
    XB_UNROLL
    for (int i = 0; i < 4; ++i) at[i] += other.at[i];
  }
};

// Writes `values` to shared or global memory. Those from column `first` on go to address(first).
template <int N, class Address>
XB_DEVICE void write_floats(const Floats<N>& values, Address address) {
  if constexpr (N == 1) {
    *address(0) = values.at[0];
  } else {
    XB_UNROLL
    for (int first = 0; first < N; first += 4) {
      const float* at = values.at + first;
      *reinterpret_cast<Quad*>(address(first)) = {{{at[0], at[1], at[2], at[3]}}};
    }
  }
}

// The partial sums in the workspace: for each block or cluster, a row for each output.
struct Partials {
  float* start;
  uint32_t pitch;

  // A piece of 8 columns has a quad in each half of the row, so that a warp's stores coalesce.
  template <int N, int kOutputs>
  XB_DEVICE float* at(uint32_t index, int output, uint32_t col) const {
    const uint32_t place = N == 8 ? col / 4 % 2 * (pitch / 2) + col / 8 * 4 + col % 4 : col;
    return start + ((index * kOutputs + output) * pitch + place);
  }
};

// A block sums each column of a table in shared memory, which it has just written. Part j of a
// quad starts from start(column, j), and adds rows j, j + parts, and so on. emit(column, sums) gets
// the totals, one or four at a time.
template <class Start, class Emit>
XB_DEVICE void sum_columns(BackwardGroupShape group, TableShape shape, float* table, Start start,
                           Emit emit) {
  const int threads = group.threads * group.groups;
  const int thread = thread_in_block(group);
  const int part = thread >> shape.part_shift;
  Quad* quads = reinterpret_cast<Quad*>(table);
  sync_block();
  if (part < shape.parts) {
    XB_NO_UNROLL
    for (int quad = thread - part * shape.quads; quad < shape.quads; quad += threads) {
      Quad sums = start(4 * quad, part);
      XB_NO_UNROLL
      for (int row = part; row < shape.height; row += 2 * shape.parts) {
        const Quad* at = quads + row * shape.quads + quad;
        const Quad below =
            row + shape.parts < shape.height ? at[shape.parts * shape.quads] : Quad{};
        sums.add(*at);
        sums.add(below);
      }
      if (shape.parts == 1) {
        emit(4 * quad, static_cast<const Floats<4>&>(sums));
      } else {
        quads[thread] = sums;
      }
    }
  }
  if (shape.parts == 1) return;
  sync_block();
  const int width = 4 * shape.quads;
  if (thread >= width) return;
  Quad sums{};
  XB_UNROLL
  for (int first = 0; first < kMaxTableParts; first += 4) {
    if (first >= shape.parts) continue;
    XB_UNROLL
    for (int i = 0; i < 4; ++i) sums.at[i] += table[(first + i) * width + thread];
  }
  emit(thread, Floats<1>{{(sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3])}});
}

}  // namespace xbench::gpu
