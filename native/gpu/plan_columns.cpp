// The tuning rules for a softmax over an axis other than the last.
#include <algorithm>
#include <optional>

#include "gpu/plan_grid.h"

namespace xbench::gpu {
namespace {

constexpr int kNarrowLanes = 1 << kNarrowLanesLog2;

struct ColumnChoice {
  Storage storage;
  int columns;  // taken by each lane
  int pieces;   // held by each thread
  int lanes;
  int blocks;   // per tile: a cluster if the tile is in registers, or else merged in the workspace
  int threads;  // in a block, unless the pieces decide that
  int prefetch_bytes;
};

bool in_registers(Storage storage) { return storage <= Storage::kInRegisters; }

// Whether each lane can load `columns` columns in one aligned access.
bool can_vectorise(const xbench_args& args, int columns) {
  const int misalignment = common_misalignment(args);
  return columns == 1 ||
         (misalignment >= 0 && misalignment % columns == 0 && args.inner % columns == 0);
}

size_t find_tiling(int pieces, int blocks, int warps) {
  const auto fits = [&](const NarrowTiling& tiling) {
    const Scope in_block = std::min(tiling.scope, Scope::kBlock);
    return tiling.pieces == pieces && (tiling.scope == Scope::kCluster) == (blocks > 1) &&
           (tiling.scope > Scope::kWarp) == (warps > 1) && warps <= max_warps(in_block);
  };
  return std::find_if(std::begin(kNarrowTilings), std::end(kNarrowTilings), fits) - kNarrowTilings;
}

int threads_in_block(const xbench_args& args, const Limits& limits, const ColumnChoice& choice) {
  if (!in_registers(choice.storage)) return choice.threads;
  const int64_t threads_down = ceil_div(args.cols, int64_t{choice.pieces} * choice.blocks);
  int threads = round_threads(threads_down * choice.lanes, limits);
  if (choice.storage == Storage::kNarrow) threads = std::max(threads, limits.warp);
  if (threads <= limits.warp && choice.blocks == 1) return threads;
  // Beyond one warp, each of the tile's columns needs a thread.
  return std::max({threads, choice.lanes * choice.columns, 2 * limits.warp});
}

// The shared memory for the reduction: the mbarrier, and for each column its result and a partial
// result from each warp and each block.
size_t reduction_bytes(int width, int warps, int cluster) {
  return size_t(ceil_div(1 + width * (1 + (warps | 1) + cluster), 2)) * 2 * kSlotBytes;
}

ColumnPlan lay_out_columns(const xbench_args& args, const Limits& limits,
                           const ColumnChoice& choice) {
  const bool narrow = choice.storage == Storage::kNarrow;
  const int width = choice.lanes * choice.columns;
  const int threads = threads_in_block(args, limits, choice);
  const int warps = threads / limits.warp;
  int64_t columns = narrow ? args.inner : args.rows * args.inner;
  if (choice.storage == Storage::kStreamed) columns = std::min(columns, kChunkColumns);
  Grid grid = make_grid(ceil_div(columns, width), choice.blocks, threads, choice.threads, limits);
  if (narrow) {
    grid.blocks[2] = unsigned(args.rows);
    if (choice.blocks == 1) std::swap(grid.blocks[0], grid.blocks[1]);
  }
  if (!in_registers(choice.storage)) grid.launch_kind = LaunchKind::kPlain;
  if (warps > 1) {
    grid.shared_bytes =
        reduction_bytes(width, narrow ? max_warps(Scope::kBlock) : warps,
                        grid.launch_kind == LaunchKind::kClusters ? choice.blocks : 0);
  }
  int64_t batches = 0;
  if (choice.storage == Storage::kInSharedMemory) {
    const int64_t batch_bytes = threads * kRingBatch * kVectorBytes;
    const int64_t needed = ceil_div(args.cols * choice.lanes, choice.blocks * threads * kRingBatch);
    batches =
        std::clamp<int64_t>(needed, kBatchesInFlight,
                            (limits.cooperative_shared_bytes - grid.shared_bytes) / batch_bytes);
    grid.shared_bytes += batches * batch_bytes;
    grid.launch_kind = LaunchKind::kCooperative;
  }
  return {choice.storage,
          find_tiling(choice.pieces, choice.blocks, warps),
          choice.columns,
          choice.pieces,
          choice.blocks * threads / choice.lanes,
          floor_log2(choice.lanes),
          floor_log2(std::clamp(threads / width, 1, limits.warp)),
          warps,
          int(batches),
          plan_prefetch(args, grid, choice.prefetch_bytes, limits),
          grid};
}

// A problem that does not fill the device is fastest when it is spread over many threads. Each lane
// gets few columns, because every column has its own maximum and sum to reduce.
std::optional<ColumnChoice> choose_narrow(const xbench_args& args, const Limits& limits) {
  const int bytes = element_bytes(args);
  const int64_t bytes_per_sm = input_bytes(args) / limits.sm_count;
  if (args.op != XBENCH_SOFTMAX || args.inner < kNarrowLanes || args.rows > kMaxGridSide ||
      args.inner > kMaxGridSide * kNarrowLanes ||
      bytes_per_sm > (bytes == 4 ? 384 << 10 : 96 << 10) || input_bytes(args) > INT32_MAX) {
    return {};
  }
  const int in_warp = limits.warp / kNarrowLanes;
  const int in_block = kMaxFixedScopeThreads / kNarrowLanes;
  const auto choice = [&](int pieces, int64_t blocks) -> std::optional<ColumnChoice> {
    const int columns = narrow_columns(blocks > 1 ? Scope::kCluster : Scope::kBlock, bytes);
    if (blocks > limits.cluster || !can_vectorise(args, columns)) return {};
    return {{Storage::kNarrow, columns, pieces, kNarrowLanes, int(blocks),
             kNarrowTilesInBlock * limits.warp, 0}};
  };
  if (args.cols <= (bytes_per_sm <= 24 << 10 || limits.cluster == 1 ? 8 : 4) * in_block) {
    if (bytes_per_sm > 64 << 10) return {};
    return choice(args.cols <= 4 * max_warps(Scope::kFewWarps) * in_warp ? 4 : 8, 1);
  }
  const int pieces = args.cols > 2048 || bytes_per_sm > 48 << 10 ? 16
                     : bytes_per_sm / bytes <= 12 << 10          ? 4
                                                                 : 8;
  const int64_t wanted = ceil_div(args.cols, pieces * (pieces == 4 ? in_block : in_block / 2));
  const int64_t blocks = std::min<int64_t>(ceil_pow2(std::max<int64_t>(wanted, 2)), limits.cluster);
  // With 16-bit elements, blocks that large run out of registers, and the shared-memory kernel is
  // faster.
  const int64_t longest = blocks * pieces * (pieces == 16 && bytes == 2 ? in_block / 2 : in_block);
  return blocks > 1 && args.cols <= longest ? choice(pieces, blocks) : std::nullopt;
}

// One block per SM. From four times the size of shared memory, too little of the input stays there
// to help.
std::optional<ColumnChoice> choose_shared_memory(const xbench_args& args, const Limits& limits) {
  const int n = vector_elements(args);
  if (args.op != XBENCH_SOFTMAX || !can_vectorise(args, n) || !args.workspace ||
      input_bytes(args) / limits.sm_count >= 4 * int64_t{limits.cooperative_shared_bytes}) {
    return {};
  }
  const int64_t all_lanes = args.rows * args.inner / n;
  const int lanes = int(std::min<int64_t>(8, ceil_pow2(all_lanes)));
  const int64_t tiles = ceil_div(all_lanes, lanes);
  const int64_t blocks = limits.sm_count / tiles;
  if (5 * blocks * tiles < 4 * limits.sm_count) return {};
  return {{Storage::kInSharedMemory, n, 0, lanes, int(blocks), kRingThreads, 0}};
}

ColumnChoice choose_streamed(const xbench_args& args, const Limits& limits, int n) {
  const int64_t columns = args.rows * args.inner;
  const int64_t lanes = std::min<int64_t>(n > 1 ? 16 : 32, ceil_pow2(columns / n));
  const int64_t tiles = ceil_div(std::min(columns, kChunkColumns) / n, lanes);
  const int64_t slot_capacity = (XBENCH_WORKSPACE_BYTES - kPartialsOffsetBytes) / kSlotBytes;
  const int64_t max_blocks =
      std::min(ceil_div(args.cols * lanes, 2048), slot_capacity / (tiles * lanes * n));
  const int64_t blocks = std::clamp<int64_t>(2 * limits.sm_count / tiles, 1, max_blocks);
  return {Storage::kStreamed, n, 0, int(lanes), int(blocks), 512, 0};
}

ColumnChoice choose_columns(const xbench_args& args, const Limits& limits) {
  if (const auto narrow = choose_narrow(args, limits)) return *narrow;
  const bool dropout = args.op == XBENCH_SOFTMAX_DROPOUT;
  const int64_t columns = args.rows * args.inner;
  const bool small = columns * args.cols / limits.sm_count <= 6144 && args.cols <= 1024;
  const bool wide = can_vectorise(args, vector_elements(args)) && !small;
  const int n = wide ? vector_elements(args) : 1;
  const bool tall = !wide && !small && !dropout &&
                    args.cols > (element_bytes(args) == 4 ? 8 : 3) * kTallPieces &&
                    args.cols <= 256 * kTallPieces;
  const int pieces = tall ? kTallPieces : column_pieces(dropout, wide);
  const int block = wide || tall ? 256 : 512;
  const int64_t threads_down = ceil_div(args.cols, pieces);

  // As many lanes as a small block allows, but never so few that parts of a memory sector are
  // wasted.
  const int64_t min_lanes = wide ? 2 * element_bytes(args) : small && threads_down <= 64 ? 8 : 16;
  int64_t lanes = std::clamp<int64_t>(128 / ceil_pow2(threads_down), min_lanes, wide ? 16 : 32);
  if (small && threads_down <= 8) lanes = limits.warp / ceil_pow2(threads_down);
  if (!wide && !small && threads_down * 32 <= block * limits.cluster) lanes = 32;
  if (wide && threads_down * lanes > 256 * limits.cluster) lanes = 4;
  if (dropout && n == 8) lanes = std::min<int64_t>(lanes, 8);
  lanes = std::min(lanes, ceil_pow2(columns / n));
  const int64_t group_size = threads_down * lanes;
  if (group_size > std::max(64 * element_bytes(args) * limits.cluster, kMaxThreads)) {
    if (const auto in_shared_memory = choose_shared_memory(args, limits)) return *in_shared_memory;
  }
  if (group_size > std::max(512 * limits.cluster, kMaxThreads))
    return choose_streamed(args, limits, n);

  const int64_t cluster =
      !wide && group_size <= 512
          ? 1
          : std::min<int64_t>(ceil_pow2(ceil_div(group_size, block)), limits.cluster);
  // Blocks read memory in address order only if a row of tiles is small compared with the prefetch
  // distance.
  const bool ordered = args.cols * args.inner * element_bytes(args) <= limits.sm_count * 4096;
  const bool several_waves = input_bytes(args) / limits.sm_count > 64 << 10;
  return {Storage::kInRegisters,
          n,
          pieces,
          int(lanes),
          int(cluster),
          small ? 32 : 128,
          ordered && several_waves ? 16 << 10 : 0};
}

}  // namespace

ColumnPlan plan_columns(const xbench_args& args, const Limits& limits) {
  return lay_out_columns(args, limits, choose_columns(args, limits));
}

}  // namespace xbench::gpu
