// Prefetches the inputs of blocks that have not started yet.
#pragma once

#include <primitives.h>

#include "gpu/plan.h"

namespace xbench::gpu {

// Call after the block's own loads. `other` is a second input shaped like x, or null.
template <Scope kScope>
XB_DEVICE void prefetch_inputs(const PrefetchPlan& prefetch_plan, const void* x,
                               const void* other) {
  if (!kCanPrefetch || threadIdx.x != 0 || threadIdx.y != 0) return;
  const uint32_t block = kScope < Scope::kCluster
                             ? blockIdx.x
                             : (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (block >= prefetch_plan.blocks) return;
  const uint64_t offset = uint64_t{block} * prefetch_plan.bytes + prefetch_plan.distance_bytes;
  const auto fetch = [&](const void* tensor) {
    prefetch_range((reinterpret_cast<uintptr_t>(tensor) + offset) / kVectorBytes * kVectorBytes,
                   prefetch_plan.bytes);
  };
  fetch(x);
  if (other) fetch(other);
}

// For an x with gaps between its rows, which a range would include. Each thread prefetches its own
// pieces of a later row.
template <bool kResidual, class Params, class Row>
XB_DEVICE void prefetch_later_row(const Params& p, Row& row) {
  if (!kCanPrefetch || p.prefetch_rows == 0) return;
  if (int64_t{row.span().row} + p.prefetch_rows >= p.shape.rows) return;
  const uint64_t dense = uint64_t{p.prefetch_rows} * uint32_t(p.shape.cols);
  const auto* x = p.x + dense + uint64_t{p.prefetch_rows} * p.gap;
  row.each([&](auto&, auto at) {
    if (!at.valid) return;
    prefetch(at.in(x));
    if (kResidual) prefetch(at.in(p.residual + dense));
  });
}

}  // namespace xbench::gpu
