// The tuning rules for a norm's backward.
#include <algorithm>
#include <numeric>

#include "gpu/backward_plan.h"
#include "gpu/plan_grid.h"

namespace xbench::gpu {
namespace {

// With more, a tile's table would not fit in the shared memory that any kernel may have.
constexpr int kMaxTileThreads = 512;
// Up to this many pieces per SM, reading the inputs twice costs less than a second kernel.
constexpr int64_t kSplitPieces = 4096;
// Above this many bytes of x per SM, a persistent kernel's start and end hardly count.
constexpr int64_t kLongRunBytes = 256 << 10;
// The prefetch distance per SM. Twice as much slows a kernel that has enough loads in flight.
constexpr int kPrefetchBytes = 4 << 10;

struct PersistentChoice {
  size_t tiling;
  int cluster;
  int blocks_per_sm;
};

// The best come first. Two blocks on an SM hide each other's barriers, and a larger cluster leaves
// fewer partial sums. But clusters of 4 and more leave some SMs unused.
constexpr PersistentChoice kPersistentChoices[] = {
    {0, 2, 2}, {0, 1, 2}, {0, 8, 2}, {0, 1, 1},  {0, 2, 1},  {0, 4, 1}, {1, 8, 2},
    {0, 8, 1}, {1, 1, 1}, {1, 8, 1}, {1, 16, 1}, {2, 2, 2},  {2, 1, 2}, {2, 1, 1},
    {2, 2, 1}, {2, 4, 1}, {2, 8, 2}, {2, 8, 1},  {2, 16, 1}, {3, 2, 2}, {3, 1, 2},
    {3, 8, 2}, {3, 1, 1}, {3, 2, 1}, {3, 4, 1},  {3, 8, 1},  {3, 16, 1}};

int outputs(const xbench_args& args) { return args.op == XBENCH_LAYERNORM_BACKWARD ? 2 : 1; }

int piece_cols(const xbench_args& args, bool vectors) {
  return vectors ? vector_elements(args) : 1;
}

uint32_t partials_pitch(const xbench_args& args) {
  return uint32_t(ceil_div(args.cols, kLineFloats) * kLineFloats);
}

// The bytes before the workspace's first whole cache line.
int64_t workspace_head_bytes(const xbench_args& args) {
  return int64_t(-reinterpret_cast<uintptr_t>(args.workspace) % kLineBytes);
}

// How many blocks or clusters can leave their partial sums in the workspace.
int64_t partials_capacity(const xbench_args& args) {
  if (!args.workspace) return 0;
  const int64_t bytes = args.workspace_bytes ? args.workspace_bytes : XBENCH_WORKSPACE_BYTES;
  return (bytes - workspace_head_bytes(args)) /
         (int64_t{partials_pitch(args)} * outputs(args) * int64_t{sizeof(float)});
}

bool can_vectorise(const xbench_args& args) {
  uintptr_t bits = (args.cols | backward_stride(args)) * element_bytes(args);
  for (const void* tensor : {backward_x(args), args.grad_y, args.grad_residual_out, args.weight,
                             static_cast<const void*>(args.grad_x)}) {
    bits |= reinterpret_cast<uintptr_t>(tensor);
  }
  return bits % kVectorBytes == 0;
}

// Whether each row starts equally far past a vector boundary in all the tensors.
bool tensors_agree(const xbench_args& args) {
  const auto address = [](const void* tensor) { return reinterpret_cast<uintptr_t>(tensor); };
  uintptr_t bits = (backward_stride(args) - args.cols) * element_bytes(args);
  for (const void* tensor : {backward_x(args), args.grad_y, args.grad_residual_out}) {
    if (tensor) bits |= address(tensor) - address(args.grad_x);
  }
  return bits % kVectorBytes == 0;
}

int piece_cols(const xbench_args& args, BackwardTiling tiling) {
  return piece_cols(args, tiling.access != Access::kScalar);
}

// Rows this far apart have the same alignment.
int row_spacing(const xbench_args& args, BackwardTiling tiling) {
  const int n = piece_cols(args, tiling);
  return n / int(std::gcd(args.cols, n));
}

// An unaligned row needs a whole warp for its edges.
bool suits_rows(const xbench_args& args, const Limits& limits, BackwardTiling tiling) {
  if (can_vectorise(args)) return tiling.access == Access::kAligned;
  if (tiling.access != Access::kUnaligned) return tiling.access == Access::kScalar;
  return tensors_agree(args) && args.cols / piece_cols(args, tiling) > limits.warp / 2;
}

// A group that is part of a warp has one piece a thread, and at least a quad of columns.
BackwardGroupShape lay_out_group(int64_t row_pieces, int thread_pieces, int cluster,
                                 int block_threads, const Limits& limits) {
  const int64_t threads =
      cluster == 1 && row_pieces < limits.warp
          ? std::max<int64_t>(row_pieces, 4)
          : std::max<int64_t>(ceil_div(row_pieces, thread_pieces * cluster), limits.warp);
  const int own = round_threads(std::min<int64_t>(threads, kMaxThreads), limits);
  return {int16_t(own), int16_t(std::max(block_threads / own, 1)),
          int16_t(own * cluster / limits.warp), int16_t(cluster)};
}

size_t slot_bytes(BackwardGroupShape group, int rows) {
  const int slots = group.warps > 1 ? group.groups * group.warps * rows : 0;
  return size_t(kSumBuffers * (1 + slots)) * kSlotBytes;
}

// A thread sums about four of `rows` rows, of which `height` are in the table.
TableShape lay_out_table(int threads, int width, int height, int rows) {
  const int quads = width / 4;
  const int most_parts = std::min(threads / quads, 4 * kMinTableParts);
  if (rows <= kMinTableParts || most_parts < kMinTableParts || width != ceil_pow2(width)) {
    return {int16_t(height), int16_t(quads), 1, int8_t(floor_log2(kMaxThreads))};
  }
  const int parts =
      std::clamp(int(ceil_pow2(ceil_div(rows, 4))), kMinTableParts, 1 << floor_log2(most_parts));
  return {int16_t(height), int16_t(quads), int8_t(parts), int8_t(floor_log2(quads))};
}

size_t table_bytes(TableShape table) {
  return size_t(std::max<int>(table.height, table.parts)) * table.quads * kVectorBytes;
}

BackwardGroupShape persistent_group(const xbench_args& args, const Limits& limits,
                                    const PersistentChoice& choice) {
  const BackwardTiling tiling = kBackwardTilings[choice.tiling];
  const int n = piece_cols(args, tiling);
  const int block_threads =
      tiling.pieces * n > kMaxTableCols ? 0 : kPersistentThreads / choice.blocks_per_sm;
  return lay_out_group(args.cols / n, tiling.pieces, choice.cluster, block_threads, limits);
}

// Those that are resident and have room for their sums, with as many for each alignment of a row.
int64_t most_clusters(const xbench_args& args, const Limits& limits,
                      const PersistentChoice& choice) {
  const int spacing = row_spacing(args, kBackwardTilings[choice.tiling]);
  const int64_t resident =
      choice.blocks_per_sm * limits.resident_clusters[floor_log2(choice.cluster)];
  return std::min(resident, partials_capacity(args)) / spacing * spacing;
}

// The share of the device's room for persistent threads that has pieces to load, or 0 if the choice
// does not suit the row.
double busy_share(const xbench_args& args, const Limits& limits, const PersistentChoice& choice) {
  const BackwardTiling tiling = kBackwardTilings[choice.tiling];
  if (!suits_rows(args, limits, tiling) || choice.cluster > limits.cluster) return 0;
  const double threads = double(args.cols / piece_cols(args, tiling)) / tiling.pieces;
  if (threads * choice.blocks_per_sm > kPersistentThreads * choice.cluster) return 0;
  if (choice.cluster > 1 && 2 * threads <= 3 * limits.warp * choice.cluster) return 0;
  return threads * persistent_group(args, limits, choice).groups *
         double(most_clusters(args, limits, choice)) / (kPersistentThreads * limits.sm_count);
}

bool is_long_run(const xbench_args& args, const Limits& limits) {
  return input_bytes(args) > kLongRunBytes * limits.sm_count;
}

// A later choice must keep clearly more threads busy. Null if none fits.
const PersistentChoice* choose_persistent(const xbench_args& args, const Limits& limits) {
  if (partials_capacity(args) <= 0) return nullptr;
  const double margin = is_long_run(args, limits) ? 1.1 : 1.27;
  const PersistentChoice* best = nullptr;
  double best_share = 0;
  for (const PersistentChoice& choice : kPersistentChoices) {
    // Single elements take about twice as long.
    const bool scalar = kBackwardTilings[choice.tiling].access == Access::kScalar;
    const double share = busy_share(args, limits, choice) / (scalar ? 2 : 1);
    if (share > margin * best_share) best = &choice, best_share = share;
  }
  return best;
}

// With a residual there are enough loads in flight already, unless many threads are idle.
bool wants_prefetch(const xbench_args& args, const Limits& limits, const PersistentChoice& choice) {
  return !args.grad_residual_out || busy_share(args, limits, choice) < 0.65;
}

PersistentPlan plan_persistent(const xbench_args& args, const Limits& limits,
                               const PersistentChoice& choice) {
  const BackwardTiling tiling = kBackwardTilings[choice.tiling];
  const BackwardGroupShape group = persistent_group(args, limits, choice);
  const int block_rows = group.groups * tiling.rows;
  const int block_cols =
      group.threads * (group.warps ? tiling.pieces : 1) * piece_cols(args, tiling);
  const int spacing = row_spacing(args, tiling);
  const int64_t steps = ceil_div(args.rows, block_rows * spacing) * spacing;
  const int count = int(std::min(steps, most_clusters(args, limits, choice)));

  PersistentPlan plan{};
  plan.tiling = choice.tiling;
  plan.shape = {group, uint32_t(count * block_rows), uint32_t(spacing)};
  plan.table_offset_bytes = uint32_t(slot_bytes(group, tiling.rows));
  plan.table = lay_out_table(group.threads * group.groups, outputs(args) * block_cols, group.groups,
                             group.groups);
  plan.grid = {{unsigned(choice.cluster), unsigned(steps), 1},
               {unsigned(group.threads), unsigned(group.groups)},
               choice.cluster > 1 ? LaunchKind::kClusters : LaunchKind::kPlain,
               plan.table_offset_bytes + (group.groups > 1 ? table_bytes(plan.table) : 0)};
  // Each step of a block prefetches what a block of its own would.
  if (wants_prefetch(args, limits, choice)) {
    plan.prefetch_plan = plan_prefetch(args, plan.grid, kPrefetchBytes, limits);
  }
  plan.grid.blocks[1] = unsigned(count);

  plan.partials = static_cast<char*>(args.workspace) + workspace_head_bytes(args);
  plan.partials_pitch = partials_pitch(args);
  const int final_threads = count > 64 ? 256 : 128;
  plan.final_table = lay_out_table(final_threads, kLineFloats, 0, count);
  plan.final_grid = {{plan.partials_pitch / kLineFloats, unsigned(outputs(args)), 1},
                     {unsigned(final_threads), 1},
                     limits.cluster > 1 ? LaunchKind::kDependent : LaunchKind::kPlain,
                     table_bytes(plan.final_table)};
  return plan;
}

// A tile's block goes through all the rows, so they must be few. A row should fit in one batch, and
// a block of over half an SM's threads leaves little room for others.
bool prefers_split(const xbench_args& args, const Limits& limits) {
  const bool vectors = can_vectorise(args);
  const int64_t pieces = args.cols / piece_cols(args, vectors);
  const int64_t threads = ceil_div(pieces, split_pieces(vectors));
  const int64_t most_pieces = kSplitPieces * limits.sm_count / (2 * threads > kMaxThreads ? 2 : 1);
  return args.rows <= 8 * limits.sm_count && threads <= kMaxThreads &&
         args.rows * pieces <= most_pieces;
}

// The lanes across a tile. About half the SMs should have a tile, but a wider tile is better if its
// block can still read all the rows at once.
int tile_lanes(const xbench_args& args, const Limits& limits, int threads) {
  const bool vectors = can_vectorise(args);
  const int64_t pieces = args.cols / piece_cols(args, vectors);
  const int64_t line_lanes = kLineBytes / element_bytes(args) / piece_cols(args, vectors);
  const int64_t spread =
      std::max(pieces * 12 / (5 * limits.sm_count), line_lanes / (pieces < 64 ? 8 : 4));
  const int64_t at_once = std::clamp(split_pieces(vectors) * threads / ceil_pow2(args.rows),
                                     int64_t{1}, std::max(line_lanes, pieces / 32));
  return 1 << floor_log2(std::min<int64_t>(
             {std::max(spread, at_once), threads, 8 * line_lanes, kMaxTileThreads}));
}

SplitPlan plan_split(const xbench_args& args, const Limits& limits) {
  const bool vectors = can_vectorise(args);
  const int n = piece_cols(args, vectors);
  const int64_t pieces_per_sm = args.rows * (args.cols / n) / limits.sm_count;
  const int block_threads = pieces_per_sm > 512 ? 512 : pieces_per_sm > 32 ? 256 : 128;
  const BackwardGroupShape group =
      lay_out_group(args.cols / n, split_pieces(vectors), 1, block_threads, limits);
  const int threads = group.threads * group.groups;
  const int lanes = tile_lanes(args, limits, threads);
  const int height = int(std::min<int64_t>(std::min(threads, kMaxTileThreads) / lanes,
                                           ceil_div(args.rows, split_pieces(vectors))));
  const TableShape table = lay_out_table(threads, outputs(args) * lanes * n, height, height);
  const int64_t tiles = ceil_div(args.cols, lanes * n);
  return {vectors,
          {group, uint32_t(tiles), floor_log2(lanes)},
          table,
          {{unsigned(tiles + ceil_div(args.rows, group.groups)), 1, 1},
           {unsigned(group.threads), unsigned(group.groups)},
           LaunchKind::kPlain,
           std::max(slot_bytes(group, 1), table_bytes(table))}};
}

}  // namespace

BackwardPlan plan_backward(const xbench_args& args, const Limits& limits) {
  if (args.rows > 0 && !prefers_split(args, limits)) {
    const PersistentChoice* choice = choose_persistent(args, limits);
    if (choice) return plan_persistent(args, limits, *choice);
  }
  return plan_split(args, limits);
}

}  // namespace xbench::gpu
