#include "gpu/norm.h"

namespace xbench::gpu {

int launch_rmsnorm(const xbench_args& args, const Limits& limits) {
  return launch_norm<false>(args, limits);
}

}  // namespace xbench::gpu
