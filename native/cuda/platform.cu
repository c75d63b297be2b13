// The host side of gpu/platform.h for CUDA.
#include <primitives.h>

#include <algorithm>

namespace xbench::gpu {
namespace {

constexpr unsigned kPortableCluster = 8;

__global__ void probe() {}

// Clusters depend on the compiled code as well as on the GPU: sm_80 code runs on later GPUs, but
// without them.
void find_clusters(int device, Limits& limits) {
  cudaFuncAttributes code{};
  int supported = 0;
  int shared_bytes = 0;
  int blocks = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = kMaxCluster;
  config.blockDim = kMaxThreads;
  if (cudaFuncGetAttributes(&code, probe) || code.ptxVersion < 90 ||
      cudaDeviceGetAttribute(&supported, cudaDevAttrClusterLaunch, device) || !supported ||
      cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device)) {
    return;
  }
  // Asks for all the shared memory, so that each block occupies a whole SM, as our largest blocks
  // do.
  config.dynamicSmemBytes = shared_bytes;
  if (cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes) ||
      cudaFuncSetAttribute(probe, cudaFuncAttributeNonPortableClusterSizeAllowed, 1) ||
      cudaOccupancyMaxPotentialClusterSize(&blocks, probe, &config)) {
    return;
  }
  cudaLaunchAttribute size{};
  size.id = cudaLaunchAttributeClusterDimension;
  config.attrs = &size;
  config.numAttrs = 1;
  for (int i = 1; i < kClusterSizes && 1 << i <= blocks; ++i) {
    limits.cluster = 1 << i;
    size.val.clusterDim = {1u << i, 1, 1};
    int& resident = limits.resident_clusters[i];
    if (cudaOccupancyMaxActiveClusters(&resident, probe, &config)) resident = limits.sm_count >> i;
    resident = std::max(resident, 1);
  }
}

int cooperative_shared_bytes(int device) {
  int cooperative = 0;
  int bytes = 0;
  cudaDeviceGetAttribute(&cooperative, cudaDevAttrCooperativeLaunch, device);
  cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  return cooperative ? bytes : 0;
}

}  // namespace

int current_limits(Limits& limits) {
  thread_local int known_device = -1;
  thread_local Limits known;
  int device = 0;
  if (const cudaError_t status = cudaGetDevice(&device)) return status;
  if (device != known_device) {
    int sm_count = 0;
    const auto status = cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, device);
    if (status) return status;
    known = {32, sm_count, 1, cooperative_shared_bytes(device), {sm_count}};
    find_clusters(device, known);
    known_device = device;
    cudaGetLastError();  // a failed query only means no clusters or no cooperative launch
  }
  limits = known;
  return 0;
}

int launch_kernel(const void* kernel, const Grid& grid, void* params, void* stream) {
  cudaLaunchAttribute attribute{};
  cudaError_t status = cudaSuccess;
  if (grid.launch_kind == LaunchKind::kClusters) {
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {grid.blocks[0], 1, 1};
    if (grid.blocks[0] > kPortableCluster) {
      status = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    }
  } else if (grid.launch_kind == LaunchKind::kCooperative) {
    attribute.id = cudaLaunchAttributeCooperative;
    attribute.val.cooperative = 1;
    // Always sets the maximum, because a graph may hold an earlier launch that needs more than this
    // one.
    Limits limits;
    if (const int failed = current_limits(limits)) return failed;
    status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  limits.cooperative_shared_bytes);
  } else if (grid.launch_kind == LaunchKind::kDependent) {
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
  }
  if (status) return status;
  cudaLaunchConfig_t config{};
  config.gridDim = {grid.blocks[0], grid.blocks[1], grid.blocks[2]};
  config.blockDim = {grid.threads[0], grid.threads[1], 1};
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  config.attrs = &attribute;
  config.numAttrs = grid.launch_kind == LaunchKind::kPlain ? 0 : 1;
  return cudaLaunchKernelExC(&config, kernel, &params);
}

}  // namespace xbench::gpu
