// The tuning rules for the last axis. A problem's size is measured in 16-byte vectors per SM.
#include <algorithm>

#include "gpu/norm_forms.h"
#include "gpu/plan_grid.h"

namespace xbench::gpu {
namespace {

// Up to this many vectors per SM, only latency matters.
constexpr int64_t kLatencyBoundVectors = 256;
// An SM has about this many vectors in flight when memory is saturated.
constexpr int64_t kSaturatingVectors = 3072;
// An SM's registers can hold this many vectors.
constexpr int64_t kRegisterFileVectors = 8 * kMaxThreads;

struct RowChoice {
  Access access;
  int pieces;  // 0 to stream
  int cluster;
  int block_threads;  // when rows share a block
  int prefetch_bytes;
};

RowChoice streamed(int cluster) { return {Access::kUnaligned, 0, cluster, 128, 0}; }

RowChoice streamed_row(int64_t vectors, const Limits& limits) {
  return streamed(int(std::min<int64_t>(ceil_pow2(vectors / (4 * kMaxThreads)), limits.cluster)));
}

Form form_of(const xbench_args& args) {
  if (args.op == XBENCH_SOFTMAX) return kSoftmax;
  if (args.op == XBENCH_SOFTMAX_DROPOUT) return kSoftmaxDropout;
  return norm_form(is_serving_form(args), args.dtype == XBENCH_FLOAT32, args.residual, args.quant);
}

// A serving form can shift x into place, so only the other tensors must agree.
int vector_misalignment(const xbench_args& args) {
  if (!(form_of(args) & kServingForms)) return common_misalignment(args);
  xbench_args like_y = args;
  const uintptr_t y = reinterpret_cast<uintptr_t>(args.y);
  like_y.x = reinterpret_cast<const void*>(args.quant ? y * element_bytes(args) : y);
  return common_misalignment(like_y);
}

int64_t gap_of(const xbench_args& args) {
  return form_of(args) & kServingForms ? row_gap(args) : 0;
}

bool rows_aligned(const xbench_args& args) {
  const auto address = [](const void* tensor) { return reinterpret_cast<uintptr_t>(tensor); };
  const uintptr_t weights = address(args.weight) | address(args.bias) | address(args.x_scale);
  return common_misalignment(args) == 0 &&
         (args.cols | gap_of(args)) % vector_elements(args) == 0 && weights % kVectorBytes == 0;
}

// The most pieces per thread among the tilings that work for a group of any size.
int max_pieces(Form form, Access access) {
  int piece_limit = 0;
  for (const RowTiling& tiling : kRowTilings) {
    if (tiling.forms & form && tiling.access == access && tiling.scope == Scope::kAny) {
      piece_limit = tiling.pieces;
    }
  }
  return piece_limit;
}

bool needs_general_tiling(const xbench_args& args) {
  return form_of(args) & kServingForms && args.quant &&
         (has_wider_weights(args) || args.quant == XBENCH_QUANT_SMOOTH);
}

// An unaligned row may use a tiling with more pieces than it needs.
size_t find_tiling(const xbench_args& args, const RowChoice& choice, const Grid& grid, int warps) {
  const Form form = form_of(args);
  const int64_t count = int64_t{grid.blocks[1]} * grid.blocks[2];
  const bool small = int(grid.threads[0]) <= kMaxFixedScopeThreads &&
                     count <= (choice.cluster > 1 ? kMaxGridSide : kMaxGridLength);
  const auto fits = [&](const RowTiling& tiling) {
    const bool enough = choice.access == Access::kUnaligned ? tiling.pieces >= choice.pieces
                                                            : tiling.pieces == choice.pieces;
    if (!(tiling.forms & form) || tiling.access != choice.access || !enough) return false;
    if (needs_general_tiling(args) && !takes_float32_columns(tiling.access, tiling.scope))
      return false;
    return tiling.scope == Scope::kAny
               ? warps > 0
               : ((tiling.scope == Scope::kCluster) == (choice.cluster > 1) &&
                  (tiling.scope > Scope::kWarp) == (warps > 1) &&
                  warps <= max_warps(tiling.scope) && small);
  };
  return std::find_if(std::begin(kRowTilings), std::end(kRowTilings), fits) - kRowTilings;
}

int64_t group_threads(const xbench_args& args, const RowChoice& choice) {
  const int n = vector_elements(args);
  if (choice.pieces == 0) {
    return std::min<int64_t>(ceil_div(args.cols, 2 * n), int64_t{kMaxThreads} * choice.cluster);
  }
  if (choice.access == Access::kScalar) return ceil_div(args.cols, choice.pieces);
  if (choice.access == Access::kAligned) return ceil_div(args.cols / n, choice.pieces);
  // The row's vectors leave out 2n - 1 elements or more, which the first warp loads as scalars.
  return ceil_div((args.cols - (2 * n - 1)) / n, choice.pieces);
}

// Whether a short row's tiling has Scope::kLanes.
bool may_share_a_warp(const xbench_args& args, const RowChoice& choice) {
  if (choice.access == Access::kUnaligned) return false;
  if (!(form_of(args) & kServingForms)) return choice.pieces == 1;
  return choice.access == Access::kScalar || !needs_general_tiling(args);
}

RowPlan lay_out_rows(const xbench_args& args, const Limits& limits, const RowChoice& choice) {
  int threads = round_threads(ceil_div(group_threads(args, choice), choice.cluster), limits);
  if (!may_share_a_warp(args, choice)) threads = std::max(threads, limits.warp);
  if (choice.cluster > 1) threads = std::max(threads, 2 * limits.warp);
  const int warps = threads * choice.cluster / limits.warp;
  const int slots = static_cast<int>(std::max<int64_t>(ceil_pow2(warps), 4));
  Grid grid = make_grid(args.rows, choice.cluster, threads, choice.block_threads, limits);
  if (warps > 1) {
    const int slot_capacity = std::max(slots, max_warps(Scope::kCluster));
    grid.shared_bytes = size_t(kMbarrierSlots + kMaxRounds * slot_capacity) * kSlotBytes;
  }
  const size_t tiling = find_tiling(args, choice, grid, warps);
  if (choice.pieces > 0) {
    // No register kernel can index this many rows.
    if (tiling == std::size(kRowTilings) || args.rows > INT32_MAX)
      return lay_out_rows(args, limits, streamed(1));
    if (kRowTilings[tiling].scope < Scope::kCluster) {
      grid.blocks[0] = unsigned(ceil_div(args.rows, grid.threads[1]));
      grid.blocks[1] = grid.blocks[2] = 1;
    }
  }
  RowPlan plan{
      tiling,
      {args.rows, args.cols, int16_t(warps), int16_t(slots), int8_t(threads / limits.warp),
       int8_t(floor_log2(grid.threads[1])), int8_t(choice.pieces), vector_misalignment(args) >= 0},
      {},
      grid};
  if (gap_of(args)) {
    const int64_t distance = int64_t{choice.prefetch_bytes} * limits.sm_count;
    plan.prefetch_rows = uint32_t(ceil_div(distance, args.cols * element_bytes(args)));
  } else {
    plan.prefetch_plan = plan_prefetch(args, grid, choice.prefetch_bytes, limits);
  }
  return plan;
}

int unaligned_pieces(const xbench_args& args, const Limits& limits, int64_t vectors,
                     int64_t vectors_per_sm) {
  if (vectors <= limits.warp || (vectors_per_sm <= kLatencyBoundVectors && vectors <= 2048))
    return 1;
  return form_of(args) == kSoftmax && vectors_per_sm > kSaturatingVectors && vectors >= 4096 ? 8
                                                                                             : 4;
}

// Quantising takes a second reduction, which costs more the more warps there are.
bool quant_prefers_4_pieces(const xbench_args& args, int64_t warps, int64_t vectors_per_sm) {
  if (vectors_per_sm > kSaturatingVectors) return warps > 8 || !args.residual;
  return (warps > 12 && warps <= 16) || (warps > 24 && vectors_per_sm > 2 * kLatencyBoundVectors);
}

// Few vectors per thread suit a small problem. More of them amortise the cost of the reductions,
// and keep enough bytes in flight.
int aligned_pieces(const xbench_args& args, const Limits& limits, int64_t vectors,
                   int64_t vectors_per_sm) {
  const Form form = form_of(args);
  const bool saturated = vectors_per_sm > kSaturatingVectors;
  const int64_t warps = ceil_div(vectors, limits.warp);  // at one vector a thread
  if (warps <= 2) return static_cast<int>(warps);
  if (warps <= 4 && vectors_per_sm <= 2 * kLatencyBoundVectors) return 1;
  if (form == kSoftmaxDropout) return saturated && vectors > 8192 ? 4 : 2;

  // One warp needs no barrier.
  const bool exact_fit = form == kSoftmax && vectors_per_sm <= 2 * kSaturatingVectors;
  if (warps <= 4) return exact_fit && warps == 3 ? 3 : 4;
  if (exact_fit && saturated && warps == 6 && element_bytes(args) == 4) return 6;

  if (warps <= 8 && (!saturated || warps <= 6)) return 2;
  if (form == kQuantNorm && quant_prefers_4_pieces(args, warps, vectors_per_sm)) return 4;
  if (form & kNorms && limits.cluster >= 8 && vectors_per_sm <= kLatencyBoundVectors &&
      warps > 12 && warps <= 32) {
    return 1;
  }
  if (form & kFusedNorm) return saturated && vectors > 8192 ? 4 : 2;
  // With 8 pieces, layernorm has few registers left for its weights. That still pays off if it lets
  // all the rows run at the same time.
  const int64_t min_vectors_for_8 = args.op != XBENCH_LAYERNORM             ? 4096
                                    : vectors_per_sm > kRegisterFileVectors ? 8192
                                                                            : 2048;
  if (saturated && vectors >= min_vectors_for_8) return 8;
  const bool small_problem = warps <= 32
                                 ? vectors_per_sm <= 2048
                                 : warps <= 64 && vectors_per_sm <= 2 * kLatencyBoundVectors;
  return small_problem || (warps > 8 && warps <= 12 && form != kSoftmax) ? 2 : 4;
}

// The number of blocks per row. Small blocks fill the SMs evenly.
int cluster_for(const xbench_args& args, const Limits& limits, Access access, int pieces,
                int64_t group_size, int64_t vectors_per_sm) {
  const bool shifts_weights = access == Access::kUnaligned && form_of(args) & kNorms;
  const bool spread = vectors_per_sm > 1024 || (shifts_weights && args.rows >= limits.sm_count);
  const bool prefers_block = pieces == 2 || (shifts_weights && pieces > 1);
  if (prefers_block && spread && group_size <= kMaxFixedScopeThreads) return 1;
  // When the rows fill the device in just one wave, larger clusters would leave some SMs idle.
  if (pieces == 8 && group_size <= 1024 && vectors_per_sm > kSaturatingVectors &&
      vectors_per_sm <= kRegisterFileVectors) {
    if (vectors_per_sm > 6144 || group_size < 512) return 2;
    if (8 * args.rows > 7 * limits.sm_count) return 4;
  }

  int block = vectors_per_sm <= 1024 && group_size > 256 ? 128 : 256;
  if (pieces == 1) block = group_size > 1024 ? 192 : 128;
  if (pieces == 8 && vectors_per_sm > kSaturatingVectors && group_size > 512) block = 128;
  // Blocks of only three warps are slower than fewer, larger ones.
  const bool even = group_size >= 512 && 4 * group_size > 3 * ceil_pow2(group_size);
  if (pieces == 4 && form_of(args) == kPlainNorm && !shifts_weights && even) block = 128;
  const int64_t cluster = ceil_pow2(ceil_div(group_size, block));
  // Clusters of 16 are harder to schedule, so they are used only when a cluster of 8 would have
  // large blocks.
  return cluster <= 8 ? int(cluster) : group_size > 8 * (args.rows <= 4 ? 128 : 256) ? 16 : 8;
}

// The prefetch distance per SM. Prefetching helps only when some rows have to wait for a free SM,
// and it helps more when there is more arithmetic per row.
int prefetch_bytes_for(const xbench_args& args, Access access, int pieces, int64_t vectors_per_sm) {
  const Form form = form_of(args);
  const bool little_arithmetic =
      form == kSoftmax || (form == kPlainNorm && args.op == XBENCH_RMSNORM);
  if (form == kPlainNorm && pieces == 8)
    return vectors_per_sm > (little_arithmetic ? 1 : 2) * kRegisterFileVectors ? 28 << 10 : 0;
  if (vectors_per_sm <= (form & kFusedNorm ? 1 : little_arithmetic ? 6 : 2) * kSaturatingVectors)
    return 0;
  if (form == kPlainNorm && access == Access::kUnaligned) return 36 << 10;
  return little_arithmetic || form == kResidualNorm ? 8 << 10 : 16 << 10;
}

RowChoice choose_rows(const xbench_args& args, const Limits& limits) {
  const Form form = form_of(args);
  const int64_t vectors = ceil_div(args.cols, vector_elements(args));
  const int64_t vectors_per_sm = args.rows * vectors / limits.sm_count;
  const Access access = rows_aligned(args) ? Access::kAligned : Access::kUnaligned;
  if (access == Access::kUnaligned) {
    // A short row is mostly head and tail, and shifting its weights would cost more than vector
    // loads save.
    const int warps = form == kSoftmax && vectors_per_sm > kSaturatingVectors ? 1 : 4;
    if (args.cols <= limits.warp) return {Access::kScalar, 1, 1, 256, 0};
    if (args.cols <= 4 * warps * limits.warp && form != kSoftmaxDropout) {
      return {Access::kScalar, 4, 1, vectors_per_sm <= kLatencyBoundVectors ? 128 : 256, 0};
    }
  }

  const int piece_limit = max_pieces(form, access);
  if (common_misalignment(args) < 0 ||
      vectors > int64_t{piece_limit} * kMaxThreads * limits.cluster) {
    return streamed_row(vectors, limits);
  }
  const auto pieces_for = access == Access::kAligned ? aligned_pieces : unaligned_pieces;
  int pieces = std::min(pieces_for(args, limits, vectors, vectors_per_sm), piece_limit);
  const int max_group_threads = std::max((piece_limit == 8 ? 256 : 512) * limits.cluster, 512);
  while (pieces < piece_limit && ceil_div(vectors, pieces) > max_group_threads) pieces *= 2;
  // One block with 4 pieces per thread has enough registers to load a quantised norm's three
  // shifted tensors early.
  if (form == kQuantNorm && access == Access::kUnaligned && args.rows >= limits.sm_count &&
      vectors > 512 && vectors <= 4 * kMaxFixedScopeThreads) {
    pieces = 4;
  }
  const int cluster =
      cluster_for(args, limits, access, pieces, ceil_div(vectors, pieces), vectors_per_sm);
  return {access, pieces, std::min(cluster, limits.cluster), 128,
          prefetch_bytes_for(args, access, pieces, vectors_per_sm)};
}

bool has_4_serving_pieces(const xbench_args& args, const Limits& limits, int64_t vectors) {
  return form_of(args) & (kServingNorm | kServingQuantNorm) && !needs_general_tiling(args) &&
         vectors <= 4 * kMaxFixedScopeThreads && (args.quant || vectors > 4 * limits.warp);
}

// Whether a small problem's wide rows are each spread over a cluster of four. That pays off sooner
// the more weights there are to load.
bool spreads_rows(const xbench_args& args, const Limits& limits, int64_t warps) {
  const bool layernorm = args.op == XBENCH_LAYERNORM;
  const int blocks_per_sm = layernorm && !args.quant ? 3 : 1;
  return limits.cluster >= 4 && 4 * args.rows <= blocks_per_sm * limits.sm_count && warps <= 32 &&
         warps > (layernorm && (args.residual || !args.quant) ? 12 : 20);
}

// For an aligned row. Two pieces suit most, because the weights then arrive together with the row.
// Four take fewer instructions for each element, which limits the forms that have many.
int serving_pieces(const xbench_args& args, const Limits& limits, int64_t vectors,
                   int64_t vectors_per_sm) {
  const int64_t warps = ceil_div(vectors, limits.warp);  // at one vector a thread
  if (form_of(args) & kServing16Bit && !needs_general_tiling(args)) {
    if (warps > 1 && warps <= 4 && vectors_per_sm <= 2 * kLatencyBoundVectors) return 1;
    if (spreads_rows(args, limits, warps)) return 1;
  }
  const bool idle_lanes = 4 * (4 * ceil_div(warps, 4)) > 5 * (2 * ceil_div(warps, 2));
  if (!has_4_serving_pieces(args, limits, vectors) || idle_lanes) return 2;
  const bool layernorm = args.op == XBENCH_LAYERNORM;
  // An SM runs two of these rows at a time with two pieces, and four with four.
  const bool wide = vectors > 640 && vectors <= 1024;
  const int64_t rows_per_sm = ceil_div(args.rows, limits.sm_count);
  if (layernorm && wide && rows_per_sm > 2 && rows_per_sm <= 4) return 4;
  const bool full = vectors_per_sm > 4 * kSaturatingVectors;
  // In one warp, a layernorm has no registers to load its weights with the row.
  if (layernorm && warps <= 4) return full ? 4 : 2;
  if (args.quant || (layernorm && vectors > 1024))
    return vectors_per_sm > kSaturatingVectors ? 4 : 2;
  return layernorm && wide && full ? 4 : 2;
}

int serving_cluster(const xbench_args& args, const Limits& limits, int pieces, int64_t vectors,
                    int64_t vectors_per_sm) {
  const int64_t group_size = ceil_div(vectors, pieces);
  if (pieces == 1) return group_size > 4 * limits.warp ? 4 : 1;
  if (pieces == 4) return 1;
  if (group_size <= kMaxFixedScopeThreads) {
    const bool little_arithmetic = args.op == XBENCH_RMSNORM && !args.quant;
    return little_arithmetic && group_size > 384 && vectors_per_sm > kSaturatingVectors ? 2 : 1;
  }
  const int block = 4 * args.rows <= 3 * limits.sm_count && group_size <= 1024 ? 128 : 256;
  const int64_t cluster = ceil_pow2(ceil_div(group_size, block));
  return cluster <= 8 ? int(cluster) : 16;
}

int serving_prefetch_bytes(const xbench_args& args, int pieces, int64_t vectors,
                           int64_t vectors_per_sm) {
  // A short row would bring parts of the gaps with it, unless it is whole cache lines.
  const bool whole_lines = (args.cols | gap_of(args)) * element_bytes(args) % 128 == 0;
  if (gap_of(args) && vectors <= 32 && !whole_lines) return 0;
  const bool little_waiting = pieces == 4 && args.op == XBENCH_RMSNORM;
  if (vectors_per_sm <= (little_waiting ? 4 : 1) * kSaturatingVectors) return 0;
  return args.residual ? 8 << 10 : vectors <= 32 ? 16 << 10 : 24 << 10;
}

RowChoice choose_serving_rows(const xbench_args& args, const Limits& limits) {
  const int n = vector_elements(args);
  const int64_t vectors = ceil_div(args.cols, n);
  const int64_t vectors_per_sm = args.rows * vectors / limits.sm_count;
  const bool aligned = rows_aligned(args);
  const bool grouped = args.quant == XBENCH_QUANT_GROUP;
  if (!aligned && !grouped && form_of(args) & kServing16Bit && args.cols <= 4 * limits.warp) {
    return {Access::kScalar, 4, 1, 128, 0};
  }
  int pieces = aligned ? serving_pieces(args, limits, vectors, vectors_per_sm) : 2;
  // A group of columns must be whole vectors in the registers of one warp.
  if (grouped) pieces = std::max(pieces, int(ceil_div(args.group, n * limits.warp)));
  if ((grouped && !aligned) || pieces > (has_4_serving_pieces(args, limits, vectors) ? 4 : 2) ||
      vector_misalignment(args) < 0 || vectors > int64_t{pieces} * kMaxThreads * limits.cluster) {
    return streamed_row(vectors, limits);
  }
  const int cluster = serving_cluster(args, limits, pieces, vectors, vectors_per_sm);
  return {aligned ? Access::kAligned : Access::kUnaligned, pieces,
          std::min(cluster, limits.cluster), 128,
          serving_prefetch_bytes(args, pieces, vectors, vectors_per_sm)};
}

}  // namespace

RowPlan plan_rows(const xbench_args& args, const Limits& limits) {
  const auto choose = form_of(args) & kServingForms ? choose_serving_rows : choose_rows;
  return lay_out_rows(args, limits, choose(args, limits));
}

}  // namespace xbench::gpu
