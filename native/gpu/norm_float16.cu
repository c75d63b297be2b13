#include "gpu/norm_launch.h"

namespace xbench::gpu {

template int launch_norm<Half>(const xbench_args& args, const Limits& limits);

}  // namespace xbench::gpu
