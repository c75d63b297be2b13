// The host side of gpu/platform.h for HIP.
#include <primitives.h>

namespace xbench::gpu {

int current_limits(Limits& limits) {
  thread_local int known_device = -1;
  thread_local Limits known{0, 0, 1, 0, {}};
  int device = 0;
  if (const hipError_t status = hipGetDevice(&device)) return status;
  if (device != known_device) {
    known_device = -1;
    hipError_t status = hipDeviceGetAttribute(&known.warp, hipDeviceAttributeWarpSize, device);
    if (status) return status;
    status = hipDeviceGetAttribute(&known.sm_count, hipDeviceAttributeMultiprocessorCount, device);
    if (status) return status;
    known.resident_clusters[0] = known.sm_count;
    known_device = device;
  }
  limits = known;
  return 0;
}

int launch_kernel(const void* kernel, const Grid& grid, void* params, void* stream) {
  return hipLaunchKernel(kernel, dim3(grid.blocks[0], grid.blocks[1], grid.blocks[2]),
                         dim3(grid.threads[0], grid.threads[1]), &params, grid.shared_bytes,
                         static_cast<hipStream_t>(stream));
}

}  // namespace xbench::gpu
