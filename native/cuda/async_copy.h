// Work that overlaps: asynchronous copies from global to shared memory, a grid-wide barrier, and
// one kernel's handing its results to the next.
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

// A kernel that was launched as LaunchKind::kDependent may start once every block of the one before
// it has called let_next_kernel_start(). It may then use that kernel's results only after
// wait_for_previous_kernel().
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

// Lets L2 drop kLineBytes without writing them back. Their contents are then undefined.
__device__ __forceinline__ void discard_line(void* line) {
  asm volatile("discard.global.L2 [%0], %1;" : : "l"(line), "n"(kLineBytes) : "memory");
}

}  // namespace xbench::gpu
