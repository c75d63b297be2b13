// Which kernel a shape gets, and on what grid. plan_rows.cpp and plan_columns.cpp hold every tuning
// rule: docs/kernels.md.
#pragma once

#include <xbench.h>

#include "gpu/tilings.h"

namespace xbench::gpu {

// The workspace holds dropout's counters first. For a softmax over a long axis other than the last,
// it then holds the result of each column in a chunk, and then each block's partial results.
constexpr unsigned kDropoutCounters = 1 << 14;
constexpr int64_t kChunkColumns = 1 << 16;
constexpr size_t kResultsOffsetBytes = kDropoutCounters * sizeof(uint32_t);
constexpr size_t kPartialsOffsetBytes = kResultsOffsetBytes + kChunkColumns * kSlotBytes;

// In shared memory, a row's group has one mbarrier for each round of reduction, followed by each
// round's slots, one per warp.
constexpr int kMaxRounds = 3;
constexpr int kMbarrierSlots = 4;

// Each of the first `blocks` blocks prefetches one range of the inputs for later blocks. This keeps
// memory busy while an SM computes, even if its registers hold only a few bytes.
struct PrefetchPlan {
  uint32_t blocks;
  uint32_t bytes;
  uint32_t distance_bytes;  // the offset of the first range
};

// Kept small, so that it fits in the first cache line of the parameters together with the first
// three tensors. Each line that a kernel must read before its first load costs about 0.05 µs. So
// does the line that holds blockDim, which is why this struct repeats the block's size.
struct RowShape {
  int64_t rows;
  int64_t cols;
  int16_t warps;  // in a row's group, or 0 if the group is part of a warp
  int16_t slots;  // in one round: a power of two, and at least 4
  int8_t block_warps;
  int8_t block_rows_log2;  // log2 of the rows in a block
  int8_t pieces;           // held by each thread, or 0 to read the row again in each pass
  bool same_alignment;     // whether the operands' rows reach a vector boundary at the same column
};

struct RowPlan {
  size_t tiling;  // the index in kRowTilings, if the row is in registers
  RowShape shape;
  PrefetchPlan prefetch_plan;
  Grid grid;
  uint32_t prefetch_rows = 0;  // if x has gaps, each row prefetches the one this many rows ahead
};

// Where a tile of columns is kept while its maxima and sums are reduced.
enum class Storage {
  kNarrow,          // in registers, with one of kNarrowTilings
  kInRegisters,     // in registers, with a general tiling
  kInSharedMemory,  // as much of it as fits
  kStreamed,        // nowhere: it is read twice
};

struct ColumnPlan {
  Storage storage;
  size_t tiling;  // in kNarrowTilings
  int columns;    // taken by each lane
  int pieces;     // held by each thread
  int stride;     // along the reduced axis, from one of a thread's pieces to the next
  int lanes_log2;
  int parts_log2;
  int warps;
  int batches;  // the size of the ring buffer, with Storage::kInSharedMemory
  PrefetchPlan prefetch_plan;
  Grid grid;  // for one chunk of columns, if streamed
};

// A grid for threads that do not cooperate.
Grid plan_elementwise(int64_t threads, const Limits& limits);

RowPlan plan_rows(const xbench_args& args, const Limits& limits);
ColumnPlan plan_columns(const xbench_args& args, const Limits& limits);

}  // namespace xbench::gpu
