// The forms of the forward norms that the kernels know, and the operands that each needs.
#pragma once

#include <xbench.h>

namespace xbench::gpu {

// The forward norms' part of xbench_features(), separated by spaces.
inline const char* norm_features() {
  return "fp8 quant_static quant_group weight_offset weight_dtype row_stride";
}

// The elements between the end of one row of x and the start of the next.
inline int64_t row_gap(const xbench_args& args) {
  return args.row_stride ? args.row_stride - args.cols : 0;
}

inline bool has_wider_weights(const xbench_args& args) {
  return args.float32_weights && args.dtype != XBENCH_FLOAT32;
}

// Whether the norm needs one of norm_features().
inline bool is_serving_form(const xbench_args& args) {
  return args.quant > XBENCH_QUANT_SMOOTH || (args.quant && args.quant_dtype != XBENCH_INT8) ||
         args.weight_offset != 0 || has_wider_weights(args) || row_gap(args);
}

// Whether `args` is a forward norm that the kernels can run. A null tensor would cause a device
// fault, after which the caller's context is unusable. Fields that the caller lacks must be zero.
inline bool is_valid_norm(const xbench_args& args) {
  if (args.inner != 1 || !args.x || !args.y || !args.weight) return false;
  if (args.op == XBENCH_LAYERNORM && !args.bias) return false;
  if (args.residual && !args.residual_out) return false;
  if (args.row_stride < 0 || row_gap(args) < 0 || row_gap(args) > UINT32_MAX) return false;
  switch (args.quant) {
    case XBENCH_QUANT_NONE:
      return true;
    case XBENCH_QUANT_DYNAMIC:
      return args.y_scale;
    case XBENCH_QUANT_SMOOTH:
      return args.y_scale && args.x_scale;
    case XBENCH_QUANT_STATIC:
      return args.scale;
    case XBENCH_QUANT_GROUP:
      return args.y_scale && args.group >= 16 && args.group <= 1024 &&
             (args.group & (args.group - 1)) == 0 && args.cols % args.group == 0;
    default:
      return false;
  }
}

}  // namespace xbench::gpu
