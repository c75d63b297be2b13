// Which kernel a shape gets, and on what grid. plan_rows.cpp and plan_columns.cpp hold every tuning
// rule: docs/kernels.md.
#pragma once

#include <xbench.h>

#include "gpu/tilings.h"

namespace xbench::gpu {

// The workspace holds dropout's counters; then, for a softmax down a long outer axis, a result for
// each of a slab of columns; and then each block's share of those results.
constexpr unsigned kDropoutCounters = 1 << 14;
constexpr int64_t kSlabColumns = 1 << 16;
constexpr size_t kResultsOffsetBytes = kDropoutCounters * sizeof(uint32_t);
constexpr size_t kSharesOffsetBytes = kResultsOffsetBytes + kSlabColumns * kSlotBytes;

// In shared memory, a row's team has an inbox for each round of reduction, and then each round's
// slots, one a warp.
constexpr int kMaxRounds = 3;
constexpr int kInboxSlots = 4;

// Each of the first `blocks` blocks prefetches a stretch of the inputs for the blocks to come.
// Memory then stays busy while a processor computes, however few bytes its registers have room for.
struct Lookahead {
  uint32_t blocks;
  uint32_t bytes;
  uint32_t distance_bytes;  // to the first stretch
};

// Small, because with the first three tensors it fills the parameters' first cache line. Each line
// that a kernel needs before it can load costs about 0.05 µs. So does the line with blockDim,
// which is why this repeats it.
struct RowShape {
  int64_t rows;
  int64_t cols;
  int16_t warps;  // in a row's team, or 0 for part of one
  int16_t slots;  // in one round: a power of two, and at least 4
  int8_t block_warps;
  int8_t sharing_bits;  // log2 of the rows in a block
  int8_t pieces;        // held by each thread, or 0 to read the row again in each pass
  bool congruent;       // whether the operands' rows reach a vector boundary at the same column
};

struct RowPlan {
  size_t tiling;  // in kRowTilings, if the row is held
  RowShape shape;
  Lookahead ahead;
  Grid grid;
};

// Where a tile of columns waits for its sums.
enum class Keeping {
  kNarrow,    // in registers, by one of kNarrowTilings
  kHeld,      // in registers
  kParked,    // in shared memory, as far as it fits
  kStreamed,  // nowhere: it is read twice
};

struct ColumnPlan {
  Keeping keeping;
  size_t tiling;  // in kNarrowTilings
  int columns;    // taken by each lane
  int pieces;     // held by each thread
  int stride;     // along the reduced axis, from one of a thread's pieces to the next
  int lane_bits;
  int part_bits;
  int warps;
  int batches;  // for which shared memory has room, if parked
  Lookahead ahead;
  Grid grid;  // for one slab, if streamed
};

// For threads that each work alone.
Grid plan_loners(int64_t threads, const Limits& limits);

RowPlan plan_rows(const xbench_args& args, const Limits& limits);
ColumnPlan plan_columns(const xbench_args& args, const Limits& limits);

}  // namespace xbench::gpu
