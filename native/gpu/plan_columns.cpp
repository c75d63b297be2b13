// The tuning rules for any other axis. A load is a problem's bytes for each processor.
#include <algorithm>
#include <optional>

#include "gpu/plan_grid.h"

namespace xbench::gpu {
namespace {

constexpr int kNarrowLanes = 1 << kNarrowLaneBits;

struct ColumnChoice {
  Keeping keeping;
  int columns;  // taken by each lane
  int pieces;   // held by each thread
  int lanes;
  int blocks;   // to a tile: a cluster if it is in registers, or else joined through the workspace
  int threads;  // in a block, unless the pieces decide that
  int lead_bytes;
};

bool in_registers(Keeping keeping) { return keeping <= Keeping::kHeld; }

// Whether each lane can take so many columns in one access.
bool takes(const xbench_args& args, int columns) {
  const int phase = common_phase(args);
  return columns == 1 || (phase >= 0 && phase % columns == 0 && args.inner % columns == 0);
}

size_t find_tiling(int pieces, int blocks, int warps) {
  const auto holds = [&](const NarrowTiling& tiling) {
    const Reach in_block = std::min(tiling.reach, Reach::kBlock);
    return tiling.pieces == pieces && (tiling.reach == Reach::kCluster) == (blocks > 1) &&
           (tiling.reach > Reach::kWarp) == (warps > 1) && warps <= most_warps(in_block);
  };
  return std::find_if(std::begin(kNarrowTilings), std::end(kNarrowTilings), holds) - kNarrowTilings;
}

int threads_in_block(const xbench_args& args, const Limits& limits, const ColumnChoice& choice) {
  if (!in_registers(choice.keeping)) return choice.threads;
  const int64_t groups = ceil_div(args.cols, int64_t{choice.pieces} * choice.blocks);
  int threads = round_threads(groups * choice.lanes, limits);
  if (choice.keeping == Keeping::kNarrow) threads = std::max(threads, limits.warp);
  if (threads <= limits.warp && choice.blocks == 1) return threads;
  // Beyond one warp, each of the tile's columns needs a thread.
  return std::max({threads, choice.lanes * choice.columns, 2 * limits.warp});
}

// The inbox; then for each column its result, and a figure from each warp and each block.
size_t figure_bytes(int width, int warps, int cluster) {
  return size_t(ceil_div(1 + width * (1 + (warps | 1) + cluster), 2)) * 2 * kSlotBytes;
}

ColumnPlan lay_out_columns(const xbench_args& args, const Limits& limits,
                           const ColumnChoice& choice) {
  const bool narrow = choice.keeping == Keeping::kNarrow;
  const int width = choice.lanes * choice.columns;
  const int threads = threads_in_block(args, limits, choice);
  const int warps = threads / limits.warp;
  int64_t columns = narrow ? args.inner : args.rows * args.inner;
  if (choice.keeping == Keeping::kStreamed) columns = std::min(columns, kSlabColumns);
  Grid grid = make_grid(ceil_div(columns, width), choice.blocks, threads, choice.threads, limits);
  if (narrow) {
    grid.blocks[2] = unsigned(args.rows);
    if (choice.blocks == 1) std::swap(grid.blocks[0], grid.blocks[1]);
  }
  if (!in_registers(choice.keeping)) grid.together = Together::kBlocks;
  if (warps > 1) {
    grid.shared_bytes = figure_bytes(width, narrow ? most_warps(Reach::kBlock) : warps,
                                     grid.together == Together::kClusters ? choice.blocks : 0);
  }
  int64_t batches = 0;
  if (choice.keeping == Keeping::kParked) {
    const int64_t batch_bytes = threads * kParkedBatch * kVectorBytes;
    const int64_t needed =
        ceil_div(args.cols * choice.lanes, choice.blocks * threads * kParkedBatch);
    batches = std::clamp<int64_t>(needed, kBatchesInFlight,
                                  (limits.parking_bytes - grid.shared_bytes) / batch_bytes);
    grid.shared_bytes += batches * batch_bytes;
    grid.together = Together::kGrid;
  }
  return {choice.keeping,
          find_tiling(choice.pieces, choice.blocks, warps),
          choice.columns,
          choice.pieces,
          choice.blocks * threads / choice.lanes,
          floor_log2(choice.lanes),
          floor_log2(std::clamp(threads / width, 1, limits.warp)),
          warps,
          int(batches),
          plan_lookahead(args, grid, choice.lead_bytes, limits),
          grid};
}

// A problem that does not fill the device is over soonest when it is spread thinly, with few
// columns to a lane, as each has its own maximum and sum to pass around.
std::optional<ColumnChoice> choose_narrow(const xbench_args& args, const Limits& limits) {
  const int bytes = element_bytes(args);
  const int64_t load = input_bytes(args) / limits.processors;
  if (args.op != XBENCH_SOFTMAX || args.inner < kNarrowLanes || args.rows > kMaxGridSide ||
      args.inner > kMaxGridSide * kNarrowLanes || load > (bytes == 4 ? 384 << 10 : 96 << 10) ||
      input_bytes(args) > INT32_MAX) {
    return {};
  }
  const int in_warp = limits.warp / kNarrowLanes;
  const int in_block = kMostFixedThreads / kNarrowLanes;
  const auto choice = [&](int pieces, int64_t blocks) -> std::optional<ColumnChoice> {
    const int columns = narrow_columns(blocks > 1 ? Reach::kCluster : Reach::kBlock, bytes);
    if (blocks > limits.cluster || !takes(args, columns)) return {};
    return {{Keeping::kNarrow, columns, pieces, kNarrowLanes, int(blocks),
             kNarrowTilesInBlock * limits.warp, 0}};
  };
  if (args.cols <= (load <= 24 << 10 || limits.cluster == 1 ? 8 : 4) * in_block) {
    if (load > 64 << 10) return {};
    return choice(args.cols <= 4 * most_warps(Reach::kFewWarps) * in_warp ? 4 : 8, 1);
  }
  const int pieces = args.cols > 2048 || load > 48 << 10 ? 16 : load / bytes <= 12 << 10 ? 4 : 8;
  const int64_t wanted = ceil_div(args.cols, pieces * (pieces == 4 ? in_block : in_block / 2));
  const int64_t blocks = std::min<int64_t>(ceil_pow2(std::max<int64_t>(wanted, 2)), limits.cluster);
  // In 16 bits, blocks that large are short of registers, and parking is quicker.
  const int64_t longest = blocks * pieces * (pieces == 16 && bytes == 2 ? in_block / 2 : in_block);
  return blocks > 1 && args.cols <= longest ? choice(pieces, blocks) : std::nullopt;
}

// One block to a processor. Past a few times the room, too little is left parked to matter.
std::optional<ColumnChoice> choose_parked(const xbench_args& args, const Limits& limits) {
  const int n = vector_elements(args);
  if (args.op != XBENCH_SOFTMAX || !takes(args, n) || !args.workspace ||
      input_bytes(args) / limits.processors >= 4 * int64_t{limits.parking_bytes}) {
    return {};
  }
  const int64_t all_lanes = args.rows * args.inner / n;
  const int lanes = int(std::min<int64_t>(8, ceil_pow2(all_lanes)));
  const int64_t tiles = ceil_div(all_lanes, lanes);
  const int64_t blocks = limits.processors / tiles;
  if (5 * blocks * tiles < 4 * limits.processors) return {};
  return {{Keeping::kParked, n, 0, lanes, int(blocks), kParkedThreads, 0}};
}

ColumnChoice choose_streamed(const xbench_args& args, const Limits& limits, int n) {
  const int64_t columns = args.rows * args.inner;
  const int64_t lanes = std::min<int64_t>(n > 1 ? 16 : 32, ceil_pow2(columns / n));
  const int64_t tiles = ceil_div(std::min(columns, kSlabColumns) / n, lanes);
  const int64_t room = (XBENCH_WORKSPACE_BYTES - kSharesOffsetBytes) / kSlotBytes;
  const int64_t most = std::min(ceil_div(args.cols * lanes, 2048), room / (tiles * lanes * n));
  const int64_t blocks = std::clamp<int64_t>(2 * limits.processors / tiles, 1, most);
  return {Keeping::kStreamed, n, 0, int(lanes), int(blocks), 512, 0};
}

ColumnChoice choose_columns(const xbench_args& args, const Limits& limits) {
  if (const auto narrow = choose_narrow(args, limits)) return *narrow;
  const bool dropout = args.op == XBENCH_SOFTMAX_DROPOUT;
  const int64_t columns = args.rows * args.inner;
  const bool small = columns * args.cols / limits.processors <= 6144 && args.cols <= 1024;
  const bool wide = takes(args, vector_elements(args)) && !small;
  const int n = wide ? vector_elements(args) : 1;
  const bool tall = !wide && !small && !dropout &&
                    args.cols > (element_bytes(args) == 4 ? 8 : 3) * kTallPieces &&
                    args.cols <= 256 * kTallPieces;
  const int pieces = tall ? kTallPieces : column_pieces(dropout, wide);
  const int block = wide || tall ? 256 : 512;
  const int64_t groups = ceil_div(args.cols, pieces);

  // As many lanes as keep a block small, and never so few that sectors go to waste.
  const int64_t fewest = wide ? 2 * element_bytes(args) : small && groups <= 64 ? 8 : 16;
  int64_t lanes = std::clamp<int64_t>(128 / ceil_pow2(groups), fewest, wide ? 16 : 32);
  if (small && groups <= 8) lanes = limits.warp / ceil_pow2(groups);
  if (!wide && !small && groups * 32 <= block * limits.cluster) lanes = 32;
  if (wide && groups * lanes > 256 * limits.cluster) lanes = 4;
  if (dropout && n == 8) lanes = std::min<int64_t>(lanes, 8);
  lanes = std::min(lanes, ceil_pow2(columns / n));
  const int64_t team = groups * lanes;
  if (team > std::max(64 * element_bytes(args) * limits.cluster, kMaxThreads)) {
    if (const auto parked = choose_parked(args, limits)) return *parked;
  }
  if (team > std::max(512 * limits.cluster, kMaxThreads)) return choose_streamed(args, limits, n);

  const int64_t cluster = !wide && team <= 512
                              ? 1
                              : std::min<int64_t>(ceil_pow2(ceil_div(team, block)), limits.cluster);
  // Blocks go through memory in order only if a row of tiles is short beside the lead.
  const bool ordered = args.cols * args.inner * element_bytes(args) <= limits.processors * 4096;
  const bool queued = input_bytes(args) / limits.processors > 64 << 10;
  return {Keeping::kHeld,
          n,
          pieces,
          int(lanes),
          int(cluster),
          small ? 32 : 128,
          ordered && queued ? 16 << 10 : 0};
}

}  // namespace

ColumnPlan plan_columns(const xbench_args& args, const Limits& limits) {
  return lay_out_columns(args, limits, choose_columns(args, limits));
}

}  // namespace xbench::gpu
