#include "gpu/plan.h"

#include <algorithm>

namespace xbench::gpu {
namespace {

constexpr int64_t kMaxGridSide = 65535;
// A load is a problem's vectors for each processor. About this many are in flight at once.
constexpr int64_t kSaturatingLoad = 3072;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

int floor_log2(int64_t n) { return 63 - __builtin_clzll(static_cast<uint64_t>(n)); }

int64_t ceil_pow2(int64_t n) { return n <= 1 ? 1 : int64_t{2} << floor_log2(n - 1); }

int element_bytes(const xbench_args& args) { return args.dtype == XBENCH_FLOAT32 ? 4 : 2; }

int vector_elements(const xbench_args& args) { return kVectorBytes / element_bytes(args); }

Form form_of(const xbench_args& args) {
  if (args.op == XBENCH_SOFTMAX) return Form::kSoftmax;
  const bool plain = args.op != XBENCH_SOFTMAX_DROPOUT && !args.residual && !args.quant;
  return plain ? Form::kPlainNorm : Form::kFused;
}

// How many elements past a vector boundary all the tensors shaped like x start, or -1 if they
// disagree.
int common_phase(const xbench_args& args) {
  const int bytes = element_bytes(args);
  const uintptr_t mask = vector_elements(args) - 1;
  const auto phase = [&](const void* tensor, int size) {
    return static_cast<int>(reinterpret_cast<uintptr_t>(tensor) >> size / 2 & mask);
  };
  const int of_x = phase(args.x, bytes);
  const auto agrees = [&](const void* tensor, int size) {
    return !tensor || phase(tensor, size) == of_x;
  };
  const bool quantised = args.op <= XBENCH_LAYERNORM && args.quant != XBENCH_QUANT_NONE;
  const bool all = agrees(args.y, quantised ? 1 : bytes) && agrees(args.keep, 1) &&
                   agrees(args.residual, bytes) && agrees(args.residual_out, bytes) &&
                   agrees(args.mask, bytes) && agrees(args.scores, bytes) &&
                   agrees(args.probs, bytes);
  return all ? of_x : -1;
}

bool rows_aligned(const xbench_args& args) {
  const auto address = [](const void* tensor) { return reinterpret_cast<uintptr_t>(tensor); };
  const uintptr_t weights = address(args.weight) | address(args.bias) | address(args.x_scale);
  return common_phase(args) == 0 && args.cols % vector_elements(args) == 0 &&
         weights % kVectorBytes == 0;
}

// A team's threads in one block: a power of two within a warp, or whole warps.
int round_threads(int64_t wanted, const Limits& limits) {
  return static_cast<int>(wanted <= limits.warp ? ceil_pow2(wanted)
                                                : ceil_div(wanted, limits.warp) * limits.warp);
}

// `teams` teams, each of `blocks` blocks of `threads`. Teams of a warp or less share a block.
Grid make_grid(int64_t teams, int blocks, int threads, int block_threads, const Limits& limits) {
  const int sharing = threads <= limits.warp ? std::max(block_threads, limits.warp) / threads : 1;
  const int64_t count = ceil_div(teams, sharing);
  const int64_t layers = ceil_div(count, kMaxGridSide);
  return {{unsigned(blocks), unsigned(ceil_div(count, layers)), unsigned(layers)},
          {unsigned(threads), unsigned(sharing)},
          blocks > 1,
          0};
}

struct RowChoice {
  int vectors;  // 0 to stream
  int cluster;
  int block_threads;  // when rows share a block
};

RowPlan lay_out_rows(const xbench_args& args, const Limits& limits, RowChoice choice) {
  const int phase = common_phase(args);
  const int n = vector_elements(args);
  int64_t team;
  RowPlan plan{
      Access::kStreamed, {args.rows, args.cols, 0, 0, 0, int16_t(choice.vectors), phase >= 0}, {}};
  if (choice.vectors == 0) {
    team = std::min<int64_t>(ceil_div(args.cols, 2 * n), int64_t{kMaxThreads} * choice.cluster);
  } else if (rows_aligned(args)) {
    plan.access = Access::kAligned;
    team = ceil_div(args.cols / n, choice.vectors);
  } else {
    // The body leaves out n - 1 elements or more at either end, and each edge takes a thread.
    plan.access = Access::kRagged;
    team = std::max(ceil_div((args.cols - 2 * (n - 1)) / n, choice.vectors),
                    std::min<int64_t>(args.cols, 4 * n - 4));
  }
  int threads = round_threads(ceil_div(team, choice.cluster), limits);
  if (choice.vectors > 1) threads = std::max(threads, limits.warp);
  if (choice.cluster > 1) threads = std::max(threads, 2 * limits.warp);
  plan.grid = make_grid(args.rows, choice.cluster, threads, choice.block_threads, limits);
  RowShape& shape = plan.shape;
  shape.warps = threads * choice.cluster / limits.warp;
  shape.slots = static_cast<int>(std::max<int64_t>(ceil_pow2(shape.warps), 4));
  shape.gatherers = std::min(shape.slots / 4, limits.warp);
  if (shape.warps > 1) {
    plan.grid.shared_bytes = size_t(kInboxSlots + kMaxRounds * shape.slots) * kSlotBytes;
  }
  return plan;
}

// Vectors a thread. Few suit a small problem, where latency is all; more spread the cost of the
// reductions, and keep enough bytes in flight.
int vectors_for(const xbench_args& args, const Limits& limits, int64_t vectors, int64_t load) {
  const bool aligned = rows_aligned(args);
  const bool saturated = load > kSaturatingLoad;
  const int64_t in_one_warp = ceil_div(vectors, limits.warp);
  if (in_one_warp == 1) return 1;
  // One warp needs no barrier.
  const int three_quarters = 24 / vector_elements(args);
  if (form_of(args) == Form::kSoftmax && aligned && in_one_warp > three_quarters * 2 / 3 &&
      in_one_warp <= three_quarters) {
    return three_quarters;
  }
  if (!aligned && load <= 256 && vectors <= 2048) return 1;
  if (form_of(args) == Form::kFused) {
    if (load <= 512 && vectors <= 128) return 1;
    if (in_one_warp == 2 || !saturated) return 2;
    return vectors > 8192 || (args.quant && (!args.residual || vectors > 512)) ? 4 : 2;
  }
  if (in_one_warp <= 4) return aligned && in_one_warp == 2 ? 2 : 4;
  if (saturated && vectors >= 4096) return 8;
  const int64_t light = args.op == XBENCH_RMSNORM ? 2048 : 256;
  return aligned && load <= light && vectors <= 2048 ? 2 : 4;
}

RowChoice choose_rows(const xbench_args& args, const Limits& limits) {
  const int64_t vectors = ceil_div(args.cols, vector_elements(args));
  const int most = most_vectors(form_of(args), !rows_aligned(args));
  if (common_phase(args) < 0 || vectors > int64_t{most} * kMaxThreads * limits.cluster) {
    return {0, int(std::min<int64_t>(ceil_pow2(vectors / (4 * kMaxThreads)), limits.cluster)), 128};
  }
  const int64_t load = args.rows * vectors / limits.processors;
  int held = std::min(vectors_for(args, limits, vectors, load), most);
  const int roomy_team = std::max((most == 8 ? 256 : 512) * limits.cluster, 512);
  while (held < most && ceil_div(vectors, held) > roomy_team) held *= 2;

  // Small blocks fill the processors evenly. Clusters of 16 are harder to place, so they are only
  // for rows that would still leave large blocks.
  const int64_t team = ceil_div(vectors, held);
  int block = load <= 1024 && team > 256 ? 128 : load <= 256 ? 192 : 256;
  if (held == 8 && form_of(args) == Form::kPlainNorm && team > 512) block = 128;
  if (held == 2 && load > kSaturatingLoad && team <= 512) block = 512;
  int64_t cluster = ceil_pow2(ceil_div(team, block));
  // When the rows just fill the device once, larger clusters would leave processors out.
  if (held == 8 && team <= 1024 && load > 6144 && load <= 8192) cluster = 2;
  if (cluster > 8) cluster = team > 8 * (args.rows <= 4 ? 128 : 256) ? 16 : 8;
  return {held, int(std::min<int64_t>(cluster, limits.cluster)), load <= 256 ? 64 : 128};
}

struct ColumnChoice {
  int vectors;  // 0 to stream
  int lanes;
  int blocks;   // to a tile: a cluster if held, and otherwise joined through the workspace
  int threads;  // in a block when streaming, or when tiles share a block
  bool wide;    // whether a lane takes a vector of columns
};

bool columns_aligned(const xbench_args& args) {
  return common_phase(args) == 0 && args.inner % vector_elements(args) == 0;
}

ColumnPlan lay_out_columns(const xbench_args& args, const Limits& limits, ColumnChoice choice) {
  const int n = choice.wide ? vector_elements(args) : 1;
  const int width = choice.lanes * n;
  int threads = choice.threads;
  if (choice.vectors > 0) {
    threads = round_threads(
        ceil_div(args.cols, int64_t{choice.vectors} * choice.blocks) * choice.lanes, limits);
  }
  // Beyond one warp, each of the tile's columns needs a thread.
  if (threads > limits.warp || choice.blocks > 1) {
    threads = std::max({threads, width, 2 * limits.warp});
  }
  int64_t columns = args.rows * args.inner;
  if (choice.vectors == 0) columns = std::min(columns, kSlabColumns);
  const int64_t tiles = ceil_div(columns / n, choice.lanes);
  Grid grid = make_grid(tiles, choice.blocks, threads, choice.threads, limits);
  grid.clustered = grid.clustered && choice.vectors > 0;
  if (threads > limits.warp) {
    // The inbox; then for each column its result, and a figure from each warp and each block.
    const int figures = 1 + (threads / limits.warp | 1) + (grid.clustered ? choice.blocks : 0);
    grid.shared_bytes = size_t(1 + width * figures) * kSlotBytes;
  }
  const int parts = std::clamp(threads / width, 1, limits.warp);
  return {choice.wide, choice.vectors, floor_log2(choice.lanes), floor_log2(parts), grid};
}

ColumnChoice choose_columns(const xbench_args& args, const Limits& limits) {
  const bool dropout = args.op == XBENCH_SOFTMAX_DROPOUT;
  const int64_t columns = args.rows * args.inner;
  // A small problem is over soonest when it is spread thinly, a column to a lane.
  const bool small = columns * args.cols / limits.processors <= 6144 && args.cols <= 1024;
  const bool wide = columns_aligned(args) && !small;
  const int n = wide ? vector_elements(args) : 1;
  const int held = column_vectors(dropout, wide);
  const int64_t groups = ceil_div(args.cols, held);

  // As many lanes as keep a block small, and never so few that sectors go to waste.
  const int64_t fewest = wide ? 2 * element_bytes(args) : small && groups <= 64 ? 8 : 16;
  int64_t lanes = std::clamp<int64_t>(128 / ceil_pow2(groups), fewest, wide ? 16 : 32);
  if (small && groups <= 8) lanes = limits.warp / ceil_pow2(groups);
  if (wide && groups * lanes > 256 * limits.cluster) lanes = 4;
  if (dropout && n == 8) lanes = std::min<int64_t>(lanes, 8);
  lanes = std::min(lanes, ceil_pow2(columns / n));
  const int64_t team = groups * lanes;
  if (team <= std::max(512 * limits.cluster, kMaxThreads)) {
    const int64_t cluster = ceil_pow2(ceil_div(team, wide ? 256 : 512));
    return {held, int(lanes), int(std::min<int64_t>(cluster, limits.cluster)), small ? 32 : 128,
            wide};
  }

  lanes = std::min<int64_t>(wide ? 16 : 32, ceil_pow2(columns / n));
  const int64_t tiles = ceil_div(std::min(columns, kSlabColumns) / n, lanes);
  const int64_t room = (XBENCH_WORKSPACE_BYTES - kSharesOffsetBytes) / kSlotBytes;
  const int64_t most = std::min(ceil_div(args.cols * lanes, 2048), room / (tiles * lanes * n));
  return {0, int(lanes), int(std::clamp<int64_t>(2 * limits.processors / tiles, 1, most)), 512,
          wide};
}

}  // namespace

Grid plan_loners(int64_t threads, const Limits& limits) {
  return make_grid(threads, 1, 1, 256, limits);
}

RowPlan plan_rows(const xbench_args& args, const Limits& limits) {
  return lay_out_rows(args, limits, choose_rows(args, limits));
}

ColumnPlan plan_columns(const xbench_args& args, const Limits& limits) {
  return lay_out_columns(args, limits, choose_columns(args, limits));
}

}  // namespace xbench::gpu
