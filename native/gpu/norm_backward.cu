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

template <class T>
BackwardOperands<T> operands(const xbench_args& args) {
  return {uint32_t(args.rows),
          uint32_t(backward_stride(args)),
          uint32_t(args.cols),
          args.float32_weights != 0,
          static_cast<const T*>(backward_x(args)),
          static_cast<const T*>(args.grad_y),
          args.rstd,
          args.mean,
          args.weight,
          static_cast<const T*>(args.grad_residual_out),
          static_cast<T*>(args.grad_x),
          args.weight_offset,
          static_cast<float>(1.0 / static_cast<double>(args.cols))};
}

ColumnGradients column_gradients(const xbench_args& args) {
  return {args.grad_weight, args.grad_bias, uint32_t(args.cols), args.float32_weights != 0};
}

template <class T, bool kLayerNorm>
int launch_plan(const xbench_args& args, const SplitPlan& plan) {
  const Grid& grid = plan.grid;
  // AMD counts a grid's threads in 32 bits. That is enough for tensors of 2^34 elements.
  if (uint64_t{grid.blocks[0]} * grid.threads[0] * grid.threads[1] > UINT32_MAX) {
    return XBENCH_UNSUPPORTED;
  }
  const SplitParams<T> params{plan.shape, plan.table, operands<T>(args), column_gradients(args)};
  return plan.vectors ? launch<SplitBackward<T, kVector<T>, kLayerNorm>>(grid, params, args.stream)
                      : launch<SplitBackward<T, 1, kLayerNorm>>(grid, params, args.stream);
}

template <class T, bool kLayerNorm>
int launch_plan(const xbench_args& args, const PersistentPlan& plan) {
  const Partials partials{static_cast<float*>(plan.partials), plan.partials_pitch,
                          plan.grid.blocks[1]};
  const int status = with_index<std::size(kBackwardTilings)>(plan.tiling, [&](auto index) {
    constexpr BackwardTiling kTiling = kBackwardTilings[decltype(index)::value];
    constexpr int N = kTiling.access == Access::kScalar ? 1 : kVector<T>;
    constexpr bool kUnaligned = kTiling.access == Access::kUnaligned;
    return launch<PersistentBackward<T, N, kTiling.pieces, kTiling.rows, kLayerNorm, kUnaligned>>(
        plan.grid,
        {plan.shape, operands<T>(args), plan.prefetch_plan, partials, plan.table_offset_bytes,
         plan.table},
        args.stream);
  });
  if (status) return status;
  return launch<SumPartials<T>>(
      plan.final_grid,
      {partials, column_gradients(args), plan.final_table, int(plan.final_grid.threads[0])},
      args.stream);
}

}  // namespace

bool is_valid_backward(const xbench_args& args) {
  return args.inner == 1 && args.quant == XBENCH_QUANT_NONE && args.rows <= kMaxBackwardRows &&
         args.cols <= kMaxBackwardCols && backward_stride(args) >= args.cols &&
         backward_stride(args) <= kMaxBackwardStride && has_operands(args);
}

int launch_norm_backward(const xbench_args& args, const Limits& limits) {
  const auto launch_either = [&](const auto& plan) {
    return with_dtype(args.dtype, [&](auto element) {
      using T = decltype(element);
      return args.op == XBENCH_LAYERNORM_BACKWARD ? launch_plan<T, true>(args, plan)
                                                  : launch_plan<T, false>(args, plan);
    });
  };
  return std::visit(launch_either, plan_backward(args, limits));
}

}  // namespace xbench::gpu
