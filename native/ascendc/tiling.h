// How a case is cut into tiles that fit the unified buffer. The host computes this and passes it to
// the kernel.
#pragma once

#include <xbench.h>

#include <cstdint>

namespace xbench::ascend {

constexpr int32_t kBlockBytes = 32;  // the alignment of every operand in the unified buffer
constexpr int32_t kBlockFloats = 8;
constexpr int32_t kStripFloats = 64;  // what one repeat of a vector instruction takes
constexpr int32_t kMaxRepeats = 255;
constexpr int32_t kMaxStrideBlocks = 255;
constexpr int32_t kQueueBuffers = 2;  // one is copied while the other is worked on
constexpr int32_t kNormStatistics = 5, kSoftmaxStatistics = 2;

// This is a kernel argument, so it must be plain data. The tensor is `matrices` matrices of rows ×
// cols.
struct Tiling {
  int64_t matrices, rows, cols;
  int32_t tile_rows;
  int32_t local_stride;  // a tile's row stride in the unified buffer, and its maximum width
  int32_t residual, quant, rstd;
  float eps;
  float width;  // cols, as a float
};

struct Plan {
  Tiling tiling;
  uint32_t cores;
};

// For a reduced last axis: whole rows where they fit, and otherwise pieces of one row.
Plan plan_rows(const xbench_args& args, int64_t cores);

// For a softmax over another axis: bands of columns, each reduced from top to bottom.
Plan plan_columns(const xbench_args& args, int64_t cores);

}  // namespace xbench::ascend
