// What gpu/parked_columns.h needs: copies into shared memory that no register waits for, and a
// barrier over a whole grid.
#pragma once

#include <cooperative_groups.h>
#include <cuda_pipeline_primitives.h>

#include "gpu/platform.h"

namespace xbench::gpu {

constexpr bool kCanPark = true;

__device__ __forceinline__ void copy_to_shared(void* to, const void* from, bool valid) {
  if (valid) __pipeline_memcpy_async(to, from, kVectorBytes);
}

// Makes a batch of the thread's copies since the last call.
__device__ __forceinline__ void close_copies() { __pipeline_commit(); }

// Waits for all but that many of the latest batches.
template <int kPending>
__device__ __forceinline__ void await_copies() {
  __pipeline_wait_prior(kPending);
}

__device__ __forceinline__ void sync_grid() { cooperative_groups::this_grid().sync(); }

}  // namespace xbench::gpu
