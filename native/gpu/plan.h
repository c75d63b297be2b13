// Which kernel a shape gets, and on what grid. These are the only tuning rules: docs/kernels.md.
#pragma once

#include <xbench.h>

#include "gpu/platform.h"

namespace xbench::gpu {

// The workspace holds dropout's counters; then, for a softmax that streams down an outer axis, a
// result for each of a slab of columns; and then each block's share of those results.
constexpr unsigned kDropoutCounters = 1 << 14;
constexpr int64_t kSlabColumns = 1 << 16;
constexpr size_t kResultsOffsetBytes = kDropoutCounters * sizeof(uint32_t);
constexpr size_t kSharesOffsetBytes = kResultsOffsetBytes + kSlabColumns * kSlotBytes;

// In shared memory, a row's team has an inbox for each round of reduction, and then each round's
// slots, one a warp.
constexpr int kMaxRounds = 3;
constexpr int kInboxSlots = 4;

// What a form needs in registers besides its row, from the least to the most.
enum class Form { kSoftmax, kPlainNorm, kFused };

// The most vectors that a thread can hold within 64 registers, which is what 1024 threads get.
constexpr int most_vectors(Form form, bool ragged) {
  if (form == Form::kSoftmax) return 8;
  return (form == Form::kPlainNorm ? 8 : 4) / (ragged ? 2 : 1);
}

// The same for a softmax down an outer axis, whose pieces are vectors or single elements.
constexpr int column_vectors(bool dropout, bool wide) { return !dropout ? 8 : wide ? 3 : 4; }

enum class Access {
  kAligned,  // held in registers, and every row is whole vectors
  kRagged,   // held in registers, with single elements at the ends
  kStreamed  // read again in each pass
};

struct RowShape {
  int64_t rows;
  int64_t cols;
  int warps;        // in a row's team, or 0 for part of one
  int gatherers;    // lanes that read the warps' slots, four each: a power of two
  int slots;        // in one round, padded so that the gatherers stay inside
  int16_t vectors;  // held by each thread
  bool congruent;   // whether the operands' rows reach a vector boundary at the same column
};

struct RowPlan {
  Access access;
  RowShape shape;
  Grid grid;
};

struct ColumnPlan {
  bool wide;    // whether a lane takes a vector of columns, or a single one
  int vectors;  // held by each thread, or 0 to stream
  int lane_bits;
  int part_bits;
  Grid grid;  // when streaming, for one slab
};

// For threads that each work alone.
Grid plan_loners(int64_t threads, const Limits& limits);

RowPlan plan_rows(const xbench_args& args, const Limits& limits);
ColumnPlan plan_columns(const xbench_args& args, const Limits& limits);

}  // namespace xbench::gpu
