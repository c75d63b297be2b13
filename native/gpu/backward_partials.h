// The partial sums that a norm's persistent backward leaves in the workspace, and the kernel that
// adds them up.
#pragma once

#include "gpu/backward_sums.h"

namespace xbench::gpu {

// grad_weight has `count` rows, one from each block or cluster. grad_bias's follow them.
struct Partials {
  float* start;
  uint32_t pitch;
  uint32_t count;

  // A cache line has its even quads first. A thread with 8 columns writes a quad at a time, and its
  // warp then fills whole sectors.
  XB_DEVICE float* at(int output, uint32_t row, uint32_t col) const {
    static_assert(kLineFloats == 32);
    const uint32_t place = (col & ~28u) + (col & 4) * 4 + (col & 24) / 2;
    return start + ((output * count + row) * pitch + place);
  }
};

// A block takes one cache line of each row of output blockIdx.y.
template <class T>
struct SumPartials {
  struct Params {
    Partials partials;
    ColumnGradients gradients;
    TableShape table;
    int threads;
  };

  // One part's share of the rows.
  XB_DEVICE static Quad sum_part(const Params& p, uint32_t col, int part) {
    constexpr int kInFlight = 9;
    const uint32_t step = p.table.parts * p.partials.pitch;
    const float* from = p.partials.at(blockIdx.y, part, col);
    int left = col < p.gradients.cols ? int(p.partials.count) - part : 0;
    Quad sums{};
    wait_for_previous_kernel();
    XB_NO_UNROLL
    while (left > 0) {
      Pack<float, 4> packs[kInFlight];
      XB_UNROLL
      for (Pack<float, 4>& pack : packs) {
        pack = load<4, Cache::kInOrder>(from, left > 0);
        from += step;
        left -= p.table.parts;
      }
      issue_loads(p.partials.start);
      XB_UNROLL
      for (const Pack<float, 4>& pack : packs) sums.add(widen(pack));
    }
    return sums;
  }

  XB_DEVICE static void run(const Params& p) {
    const uint32_t first = blockIdx.x * kLineFloats;
    TableShape table = p.table;
    table.height = 0;  // lets the compiler remove the loop over its rows
    sum_columns(
        threadIdx.x, p.threads, table, address_in_register(dynamic_shared<float>()),
        [&](int column, int part) { return sum_part(p, first + column, part); },
        [&](int column, const auto& sums) {
          p.gradients.template write<T>(blockIdx.y, first + column, sums);
        });
    // With several parts, sum_columns() has had a barrier since the loads.
    if (table.parts == 1) sync_block();
    // Writing the partial sums back to memory would cost a layernorm up to 4%. The last threads
    // have no totals to write.
    XB_NO_UNROLL
    for (uint32_t row = p.threads - 1 - threadIdx.x; row < p.partials.count; row += p.threads) {
      discard_line(p.partials.at(blockIdx.y, row, first));
    }
  }
};

}  // namespace xbench::gpu
