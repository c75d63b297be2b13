// Launches softmax and softmax_dropout over an axis other than the last.
#include "gpu/register_columns.h"
#include "gpu/shared_memory_columns.h"
#include "gpu/streamed_columns.h"

namespace xbench::gpu {

template <class T>
using ColumnParams = SoftmaxParams<T, ColumnShape>;

template <class T>
ColumnParams<T> column_params(const xbench_args& args, const ColumnPlan& plan) {
  const ColumnShape shape{
      args.cols,
      args.inner,
      plan.stride * args.inner,
      plan.stride,
      int8_t(plan.lanes_log2),
      int8_t(plan.parts_log2),
      int8_t(plan.warps),
      int8_t(plan.grid.launch_kind == LaunchKind::kClusters ? plan.grid.blocks[0] : 1),
      0,
      args.rows * (args.inner / plan.columns)};
  return softmax_params<T>(args, shape, plan.prefetch_plan);
}

MaxAndSum* in_workspace(const xbench_args& args, size_t offset_bytes) {
  return reinterpret_cast<MaxAndSum*>(static_cast<char*>(args.workspace) + offset_bytes);
}

template <class T, int N, bool kDropout>
int stream_columns(const xbench_args& args, const Limits& limits, const Grid& grid,
                   ColumnParams<T> params) {
  if (!args.workspace) return XBENCH_UNSUPPORTED;
  MaxAndSum* results = in_workspace(args, kResultsOffsetBytes);
  MaxAndSum* partials = in_workspace(args, kPartialsOffsetBytes);
  const int64_t lanes = params.shape.lanes;
  const int64_t batches = (args.cols - 1) / kStreamedBatch<N, kDropout> + 1;
  for (int64_t first = 0; first < lanes; first += kChunkColumns / N) {
    params.shape.first_lane = first;
    params.shape.lanes = std::min(lanes - first, kChunkColumns / N);
    int status = launch<ReduceColumns<T, N, kDropout>>(grid, {params, partials}, args.stream);
    if (status) return status;

    const int columns = static_cast<int>(params.shape.lanes * N);
    status = launch<MergePartials>(plan_elementwise(columns * limits.warp, limits),
                                   {partials, results, columns, int(grid.blocks[0])}, args.stream);
    if (status) return status;

    auto adjacent = params;
    adjacent.shape.stride = 1;
    adjacent.shape.step = args.inner;
    status = launch<WriteColumns<T, N, kDropout>>(
        plan_elementwise(batches * params.shape.lanes, limits), {adjacent, results}, args.stream);
    if (status) return status;
  }
  return XBENCH_OK;
}

template <class T, int N, bool kDropout>
int launch_columns_form(const xbench_args& args, const Limits& limits, const ColumnPlan& plan) {
  const auto params = column_params<T>(args, plan);
  if (plan.storage == Storage::kStreamed) {
    return stream_columns<T, N, kDropout>(args, limits, plan.grid, params);
  }
  if constexpr (N == 1 && !kDropout) {
    using Tall = RegisterColumns<T, N, kTallPieces, false, Scope::kAny>;
    if (plan.pieces == kTallPieces) return launch<Tall>(plan.grid, params, args.stream);
  }
  constexpr int V = column_pieces(kDropout, N > 1);
  using InOneWarp = RegisterColumns<T, N, V, kDropout, Scope::kLanes>;
  using InSeveral = RegisterColumns<T, N, V, kDropout, Scope::kAny>;
  return int(plan.grid.threads[0]) <= limits.warp
             ? launch<InOneWarp>(plan.grid, params, args.stream)
             : launch<InSeveral>(plan.grid, params, args.stream);
}

template <class T>
int launch_narrow(const xbench_args& args, const ColumnPlan& plan) {
  return with_index<std::size(kNarrowTilings)>(plan.tiling, [&](auto index) -> int {
    constexpr NarrowTiling kTiling = kNarrowTilings[decltype(index)::value];
    if constexpr (is_compiled(kTiling.scope)) {
      using Kernel = RegisterColumns<T, narrow_columns(kTiling.scope, sizeof(T)), kTiling.pieces,
                                     false, kTiling.scope>;
      return launch<Kernel>(plan.grid, column_params<T>(args, plan), args.stream);
    }
    return XBENCH_UNSUPPORTED;
  });
}

template <class T>
int launch_shared_memory(const xbench_args& args, const ColumnPlan& plan) {
  if constexpr (kHasAsyncCopy) {
    return launch<SharedMemoryColumns<T>>(
        plan.grid,
        {column_params<T>(args, plan), in_workspace(args, kPartialsOffsetBytes), plan.batches},
        args.stream);
  }
  return XBENCH_UNSUPPORTED;
}

int launch_softmax_columns(const xbench_args& args, const Limits& limits) {
  const ColumnPlan plan = plan_columns(args, limits);
  return with_dtype(args.dtype, [&](auto element) {
    using T = decltype(element);
    if (plan.storage == Storage::kNarrow) return launch_narrow<T>(args, plan);
    if (plan.storage == Storage::kInSharedMemory) return launch_shared_memory<T>(args, plan);
    const bool wide = plan.columns > 1;
    if (args.op == XBENCH_SOFTMAX) {
      return wide ? launch_columns_form<T, kVector<T>, false>(args, limits, plan)
                  : launch_columns_form<T, 1, false>(args, limits, plan);
    }
    return wide ? launch_columns_form<T, kVector<T>, true>(args, limits, plan)
                : launch_columns_form<T, 1, true>(args, limits, plan);
  });
}

}  // namespace xbench::gpu
