// CUDA's names for gpu/device.cu, and the few calls in which it differs from HIP.
#pragma once

#include <cuda_runtime.h>

#include "cuda/dependent_launch.h"
#include "cuda/device_info.h"

#define XB_API(name) cuda##name

namespace xbench::gpu {

constexpr const char* kRuntime = "CUDA";
constexpr cudaError_t kOutOfMemory = cudaErrorMemoryAllocation;

using Properties = cudaDeviceProp;

inline cudaError_t instantiate(cudaGraphExec_t* ready, cudaGraph_t graph) {
  return cudaGraphInstantiateWithFlags(ready, graph, 0);
}

}  // namespace xbench::gpu
