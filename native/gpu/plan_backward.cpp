// The tuning rules for a norm's backward.
#include <algorithm>

#include "gpu/backward_plan.h"
#include "gpu/plan_grid.h"

namespace xbench::gpu {
namespace {

// More would not fit their table in the shared memory that any kernel may have.
constexpr int kMaxTileThreads = 512;

struct BackwardChoice {
  bool vectors;
  int64_t persistent_rows;
  size_t tiling;
  int cluster;
  int threads;        // in a block of the persistent kernel, at most
  int split_threads;  // in a block of the split kernel, unless a row needs more
  int tile_cols;
};

int outputs(const xbench_args& args) { return args.op == XBENCH_LAYERNORM_BACKWARD ? 2 : 1; }

int piece_cols(const xbench_args& args, bool vectors) {
  return vectors ? vector_elements(args) : 1;
}

uint32_t partials_pitch(const xbench_args& args) { return uint32_t(ceil_div(args.cols, 4) * 4); }

// How many blocks or clusters can leave their partial sums in the workspace.
int64_t partials_capacity(const xbench_args& args) {
  if (!args.workspace || reinterpret_cast<uintptr_t>(args.workspace) % kVectorBytes) return 0;
  const int64_t bytes = args.workspace_bytes ? args.workspace_bytes : XBENCH_WORKSPACE_BYTES;
  return bytes / (int64_t{partials_pitch(args)} * outputs(args) * int64_t{sizeof(float)});
}

bool can_vectorise(const xbench_args& args) {
  uintptr_t bits = (args.cols | backward_stride(args)) * element_bytes(args);
  for (const void* tensor : {backward_x(args), args.grad_y, args.grad_residual_out, args.weight,
                             static_cast<const void*>(args.grad_x)}) {
    bits |= reinterpret_cast<uintptr_t>(tensor);
  }
  return bits % kVectorBytes == 0;
}

BackwardGroupShape lay_out_group(int64_t threads, int cluster, int block_threads,
                                 const Limits& limits) {
  int own = round_threads(ceil_div(threads, cluster), limits);
  if (cluster > 1) own = std::max(own, limits.warp);
  return {int16_t(own), int16_t(std::max(block_threads / own, 1)),
          int16_t(own * cluster / limits.warp), int16_t(cluster)};
}

size_t slot_bytes(BackwardGroupShape group, int sums) {
  const int slots = group.warps > 1 ? group.groups * group.warps * slots_per_warp(sums) : 0;
  return size_t(kSumBuffers * (1 + slots)) * kSlotBytes;
}

// `more_rows` are added to the table's from elsewhere.
TableShape lay_out_table(BackwardGroupShape group, int height, int width, int more_rows) {
  const int threads = group.threads * group.groups;
  const int quads = width / 4;
  const int rows = height + more_rows;
  if (rows <= 8 || width > threads || width != ceil_pow2(width)) {
    return {int16_t(height), int16_t(quads), 1, int8_t(floor_log2(kMaxThreads))};
  }
  const int parts = std::min(
      {kMaxTableParts, 1 << floor_log2(threads / quads), int(ceil_pow2(ceil_div(rows, 2)))});
  return {int16_t(height), int16_t(quads), int8_t(parts), int8_t(floor_log2(quads))};
}

size_t table_bytes(TableShape table) {
  return size_t(std::max<int>(table.height, table.parts)) * table.quads * kVectorBytes;
}

void lay_out_persistent(const xbench_args& args, const Limits& limits, const BackwardChoice& choice,
                        BackwardPlan& plan) {
  const BackwardTiling tiling = kBackwardTilings[choice.tiling];
  const int thread_cols = tiling.pieces * piece_cols(args, tiling.vectors);
  const BackwardGroupShape group =
      lay_out_group(ceil_div(args.cols, thread_cols), choice.cluster, choice.threads, limits);
  const int block_rows = group.groups * tiling.rows;
  const int64_t count =
      std::min({ceil_div(choice.persistent_rows, block_rows), partials_capacity(args),
                int64_t{limits.resident_clusters[floor_log2(choice.cluster)]}});
  const TableShape table = lay_out_table(group, group.groups, group.threads * thread_cols, 0);
  const size_t offset_bytes = slot_bytes(group, tiling.rows * outputs(args));
  plan.persistent = {group, uint32_t(count * block_rows), uint32_t(offset_bytes), table};
  plan.persistent_grid = {{unsigned(choice.cluster), unsigned(count), 1},
                          {unsigned(group.threads), unsigned(group.groups)},
                          choice.cluster > 1 ? LaunchKind::kClusters : LaunchKind::kPlain,
                          offset_bytes + (group.groups > 1 ? table_bytes(table) : 0)};
}

void lay_out_split(const xbench_args& args, const Limits& limits, const BackwardChoice& choice,
                   BackwardPlan& plan) {
  const int64_t rows = args.rows - plan.persistent_rows;
  const int partial_count = int(plan.persistent_grid.blocks[1]);
  const int n = piece_cols(args, choice.vectors);
  const int pieces = split_pieces(choice.vectors);
  const int64_t row_threads =
      rows ? std::min<int64_t>(ceil_div(args.cols, pieces * n), kMaxThreads) : choice.split_threads;
  const BackwardGroupShape group = lay_out_group(row_threads, 1, choice.split_threads, limits);
  const int lanes = choice.tile_cols / n;
  const int64_t height = std::min<int64_t>(
      std::min(group.threads * group.groups, kMaxTileThreads) / lanes, ceil_div(rows, pieces));
  const TableShape table =
      lay_out_table(group, int(height), outputs(args) * choice.tile_cols, partial_count);
  const int64_t tiles = ceil_div(args.cols, choice.tile_cols);
  plan.split = {group, int(tiles), int16_t(floor_log2(lanes)), table, partial_count};
  plan.split_grid = {
      {unsigned(tiles + ceil_div(rows, group.groups)), 1, 1},
      {unsigned(group.threads), unsigned(group.groups)},
      partial_count > 0 && limits.cluster > 1 ? LaunchKind::kDependent : LaunchKind::kPlain,
      std::max(slot_bytes(group, outputs(args)), table_bytes(table))};
}

BackwardPlan lay_out(const xbench_args& args, const Limits& limits, const BackwardChoice& choice) {
  BackwardPlan plan{};
  plan.vectors = choice.vectors;
  plan.tiling = choice.tiling;
  plan.persistent_rows = choice.persistent_rows;
  plan.partials_pitch = partials_pitch(args);
  if (plan.persistent_rows > 0) lay_out_persistent(args, limits, choice, plan);
  lay_out_split(args, limits, choice, plan);
  return plan;
}

BackwardChoice choose(const xbench_args& args, const Limits& limits) {
  const bool vectors = can_vectorise(args);
  const int64_t pieces = ceil_div(args.cols, piece_cols(args, vectors));
  const size_t tiling = !vectors ? 2 : pieces <= 512 ? 0 : 1;
  const int64_t cluster = ceil_pow2(ceil_div(pieces, kBackwardTilings[tiling].pieces * 512));
  const bool persistent = cluster <= limits.cluster && partials_capacity(args) > 0 &&
                          (args.rows > 512 || input_bytes(args) > limits.sm_count * 32768);
  const int tile_cols = int(std::clamp<int64_t>(ceil_pow2(args.cols / limits.sm_count), 8, 256));
  return {vectors, persistent ? args.rows : 0, tiling, int(cluster), 512, 512, tile_cols};
}

}  // namespace

BackwardPlan plan_backward(const xbench_args& args, const Limits& limits) {
  return lay_out(args, limits, choose(args, limits));
}

}  // namespace xbench::gpu
