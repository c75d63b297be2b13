#include "gpu/norm_launch.h"

namespace xbench::gpu {

template int launch_norm<BFloat16>(const xbench_args& args, const Limits& limits);

}  // namespace xbench::gpu
