#include "gpu/dispatch.h"

namespace {

constexpr int64_t kMaxElements = int64_t{1} << 38;

bool is_norm(const xbench_args& args) {
  return args.op == XBENCH_RMSNORM || args.op == XBENCH_LAYERNORM;
}

// A null tensor would cause a device fault, after which the caller's context is unusable.
bool has_operands(const xbench_args& args) {
  if (!args.x || !args.y) return false;
  if (args.op == XBENCH_SOFTMAX) return true;
  if (args.op == XBENCH_SOFTMAX_DROPOUT) {
    return args.mask && args.scores && args.probs && args.keep && args.workspace;
  }
  return args.weight && (args.bias || args.op == XBENCH_RMSNORM) &&
         (args.residual_out || !args.residual) &&
         (args.y_scale || args.quant == XBENCH_QUANT_NONE) &&
         (args.x_scale || args.quant != XBENCH_QUANT_SMOOTH);
}

}  // namespace

int xbench_launch(const xbench_args* args) {
  using namespace xbench::gpu;
  if (args->op < XBENCH_RMSNORM || args->op > XBENCH_SOFTMAX_DROPOUT) return XBENCH_UNSUPPORTED;
  if (args->rows < 0 || args->cols < 0 || args->inner < 0) return XBENCH_UNSUPPORTED;
  if (args->rows == 0 || args->cols == 0 || args->inner == 0) return XBENCH_OK;
  if (args->rows > kMaxElements / args->cols / args->inner) return XBENCH_UNSUPPORTED;
  if (!has_operands(*args) || (is_norm(*args) && args->inner != 1)) return XBENCH_UNSUPPORTED;

  Limits limits;
  if (const int status = current_limits(limits)) return status;
  if (is_norm(*args)) {
    return with_dtype(args->dtype,
                      [&](auto element) { return launch_norm<decltype(element)>(*args, limits); });
  }
  return args->inner == 1 ? launch_softmax_rows(*args, limits)
                          : launch_softmax_columns(*args, limits);
}
