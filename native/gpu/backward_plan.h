// Which kernels a norm's backward gets, and on what grids. plan_backward.cpp holds every tuning
// rule: docs/kernels.md.
#pragma once

#include <xbench.h>

#include <variant>

#include "gpu/plan.h"

namespace xbench::gpu {

// The kernels count rows, columns and strides in 32 bits, with room to run past the end.
constexpr int64_t kMaxBackwardRows = INT32_MAX;
constexpr int64_t kMaxBackwardCols = 1 << 30;
constexpr int64_t kMaxBackwardStride = UINT32_MAX;

// What a thread of the persistent kernel takes in one step: `pieces` pieces of each of `rows` rows.
struct BackwardTiling {
  Access access;
  int pieces;
  int rows;
};

constexpr BackwardTiling kBackwardTilings[] = {{Access::kAligned, 1, 2},
                                               {Access::kAligned, 2, 1},
                                               {Access::kUnaligned, 1, 2},
                                               {Access::kScalar, 8, 1}};

constexpr int kPersistentThreads = 512;

// The pieces that a thread of the split kernel has in flight.
constexpr int split_pieces(bool vectors) { return vectors ? 2 : 4; }

// A row's group is `threads` threads in each block of a cluster. A block has `groups` such groups.
struct BackwardGroupShape {
  int16_t threads;
  int16_t groups;
  int16_t warps;   // in a group, or 0 if it is part of a warp
  int16_t blocks;  // in a group
};

// Shared memory starts with two mbarriers, and then two sets of slots for the sums along rows: one
// for each warp and each of its rows.
constexpr int kSumBuffers = 2;

// Groups share a block only if a thread has at most this many columns. The table of their sums
// would otherwise not fit in the shared memory that any kernel may have.
constexpr int kMaxTableCols = 8;

// A row of partial sums is a whole number of cache lines.
constexpr int kLineFloats = kLineBytes / sizeof(float);

// A table of floats in shared memory, whose columns a block sums four at a time, as quads. Several
// threads may each sum a part of a quad's rows. They are then a multiple of kMinTableParts, and
// the table's width is a power of two.
struct TableShape {
  int16_t height;
  int16_t quads;
  int8_t parts;
  int8_t part_shift;  // from a thread's number to its part
};

constexpr int kMinTableParts = 8;

struct PersistentShape {
  BackwardGroupShape group;
  uint32_t rows_per_step;  // of the whole grid
  uint32_t row_spacing;    // between a block's rows: a power of two
};

struct PersistentPlan {
  size_t tiling;  // in kBackwardTilings
  PersistentShape shape;
  uint32_t table_offset_bytes;
  TableShape table;  // has a row for each group
  PrefetchPlan prefetch_plan;
  Grid grid;
  void* partials;
  uint32_t partials_pitch;
  TableShape final_table;  // has no rows of its own
  Grid final_grid;
};

struct SplitShape {
  BackwardGroupShape group;
  uint32_t tiles;  // of columns, which take the first blocks
  int lanes_log2;  // across a tile
};

struct SplitPlan {
  bool vectors;
  SplitShape shape;
  TableShape table;  // is as high as the rows that a block reads at once
  Grid grid;
};

using BackwardPlan = std::variant<SplitPlan, PersistentPlan>;

// The normalised tensor, and the elements from one of its rows to the next.
inline const void* backward_x(const xbench_args& args) {
  return args.residual_out ? args.residual_out : args.x;
}

inline int64_t backward_stride(const xbench_args& args) {
  return args.residual_out || args.row_stride == 0 || args.rows <= 1 ? args.cols : args.row_stride;
}

BackwardPlan plan_backward(const xbench_args& args, const Limits& limits);

}  // namespace xbench::gpu
