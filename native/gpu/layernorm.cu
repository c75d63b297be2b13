#include "gpu/norm.h"

namespace xbench::gpu {

int launch_layernorm(const xbench_args& args, const Limits& limits) {
  return launch_norm<true>(args, limits);
}

}  // namespace xbench::gpu
