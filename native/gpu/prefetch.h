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

}  // namespace xbench::gpu
