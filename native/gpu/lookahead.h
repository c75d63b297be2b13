// Prefetching for the blocks that have yet to start.
#pragma once

#include <primitives.h>

#include "gpu/plan.h"

namespace xbench::gpu {

// Call after the block's own loads. `other` is a second input shaped like x, or null.
template <Reach kReach>
XB_DEVICE void look_ahead(const Lookahead& ahead, const void* x, const void* other) {
  if (!kCanPrefetch || threadIdx.x != 0 || threadIdx.y != 0) return;
  const uint32_t block = kReach < Reach::kCluster
                             ? blockIdx.x
                             : (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (block >= ahead.blocks) return;
  const uint64_t offset = uint64_t{block} * ahead.bytes + ahead.distance_bytes;
  const auto fetch = [&](const void* tensor) {
    prefetch_range((reinterpret_cast<uintptr_t>(tensor) + offset) / kVectorBytes * kVectorBytes,
                   ahead.bytes);
  };
  fetch(x);
  if (other) fetch(other);
}

}  // namespace xbench::gpu
