// What gpu/shared_memory_columns.h needs: asynchronous copies from global to shared memory, and a
// grid-wide barrier.
#pragma once

#include <cooperative_groups.h>
#include <cuda_pipeline_primitives.h>

#include "gpu/platform.h"

namespace xbench::gpu {

constexpr bool kHasAsyncCopy = true;

__device__ __forceinline__ void copy_to_shared(void* to, const void* from, bool valid) {
  if (valid) __pipeline_memcpy_async(to, from, kVectorBytes);
}

// Groups the thread's copies since the last call into one batch.
__device__ __forceinline__ void commit_copies() { __pipeline_commit(); }

// Waits until at most the kPending latest batches are still in flight.
template <int kPending>
__device__ __forceinline__ void wait_for_copies() {
  __pipeline_wait_prior(kPending);
}

__device__ __forceinline__ void sync_grid() { cooperative_groups::this_grid().sync(); }

}  // namespace xbench::gpu
