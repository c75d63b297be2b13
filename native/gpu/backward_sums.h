// The two sums of a norm's backward: along a row, and down the columns. Both have a fixed order.
#pragma once

#include <async_copy.h>

#include "gpu/backward_plan.h"
#include "gpu/row_group.h"

namespace xbench::gpu {

// Sums along R rows at a time, any number of times. Unlike a RowGroup, it lets groups of several
// warps share a block. Steps alternate between two sets of slots, so each needs only one barrier.
template <class Sums, int R, bool kMayCluster>
class RowSummer {
  static_assert(R <= 2 && sizeof(Sums) == kSlotBytes);

 public:
  XB_DEVICE explicit RowSummer(BackwardGroupShape shape)
      : shape_(shape), slots_(address_in_register(dynamic_shared<Sums>()) + kSumBuffers) {
    if (clustered()) cluster_init(dynamic_shared<Mbarrier>(), kSumBuffers, messages());
  }

  // Every thread of the block or cluster calls this, with steps that count from 0. Of two rows,
  // the even lanes sum the first and the odd lanes the second, which halves the shuffles.
  XB_DEVICE void total(Sums (&sums)[R], unsigned step) const {
    const bool even = lane_in_warp() % 2 == 0;
    Sums own = Sums::either(even, sums[0], sums[R - 1]);
    if constexpr (R == 2) own.merge(Sums::either(even, sums[1], sums[0]).from_lane(1));
    if (shape_.warps > 0) {
      reduce_in_warp(own);
      if (shape_.warps > 1) own = across_warps(own, step);
    } else {
      XB_NO_UNROLL
      for (int bit = R; bit < shape_.threads; bit *= 2) own.merge(own.from_lane(bit));
    }
    const Sums other = R == 2 ? own.from_lane(1) : own;
    sums[0] = Sums::either(even, own, other);
    sums[R - 1] = Sums::either(even, other, own);
  }

 private:
  XB_DEVICE static void reduce_in_warp(Sums& sums) { butterfly_reduce(sums, R, warp_width()); }

  XB_DEVICE Sums across_warps(Sums own, unsigned step) const {
    const int count = shape_.warps * R;
    const int lane = lane_in_warp();
    const unsigned buffer = step % kSumBuffers;
    Sums* slots = slots_ + buffer * messages() + threadIdx.y * count;
    const unsigned rank = (kMayCluster ? blockIdx.x * shape_.threads : 0) + threadIdx.x;
    Sums* mine = slots + rank / warp_width() * R + lane_in_warp() % R;
    if (clustered()) {
      Mbarrier* mbarrier = dynamic_shared<Mbarrier>() + buffer;
      cluster_send(mine, mbarrier, lane_in_warp() / R, lane < shape_.blocks * R, own);
      cluster_receive_again(mbarrier, step / kSumBuffers, messages());
    } else {
      if (lane < R) *mine = own;
      sync_block();
    }
    Sums all;
    if (lane < count) all = slots[lane];
    XB_NO_UNROLL
    for (int first = warp_width(); kMayCluster && first < count; first += warp_width()) {
      if (first + lane < count) all.merge(slots[first + lane]);
    }
    reduce_in_warp(all);
    return all;
  }

  XB_DEVICE bool clustered() const { return kHasClusters && kMayCluster && shape_.blocks > 1; }
  XB_DEVICE unsigned messages() const { return shape_.groups * shape_.warps * R; }

  BackwardGroupShape shape_;
  Sums* slots_;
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

// A block sums each column of a table in shared memory, after a barrier. Part j of a quad starts
// from start(column, j), and adds rows j, j + parts, and so on. emit(column, sums) gets the totals,
// one or four at a time.
template <class Start, class Emit>
XB_DEVICE void sum_columns(int thread, int threads, TableShape shape, float* table, Start start,
                           Emit emit) {
  const int part = thread >> shape.part_shift;
  Quad* quads = reinterpret_cast<Quad*>(table);
  if (part < shape.parts) {
    XB_NO_UNROLL
    for (int quad = thread - part * shape.quads; quad < shape.quads; quad += threads) {
      Quad sums = start(4 * quad, part);
      XB_NO_UNROLL
      for (int first = part; first < shape.height; first += 4 * shape.parts) {
        Pack<float, 4> rows[4] = {};
        XB_UNROLL
        for (int i = 0; i < 4; ++i) {
          const int row = first + i * shape.parts;
          if (row < shape.height) load_shared(rows[i].word, quads + row * shape.quads + quad);
        }
        XB_UNROLL
        for (const Pack<float, 4>& row : rows) sums.add(widen(row));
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
  XB_NO_UNROLL
  for (int first = 0; first < shape.parts; first += kMinTableParts) {
    XB_UNROLL
    for (int i = 0; i < kMinTableParts; ++i) sums.at[i % 4] += table[(first + i) * width + thread];
  }
  emit(thread, Floats<1>{{(sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3])}});
}

// grad_weight and grad_bias.
struct ColumnGradients {
  void* weight;
  void* bias;
  uint32_t cols;
  bool float32;

  template <class T, int kCount>
  XB_DEVICE void write(bool of_bias, uint32_t col, const Floats<kCount>& sums) const {
    const auto write_as = [&](auto element) {
      using U = decltype(element);
      U* to = static_cast<U*>(of_bias ? bias : weight) + col;
      XB_UNROLL
      for (int i = 0; i < kCount; ++i) store(to + i, col + i < cols, narrow<U, 1>({{sums.at[i]}}));
    };
    return sizeof(T) == 4 || float32 ? write_as(float{}) : write_as(T{});
  }
};

}  // namespace xbench::gpu
