// From the arguments of a norm's backward to its one or two kernels.
#include "gpu/backward_persistent.h"
#include "gpu/backward_split.h"
#include "gpu/dispatch.h"

namespace xbench::gpu {
namespace {

// A null tensor would cause a device fault, after which the caller's context is unusable.
bool has_operands(const xbench_args& args) {
  const bool layernorm = args.op == XBENCH_LAYERNORM_BACKWARD;
  if (!args.grad_weight || (layernorm && !args.grad_bias)) return false;
  return args.rows == 0 || (backward_x(args) && args.grad_y && args.weight && args.rstd &&
                            args.grad_x && (args.mean || !layernorm));
}

// The operands of `rows` rows from row `first` on.
template <class T>
BackwardOperands<T> operands(const xbench_args& args, int64_t first, int64_t rows) {
  const auto from_first = [&](auto* tensor, int64_t stride) {
    return tensor ? tensor + first * stride : nullptr;
  };
  return {uint32_t(rows),
          uint32_t(backward_stride(args)),
          uint32_t(args.cols),
          args.float32_weights != 0,
          from_first(static_cast<const T*>(backward_x(args)), backward_stride(args)),
          from_first(static_cast<const T*>(args.grad_y), args.cols),
          from_first(args.rstd, 1),
          from_first(args.mean, 1),
          args.weight,
          from_first(static_cast<const T*>(args.grad_residual_out), args.cols),
          from_first(static_cast<T*>(args.grad_x), args.cols),
          args.weight_offset,
          static_cast<float>(1.0 / static_cast<double>(args.cols))};
}

template <class T, bool kLayerNorm>
int launch_plan(const xbench_args& args, const BackwardPlan& plan) {
  const Partials partials{static_cast<float*>(args.workspace), plan.partials_pitch};
  const auto launch_persistent = [&](auto index) {
    constexpr BackwardTiling kTiling = kBackwardTilings[decltype(index)::value];
    constexpr int N = kTiling.vectors ? kVector<T> : 1;
    return launch<PersistentBackward<T, N, kTiling.pieces, kTiling.rows, kLayerNorm>>(
        plan.persistent_grid,
        {plan.persistent, operands<T>(args, 0, plan.persistent_rows), partials}, args.stream);
  };
  if (plan.persistent_rows > 0) {
    const int status = with_index<std::size(kBackwardTilings)>(plan.tiling, launch_persistent);
    if (status) return status;
  }
  const SplitParams<T> params{
      plan.split, operands<T>(args, plan.persistent_rows, args.rows - plan.persistent_rows),
      partials, args.grad_weight, args.grad_bias};
  return plan.vectors
             ? launch<SplitBackward<T, kVector<T>, kLayerNorm>>(plan.split_grid, params,
                                                                args.stream)
             : launch<SplitBackward<T, 1, kLayerNorm>>(plan.split_grid, params, args.stream);
}

}  // namespace

bool is_valid_backward(const xbench_args& args) {
  return args.inner == 1 && args.quant == XBENCH_QUANT_NONE && args.rows <= kMaxBackwardRows &&
         args.cols <= kMaxBackwardCols && backward_stride(args) >= args.cols &&
         backward_stride(args) <= kMaxBackwardStride && has_operands(args);
}

int launch_norm_backward(const xbench_args& args, const Limits& limits) {
  const BackwardPlan plan = plan_backward(args, limits);
  // AMD counts a grid's threads in 32 bits. That is enough for tensors of 2^34 elements.
  const Grid& grid = plan.split_grid;
  if (uint64_t{grid.blocks[0]} * grid.threads[0] * grid.threads[1] > UINT32_MAX) {
    return XBENCH_UNSUPPORTED;
  }
  return with_dtype(args.dtype, [&](auto element) {
    using T = decltype(element);
    return args.op == XBENCH_LAYERNORM_BACKWARD ? launch_plan<T, true>(args, plan)
                                                : launch_plan<T, false>(args, plan);
  });
}

}  // namespace xbench::gpu
