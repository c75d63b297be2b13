// The host side of gpu/platform.h for CUDA.
#include <primitives.h>

#include <algorithm>

namespace xbench::gpu {
namespace {

constexpr unsigned kPortableCluster = 8;

__global__ void probe() {}

// It depends on the code as well as the card: sm_80 code runs on later cards, without clusters.
int largest_cluster(int device) {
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
    return 1;
  }
  // All the shared memory, so that each block has a multiprocessor to itself, as our largest do.
  config.dynamicSmemBytes = shared_bytes;
  if (cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes) ||
      cudaFuncSetAttribute(probe, cudaFuncAttributeNonPortableClusterSizeAllowed, 1) ||
      cudaOccupancyMaxPotentialClusterSize(&blocks, probe, &config)) {
    return 1;
  }
  int size = 1;
  while (size * 2 <= std::min(blocks, kMaxCluster)) size *= 2;
  return size;
}

int parking_bytes(int device) {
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
    int processors = 0;
    const auto status = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device);
    if (status) return status;
    known = {32, processors, largest_cluster(device), parking_bytes(device)};
    known_device = device;
    cudaGetLastError();  // a query that failed only means no clusters or no parking
  }
  limits = known;
  return 0;
}

int launch_kernel(const void* kernel, const Grid& grid, void* params, void* stream) {
  cudaLaunchAttribute together{};
  cudaError_t status = cudaSuccess;
  if (grid.together == Together::kClusters) {
    together.id = cudaLaunchAttributeClusterDimension;
    together.val.clusterDim = {grid.blocks[0], 1, 1};
    if (grid.blocks[0] > kPortableCluster) {
      status = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    }
  } else if (grid.together == Together::kGrid) {
    together.id = cudaLaunchAttributeCooperative;
    together.val.cooperative = 1;
    // Always the most, as a graph may hold an earlier launch that needs more than this one.
    Limits limits;
    if (const int failed = current_limits(limits)) return failed;
    status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  limits.parking_bytes);
  }
  if (status) return status;
  cudaLaunchConfig_t config{};
  config.gridDim = {grid.blocks[0], grid.blocks[1], grid.blocks[2]};
  config.blockDim = {grid.threads[0], grid.threads[1], 1};
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  config.attrs = &together;
  config.numAttrs = grid.together == Together::kBlocks ? 0 : 1;
  return cudaLaunchKernelExC(&config, kernel, &params);
}

}  // namespace xbench::gpu
