// What the plans for rows and for columns share: the alignment of the tensors, and the grid that
// covers them.
#pragma once

#include "gpu/plan.h"

namespace xbench::gpu {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int floor_log2(int64_t n) { return 63 - __builtin_clzll(static_cast<uint64_t>(n)); }
constexpr int64_t ceil_pow2(int64_t n) { return n <= 1 ? 1 : int64_t{2} << floor_log2(n - 1); }

inline int element_bytes(const xbench_args& args) { return args.dtype == XBENCH_FLOAT32 ? 4 : 2; }
inline int vector_elements(const xbench_args& args) { return kVectorBytes / element_bytes(args); }

inline int64_t input_bytes(const xbench_args& args) {
  return args.rows * args.cols * args.inner * element_bytes(args);
}

// How many elements past a vector boundary the tensors shaped like x start, or -1 if they differ in
// that.
int common_misalignment(const xbench_args& args);

// Rounds up a group's threads in one block: to a power of two within a warp, or else to whole
// warps.
int round_threads(int64_t wanted, const Limits& limits);

// A grid for `groups` groups, each with `blocks` blocks of `threads` threads. Groups of a warp or
// less share a block. blockIdx.x is a block's rank in its group, and groups are numbered along y
// and then z.
Grid make_grid(int64_t groups, int blocks, int threads, int block_threads, const Limits& limits);

// The prefetch distance is `prefetch_bytes` per SM. With 0, nothing is prefetched.
PrefetchPlan plan_prefetch(const xbench_args& args, const Grid& grid, int prefetch_bytes,
                           const Limits& limits);

}  // namespace xbench::gpu
