// From a norm's arguments to its kernel. One translation unit instantiates this for each dtype.
#pragma once

#include "gpu/norm.h"
#include "gpu/norm_forms.h"

namespace xbench::gpu {

template <class T>
NormParams<T> norm_params(const xbench_args& args, const RowPlan& plan) {
  return {plan.shape,
          static_cast<const T*>(args.x),
          static_cast<const T*>(args.weight),
          static_cast<const T*>(args.bias),
          static_cast<const T*>(args.residual),
          args.quant == XBENCH_QUANT_SMOOTH ? args.x_scale : nullptr,
          args.y,
          static_cast<T*>(args.residual_out),
          args.eps,
          static_cast<float>(1.0 / static_cast<double>(args.cols)),
          args.rstd,
          args.y_scale,
          plan.prefetch_plan};
}

template <class T>
ServingParams<T> serving_params(const xbench_args& args, const RowPlan& plan) {
  const float largest_code = args.quant_dtype == XBENCH_INT8       ? 127
                             : args.quant_dtype == XBENCH_FP8_E4M3 ? 448
                                                                   : 240;
  const NormParams<T> p = norm_params<T>(args, plan);
  return {p.shape,
          p.x,
          p.weight,
          static_cast<uint32_t>(row_gap(args)),
          static_cast<int16_t>(plan.grid.threads[0]),
          has_wider_weights(args),
          args.quant_dtype != XBENCH_INT8,
          p.bias,
          p.residual,
          args.quant == XBENCH_QUANT_STATIC ? args.scale : nullptr,
          p.x_scale,
          p.residual_out,
          p.eps,
          p.inverse_cols,
          args.weight_offset,
          args.quant == XBENCH_QUANT_GROUP ? __builtin_ctz(args.group) : 0,
          largest_code,
          1 / largest_code,
          p.y,
          p.rstd,
          p.y_scale,
          p.prefetch_plan,
          plan.prefetch_rows};
}

template <class T, bool kServing, bool kLayerNorm, bool kResidual, bool kQuant>
int launch_norm_form(const xbench_args& args, const RowPlan& plan) {
  constexpr Form kForm = norm_form(kServing, sizeof(T) == 4, kResidual, kQuant);
  return with_tiling<T, kForm>(plan, [&](auto tiling) {
    using Kernel = Norm<T, decltype(tiling), kServing, kLayerNorm, kResidual, kQuant>;
    if constexpr (kServing) {
      return launch<Kernel>(plan.grid, serving_params<T>(args, plan), args.stream);
    } else {
      return launch<Kernel>(plan.grid, norm_params<T>(args, plan), args.stream);
    }
  });
}

template <class T>
int launch_norm(const xbench_args& args, const Limits& limits) {
  if (args.quant && args.quant_dtype != XBENCH_INT8 &&
      args.quant_dtype != (device_has_fnuz() ? XBENCH_FP8_E4M3FNUZ : XBENCH_FP8_E4M3)) {
    return XBENCH_UNSUPPORTED;
  }
  const RowPlan plan = plan_rows(args, limits);
  const int form = 8 * is_serving_form(args) + 4 * (args.op == XBENCH_LAYERNORM) +
                   2 * (args.residual != nullptr) + (args.quant != XBENCH_QUANT_NONE);
  return with_index<16>(form, [&](auto bits) {
    constexpr int kBits = decltype(bits)::value;
    return launch_norm_form<T, bool(kBits & 8), bool(kBits & 4), bool(kBits & 2), bool(kBits & 1)>(
        args, plan);
  });
}

}  // namespace xbench::gpu
