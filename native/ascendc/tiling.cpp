#include "ascendc/tiling.h"

#include <algorithm>

namespace xbench::ascend {
namespace {

constexpr int64_t kUnifiedBytes = 188160;
constexpr int64_t kFloatBytes = 4;
// Statistics are broadcast eight rows at a time.
constexpr int64_t kMostTileRows = kMostRepeats / kBlockFloats * kBlockFloats;
// A copy runs slowly in bursts of less than a few hundred bytes.
constexpr int64_t kLeastBand = 2 * kStripFloats;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }
int64_t round_down(int64_t a, int64_t b) { return a / b * b; }

// The size that cuts `total` into as few equal parts of at most `most` as can be.
int64_t even_share(int64_t total, int64_t most) { return divide_up(total, divide_up(total, most)); }

int64_t element_bytes(const xbench_args& args) { return args.dtype == XBENCH_FLOAT32 ? 4 : 2; }

// Each row of a tile starts on a block, in the narrowest type that the tile is ever held in.
int64_t alignment(const xbench_args& args) {
  return kBlockBytes / (args.quant == XBENCH_QUANT_NONE ? element_bytes(args) : 1);
}

// What a kernel takes of the unified buffer. This mirrors the kernels' calls of InitBuffer.
struct Footprint {
  int64_t per_element, per_column, per_row;

  // Buffers with a share for each row are rounded up to eight rows.
  int64_t spare() const { return kUnifiedBytes - kBlockFloats * per_row; }
  int64_t most_pitch() const { return (spare() - per_row) / (per_element + per_column); }
  int64_t most_rows(int64_t pitch) const {
    return std::min(kMostTileRows,
                    (spare() - pitch * per_column) / (pitch * per_element + per_row));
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

Plan plan_across(const xbench_args& args, int64_t cores) {
  const Footprint bytes = footprint(args);
  const int64_t most_pitch =
      std::min<int64_t>(round_down(bytes.most_pitch(), kStripFloats), kMostRepeats * kStripFloats);
  int64_t pitch = round_up(args.cols, alignment(args)), tile_rows = 1;
  if (pitch <= most_pitch) {
    tile_rows = even_share(divide_up(args.rows, cores), bytes.most_rows(pitch));
  } else {
    pitch = round_up(even_share(args.cols, most_pitch), kStripFloats);
  }
  Tiling tiling{};
  tiling.matrices = 1;
  tiling.rows = args.rows;
  tiling.cols = args.cols;
  tiling.tile_rows = static_cast<int32_t>(tile_rows);
  tiling.pitch = static_cast<int32_t>(pitch);
  tiling.residual = args.residual != nullptr;
  tiling.quant = args.quant;
  tiling.rstd = args.rstd != nullptr;
  tiling.eps = args.eps;
  tiling.width = static_cast<float>(args.cols);
  return {tiling, static_cast<uint32_t>(std::min(cores, divide_up(args.rows, tile_rows)))};
}

Plan plan_down(const xbench_args& args, int64_t cores) {
  const Footprint bytes = footprint(args);
  // The widest band that is read only once, and that leaves a band for every core.
  const int64_t whole = kUnifiedBytes / (args.cols * bytes.per_element + bytes.per_column);
  const int64_t shared = divide_up(args.inner, divide_up(cores, args.rows));
  const int64_t widest = std::min({whole, shared, int64_t{kMostStrideBlocks * kBlockFloats}});
  const int64_t pitch = std::min(round_up(args.inner, alignment(args)),
                                 std::max(kLeastBand, round_down(widest, kStripFloats)));
  Tiling tiling{};
  tiling.matrices = args.rows;
  tiling.rows = args.cols;
  tiling.cols = args.inner;
  tiling.tile_rows = static_cast<int32_t>(even_share(args.cols, bytes.most_rows(pitch)));
  tiling.pitch = static_cast<int32_t>(pitch);
  return {tiling, static_cast<uint32_t>(std::min(cores, args.rows * divide_up(args.inner, pitch)))};
}

}  // namespace xbench::ascend
