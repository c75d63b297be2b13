// What the plans of rows and of columns share: how the tensors lie, and the grid that covers them.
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

// How many elements past a vector boundary all the tensors shaped like x start, or -1 if they
// disagree.
int common_phase(const xbench_args& args);

// A team's threads in one block: a power of two within a warp, or whole warps.
int round_threads(int64_t wanted, const Limits& limits);

// `teams` teams, each of `blocks` blocks of `threads`. Teams of a warp or less share a block.
// blockIdx.x is a block's rank in its team, and teams are counted along y and then z.
Grid make_grid(int64_t teams, int blocks, int threads, int block_threads, const Limits& limits);

// So many bytes for each processor, or none.
Lookahead plan_lookahead(const xbench_args& args, const Grid& grid, int lead_bytes,
                         const Limits& limits);

}  // namespace xbench::gpu
