// HIP has no asynchronous copy to shared memory. These declarations only let
// gpu/shared_memory_columns.h compile; its kernel is never instantiated.
#pragma once

#include <hip/hip_runtime.h>

namespace xbench::gpu {

constexpr bool kHasAsyncCopy = false;

__device__ void copy_to_shared(void* to, const void* from, bool valid);
__device__ void commit_copies();
template <int kPending>
__device__ void wait_for_copies();
__device__ void sync_grid();

// It has no dependent launch either, so a kernel starts only when the one before it has ended.
__device__ inline void let_next_kernel_start() {}
__device__ inline void wait_for_previous_kernel() {}
__device__ inline void discard_line(void*) {}

}  // namespace xbench::gpu
