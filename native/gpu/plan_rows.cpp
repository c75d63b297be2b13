// The tuning rules for the last axis. A load is a problem's vectors for each processor.
#include <algorithm>

#include "gpu/plan_grid.h"

namespace xbench::gpu {
namespace {

// Up to here, latency is all.
constexpr int64_t kLightLoad = 256;
// About this many vectors are in flight at once.
constexpr int64_t kSaturatingLoad = 3072;
// And registers have room for this many.
constexpr int64_t kHeldAtOnce = 8 * kMaxThreads;

struct RowChoice {
  Access access;
  int pieces;  // 0 to stream
  int cluster;
  int block_threads;  // when rows share a block
  int lead_bytes;
};

RowChoice streamed(int cluster) { return {Access::kRagged, 0, cluster, 128, 0}; }

Form form_of(const xbench_args& args) {
  if (args.op == XBENCH_SOFTMAX) return kSoftmax;
  if (args.op == XBENCH_SOFTMAX_DROPOUT) return kSoftmaxDropout;
  return args.quant ? kQuantNorm : args.residual ? kResidualNorm : kPlainNorm;
}

bool rows_aligned(const xbench_args& args) {
  const auto address = [](const void* tensor) { return reinterpret_cast<uintptr_t>(tensor); };
  const uintptr_t weights = address(args.weight) | address(args.bias) | address(args.x_scale);
  return common_phase(args) == 0 && args.cols % vector_elements(args) == 0 &&
         weights % kVectorBytes == 0;
}

// For a team of any size.
int most_pieces(Form form, Access access) {
  int most = 0;
  for (const RowTiling& tiling : kRowTilings) {
    if (tiling.forms & form && tiling.access == access && tiling.reach == Reach::kAny) {
      most = tiling.pieces;
    }
  }
  return most;
}

// A ragged row may leave part of a larger tiling idle.
size_t find_tiling(Form form, const RowChoice& choice, const Grid& grid, int warps) {
  const int64_t count = int64_t{grid.blocks[1]} * grid.blocks[2];
  const bool small = int(grid.threads[0]) <= kMostFixedThreads &&
                     count <= (choice.cluster > 1 ? kMaxGridSide : kMaxGridLength);
  const auto holds = [&](const RowTiling& tiling) {
    const bool enough = choice.access == Access::kRagged ? tiling.pieces >= choice.pieces
                                                         : tiling.pieces == choice.pieces;
    if (!(tiling.forms & form) || tiling.access != choice.access || !enough) return false;
    return tiling.reach == Reach::kAny ||
           ((tiling.reach == Reach::kCluster) == (choice.cluster > 1) &&
            (tiling.reach > Reach::kWarp) == (warps > 1) && warps <= most_warps(tiling.reach) &&
            small);
  };
  return std::find_if(std::begin(kRowTilings), std::end(kRowTilings), holds) - kRowTilings;
}

int64_t team_threads(const xbench_args& args, const RowChoice& choice) {
  const int n = vector_elements(args);
  if (choice.pieces == 0) {
    return std::min<int64_t>(ceil_div(args.cols, 2 * n), int64_t{kMaxThreads} * choice.cluster);
  }
  if (choice.access == Access::kSingly) return ceil_div(args.cols, choice.pieces);
  if (choice.access == Access::kAligned) return ceil_div(args.cols / n, choice.pieces);
  // The body leaves out 2n - 1 elements or more, which the first warp takes singly.
  return ceil_div((args.cols - (2 * n - 1)) / n, choice.pieces);
}

RowPlan lay_out_rows(const xbench_args& args, const Limits& limits, const RowChoice& choice) {
  int threads = round_threads(ceil_div(team_threads(args, choice), choice.cluster), limits);
  if (choice.pieces != 1 || choice.access == Access::kRagged) {
    threads = std::max(threads, limits.warp);
  }
  if (choice.cluster > 1) threads = std::max(threads, 2 * limits.warp);
  const int warps = threads * choice.cluster / limits.warp;
  const int slots = static_cast<int>(std::max<int64_t>(ceil_pow2(warps), 4));
  Grid grid = make_grid(args.rows, choice.cluster, threads, choice.block_threads, limits);
  if (warps > 1) {
    const int room = std::max(slots, most_warps(Reach::kCluster));
    grid.shared_bytes = size_t(kInboxSlots + kMaxRounds * room) * kSlotBytes;
  }
  const size_t tiling = find_tiling(form_of(args), choice, grid, warps);
  if (choice.pieces > 0) {
    // More rows than the kernel that would hold them can number.
    if (tiling == std::size(kRowTilings) || args.rows > INT32_MAX)
      return lay_out_rows(args, limits, streamed(1));
    if (kRowTilings[tiling].reach < Reach::kCluster) {
      grid.blocks[0] = unsigned(ceil_div(args.rows, grid.threads[1]));
      grid.blocks[1] = grid.blocks[2] = 1;
    }
  }
  return {tiling,
          {args.rows, args.cols, int16_t(warps), int16_t(slots), int8_t(threads / limits.warp),
           int8_t(floor_log2(grid.threads[1])), int8_t(choice.pieces), common_phase(args) >= 0},
          plan_lookahead(args, grid, choice.lead_bytes, limits),
          grid};
}

int ragged_pieces(const xbench_args& args, const Limits& limits, int64_t vectors, int64_t load) {
  if (vectors <= limits.warp || (load <= kLightLoad && vectors <= 2048)) return 1;
  return form_of(args) == kSoftmax && load > kSaturatingLoad && vectors >= 4096 ? 8 : 4;
}

// Quantising takes a second reduction, which costs more the more warps there are.
bool quantises_in_fours(const xbench_args& args, int64_t warps, int64_t load) {
  if (load > kSaturatingLoad) return warps > 8 || !args.residual;
  return (warps > 12 && warps <= 16) || (warps > 24 && load > 2 * kLightLoad);
}

// Few vectors a thread suit a small problem. More spread the cost of the reductions, and keep
// enough bytes in flight.
int aligned_pieces(const xbench_args& args, const Limits& limits, int64_t vectors, int64_t load) {
  const Form form = form_of(args);
  const bool saturated = load > kSaturatingLoad;
  const int64_t warps = ceil_div(vectors, limits.warp);  // at one vector a thread
  if (warps <= 2) return static_cast<int>(warps);
  if (warps <= 4 && load <= 2 * kLightLoad) return 1;
  if (form == kSoftmaxDropout) return saturated && vectors > 8192 ? 4 : 2;

  // One warp needs no barrier.
  const bool fitted = form == kSoftmax && load <= 2 * kSaturatingLoad;
  if (warps <= 4) return fitted && warps == 3 ? 3 : 4;
  if (fitted && saturated && warps == 6 && element_bytes(args) == 4) return 6;

  if (warps <= 8 && (!saturated || warps <= 6)) return 2;
  if (form == kQuantNorm && quantises_in_fours(args, warps, load)) return 4;
  if (form & kNorms && limits.cluster >= 8 && load <= kLightLoad && warps > 12 && warps <= 32) {
    return 1;
  }
  if (form & kFusedNorm) return saturated && vectors > 8192 ? 4 : 2;
  // With 8, layernorm has few registers left for its weights, which pays if no row has to wait.
  const int64_t eights_from = args.op != XBENCH_LAYERNORM ? 4096 : load > kHeldAtOnce ? 8192 : 2048;
  if (saturated && vectors >= eights_from) return 8;
  const bool brief = warps <= 32 ? load <= 2048 : warps <= 64 && load <= 2 * kLightLoad;
  return brief || (warps > 8 && warps <= 12 && form != kSoftmax) ? 2 : 4;
}

// Small blocks fill the processors evenly.
int cluster_for(const xbench_args& args, const Limits& limits, Access access, int pieces,
                int64_t team, int64_t load) {
  const bool shifts_weights = access == Access::kRagged && form_of(args) & kNorms;
  const bool spread = load > 1024 || (shifts_weights && args.rows >= limits.processors);
  const bool prefers_block = pieces == 2 || (shifts_weights && pieces > 1);
  if (prefers_block && spread && team <= kMostFixedThreads) return 1;
  // When the rows just fill the device once, larger clusters would leave processors out.
  if (pieces == 8 && team <= 1024 && load > kSaturatingLoad && load <= kHeldAtOnce) {
    if (load > 6144 || team < 512) return 2;
    if (8 * args.rows > 7 * limits.processors) return 4;
  }

  int block = load <= 1024 && team > 256 ? 128 : 256;
  if (pieces == 1) block = team > 1024 ? 192 : 128;
  if (pieces == 8 && load > kSaturatingLoad && team > 512) block = 128;
  // Blocks of only three warps are slower than fewer, larger ones.
  const bool even = team >= 512 && 4 * team > 3 * ceil_pow2(team);
  if (pieces == 4 && form_of(args) == kPlainNorm && !shifts_weights && even) block = 128;
  const int64_t cluster = ceil_pow2(ceil_div(team, block));
  // Clusters of 16 are harder to place, so they are only for rows that would leave large blocks.
  return cluster <= 8 ? int(cluster) : team > 8 * (args.rows <= 4 ? 128 : 256) ? 16 : 8;
}

// Only rows that wait their turn have anything to gain, and more the more there is to compute.
int lead_bytes_for(const xbench_args& args, Access access, int pieces, int64_t load) {
  const Form form = form_of(args);
  const bool light = form == kSoftmax || (form == kPlainNorm && args.op == XBENCH_RMSNORM);
  if (form == kPlainNorm && pieces == 8) return load > (light ? 1 : 2) * kHeldAtOnce ? 28 << 10 : 0;
  if (load <= (form & kFusedNorm ? 1 : light ? 6 : 2) * kSaturatingLoad) return 0;
  if (form == kPlainNorm && access == Access::kRagged) return 36 << 10;
  return light || form == kResidualNorm ? 8 << 10 : 16 << 10;
}

RowChoice choose_rows(const xbench_args& args, const Limits& limits) {
  const Form form = form_of(args);
  const int64_t vectors = ceil_div(args.cols, vector_elements(args));
  const int64_t load = args.rows * vectors / limits.processors;
  const Access access = rows_aligned(args) ? Access::kAligned : Access::kRagged;
  if (access == Access::kRagged) {
    // A short row is mostly edges, and shifting its weights would cost more than vectors save.
    const int warps = form == kSoftmax && load > kSaturatingLoad ? 1 : 4;
    if (args.cols <= limits.warp) return {Access::kSingly, 1, 1, 256, 0};
    if (args.cols <= 4 * warps * limits.warp && form != kSoftmaxDropout) {
      return {Access::kSingly, 4, 1, load <= kLightLoad ? 128 : 256, 0};
    }
  }

  const int most = most_pieces(form, access);
  if (common_phase(args) < 0 || vectors > int64_t{most} * kMaxThreads * limits.cluster) {
    const int64_t cluster = ceil_pow2(vectors / (4 * kMaxThreads));
    return streamed(int(std::min<int64_t>(cluster, limits.cluster)));
  }
  const auto pieces_for = access == Access::kAligned ? aligned_pieces : ragged_pieces;
  int pieces = std::min(pieces_for(args, limits, vectors, load), most);
  const int roomy_team = std::max((most == 8 ? 256 : 512) * limits.cluster, 512);
  while (pieces < most && ceil_div(vectors, pieces) > roomy_team) pieces *= 2;
  // One block of fours has the registers to fetch a quantiser's three shifted tensors ahead.
  if (form == kQuantNorm && access == Access::kRagged && args.rows >= limits.processors &&
      vectors > 512 && vectors <= 4 * kMostFixedThreads) {
    pieces = 4;
  }
  const int cluster = cluster_for(args, limits, access, pieces, ceil_div(vectors, pieces), load);
  return {access, pieces, std::min(cluster, limits.cluster), 128,
          lead_bytes_for(args, access, pieces, load)};
}

}  // namespace

RowPlan plan_rows(const xbench_args& args, const Limits& limits) {
  return lay_out_rows(args, limits, choose_rows(args, limits));
}

}  // namespace xbench::gpu
