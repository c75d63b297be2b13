// The forms of the forward norms that the kernels know, and the operands that each needs.
#pragma once

#include <xbench.h>

namespace xbench::gpu {

// The forward norms' part of xbench_features(), separated by spaces.
inline const char* norm_features() { return ""; }

// Whether `args` is a forward norm that the kernels can run. A null tensor would cause a device
// fault, after which the caller's context is unusable. Fields that the caller lacks must be zero.
inline bool is_valid_norm(const xbench_args& args) {
  if (args.inner != 1 || !args.x || !args.y || !args.weight) return false;
  if (args.op == XBENCH_LAYERNORM && !args.bias) return false;
  if (args.residual && !args.residual_out) return false;
  if (args.quant_dtype || args.float32_weights || args.weight_offset != 0 || args.row_stride) {
    return false;
  }
  switch (args.quant) {
    case XBENCH_QUANT_NONE:
      return true;
    case XBENCH_QUANT_DYNAMIC:
      return args.y_scale;
    case XBENCH_QUANT_SMOOTH:
      return args.y_scale && args.x_scale;
    default:
      return false;
  }
}

}  // namespace xbench::gpu
