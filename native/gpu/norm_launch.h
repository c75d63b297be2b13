// From a norm's arguments to its kernel. One translation unit instantiates this for each dtype.
#pragma once

#include "gpu/norm.h"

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

template <class T, bool kLayerNorm, bool kResidual, bool kQuant>
int launch_norm_form(const xbench_args& args, const RowPlan& plan) {
  constexpr Form kForm = kQuant ? kQuantNorm : kResidual ? kResidualNorm : kPlainNorm;
  return with_tiling<T, kForm>(plan, [&](auto tiling) {
    using Kernel = Norm<T, decltype(tiling), kLayerNorm, kResidual, kQuant>;
    return launch<Kernel>(plan.grid, norm_params<T>(args, plan), args.stream);
  });
}

template <class T>
int launch_norm(const xbench_args& args, const Limits& limits) {
  const RowPlan plan = plan_rows(args, limits);
  const int form = 4 * (args.op == XBENCH_LAYERNORM) + 2 * (args.residual != nullptr) +
                   (args.quant != XBENCH_QUANT_NONE);
  return with_index<8>(form, [&](auto bits) {
    constexpr int kBits = decltype(bits)::value;
    return launch_norm_form<T, bool(kBits & 4), bool(kBits & 2), bool(kBits & 1)>(args, plan);
  });
}

}  // namespace xbench::gpu
