// HIP has no asynchronous copy into shared memory, so gpu/parked_columns.h is parsed and no more.
#pragma once

#include <hip/hip_runtime.h>

namespace xbench::gpu {

constexpr bool kCanPark = false;

__device__ void copy_to_shared(void* to, const void* from, bool valid);
__device__ void close_copies();
template <int kPending>
__device__ void await_copies();
__device__ void sync_grid();

}  // namespace xbench::gpu
