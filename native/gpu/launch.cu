#include <string>

#include "common/complete_args.h"
#include "gpu/dispatch.h"
#include "gpu/norm_forms.h"

namespace xbench::gpu {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 38;

bool is_norm(const xbench_args& args) {
  return args.op == XBENCH_RMSNORM || args.op == XBENCH_LAYERNORM;
}

bool is_backward(const xbench_args& args) {
  return args.op == XBENCH_RMSNORM_BACKWARD || args.op == XBENCH_LAYERNORM_BACKWARD;
}

// A null tensor would cause a device fault, after which the caller's context is unusable.
bool is_valid_softmax(const xbench_args& args) {
  if (!args.x || !args.y) return false;
  return args.op == XBENCH_SOFTMAX ||
         (args.mask && args.scores && args.probs && args.keep && args.workspace);
}

int launch_op(const xbench_args& args) {
  if (args.op < XBENCH_RMSNORM || args.op > XBENCH_LAYERNORM_BACKWARD) return XBENCH_UNSUPPORTED;
  if (args.rows < 0 || args.cols < 0 || args.inner < 0) return XBENCH_UNSUPPORTED;
  // A backward without rows still writes its weight's gradient.
  if ((args.rows == 0 && !is_backward(args)) || args.cols == 0 || args.inner == 0) return XBENCH_OK;
  if (args.rows > kMaxElements / args.cols / args.inner) return XBENCH_UNSUPPORTED;
  const bool valid = is_backward(args) ? is_valid_backward(args)
                     : is_norm(args)   ? is_valid_norm(args)
                                       : is_valid_softmax(args);
  if (!valid) return XBENCH_UNSUPPORTED;

  Limits limits;
  if (const int status = current_limits(limits)) return status;
  if (is_backward(args)) return launch_norm_backward(args, limits);
  if (is_norm(args)) {
    return with_dtype(args.dtype,
                      [&](auto element) { return launch_norm<decltype(element)>(args, limits); });
  }
  return args.inner == 1 ? launch_softmax_rows(args, limits) : launch_softmax_columns(args, limits);
}

}  // namespace
}  // namespace xbench::gpu

const char* xbench_features() {
  static const std::string features = std::string("backward ") + xbench::gpu::norm_features();
  return features.c_str();
}

int xbench_launch(const xbench_args* args) {
  return xbench::gpu::launch_op(xbench::complete_args(args));
}
