#include "ascendc/tiling.h"

#include <algorithm>

namespace xbench::ascend {
namespace {

constexpr int64_t kUnifiedBytes = 188160;
constexpr int64_t kFloatBytes = 4;
// Statistics are broadcast eight rows at a time.
constexpr int64_t kMaxTileRows = kMaxRepeats / kBlockFloats * kBlockFloats;
// A copy is slow in bursts of less than a few hundred bytes.
constexpr int64_t kMinBandWidth = 2 * kStripFloats;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
int64_t round_down(int64_t a, int64_t b) { return a / b * b; }

// The size of each part when `total` is split into as few equal parts as possible, none larger than
// `limit`.
int64_t even_split(int64_t total, int64_t limit) { return ceil_div(total, ceil_div(total, limit)); }

int64_t element_bytes(const xbench_args& args) { return args.dtype == XBENCH_FLOAT32 ? 4 : 2; }

// Each row of a tile starts on a block, in the narrowest type that the tile is ever held in.
int64_t alignment(const xbench_args& args) {
  return kBlockBytes / (args.quant == XBENCH_QUANT_NONE ? element_bytes(args) : 1);
}

// The bytes of the unified buffer that a kernel uses. This must match the kernels' calls of
// InitBuffer.
struct Footprint {
  int64_t per_element, per_column, per_row;

  // Per-row buffers are rounded up to a multiple of eight rows.
  int64_t free_bytes() const { return kUnifiedBytes - kBlockFloats * per_row; }
  int64_t max_local_stride() const { return (free_bytes() - per_row) / (per_element + per_column); }
  int64_t max_rows(int64_t local_stride) const {
    return std::min(kMaxTileRows, (free_bytes() - local_stride * per_column) /
                                      (local_stride * per_element + per_row));
  }
};

Footprint footprint(const xbench_args& args) {
  const int64_t queues = 2 * kQueueBuffers * element_bytes(args);
  if (args.inner > 1) return {queues + kFloatBytes, kSoftmaxStatistics * kFloatBytes, 0};
  const int64_t reducer = (kStripFloats + 1) * kFloatBytes + kBlockBytes;
  if (args.op == XBENCH_SOFTMAX) {
    return {queues + kFloatBytes, 0, reducer + kSoftmaxStatistics * kBlockBytes};
  }
  const int64_t vectors = 1 + (args.op == XBENCH_LAYERNORM) + (args.quant == XBENCH_QUANT_SMOOTH);
  return {queues + 2 * kFloatBytes, vectors * kFloatBytes,
          reducer + kNormStatistics * kBlockBytes + kQueueBuffers * kFloatBytes};
}

}  // namespace

Plan plan_rows(const xbench_args& args, int64_t cores) {
  const Footprint bytes = footprint(args);
  const int64_t max_local_stride = std::min<int64_t>(
      round_down(bytes.max_local_stride(), kStripFloats), kMaxRepeats * kStripFloats);
  int64_t local_stride = round_up(args.cols, alignment(args)), tile_rows = 1;
  if (local_stride <= max_local_stride) {
    tile_rows = even_split(ceil_div(args.rows, cores), bytes.max_rows(local_stride));
  } else {
    local_stride = round_up(even_split(args.cols, max_local_stride), kStripFloats);
  }
  Tiling tiling{};
  tiling.matrices = 1;
  tiling.rows = args.rows;
  tiling.cols = args.cols;
  tiling.tile_rows = static_cast<int32_t>(tile_rows);
  tiling.local_stride = static_cast<int32_t>(local_stride);
  tiling.residual = args.residual != nullptr;
  tiling.quant = args.quant;
  tiling.rstd = args.rstd != nullptr;
  tiling.eps = args.eps;
  tiling.width = static_cast<float>(args.cols);
  return {tiling, static_cast<uint32_t>(std::min(cores, ceil_div(args.rows, tile_rows)))};
}

Plan plan_columns(const xbench_args& args, int64_t cores) {
  const Footprint bytes = footprint(args);
  // The widest band that needs to be read only once, and that still gives every core a band.
  const int64_t whole = kUnifiedBytes / (args.cols * bytes.per_element + bytes.per_column);
  const int64_t shared = ceil_div(args.inner, ceil_div(cores, args.rows));
  const int64_t widest = std::min({whole, shared, int64_t{kMaxStrideBlocks * kBlockFloats}});
  const int64_t local_stride = std::min(round_up(args.inner, alignment(args)),
                                        std::max(kMinBandWidth, round_down(widest, kStripFloats)));
  Tiling tiling{};
  tiling.matrices = args.rows;
  tiling.rows = args.cols;
  tiling.cols = args.inner;
  tiling.tile_rows = static_cast<int32_t>(even_split(args.cols, bytes.max_rows(local_stride)));
  tiling.local_stride = static_cast<int32_t>(local_stride);
  return {tiling,
          static_cast<uint32_t>(std::min(cores, args.rows * ceil_div(args.inner, local_stride)))};
}

}  // namespace xbench::ascend
