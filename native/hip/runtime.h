// HIP's names for gpu/device.cu, and the few calls in which it differs from CUDA.
#pragma once

#include <hip/hip_runtime.h>

#include "common/device.h"

#define XB_API(name) hip##name

#ifdef __HIP_PLATFORM_NVIDIA__
#include "cuda/device_info.h"
#else
#include "hip/device_info.h"
#endif

namespace xbench::gpu {

constexpr const char* kRuntime = "HIP";
constexpr hipError_t kOutOfMemory = hipErrorOutOfMemory;

using Properties = hipDeviceProp_t;

inline hipError_t instantiate(hipGraphExec_t* ready, hipGraph_t graph) {
  return hipGraphInstantiateWithFlags(ready, graph, 0);
}

// HIP has no dependent launch.
inline std::unique_ptr<DependentLaunch> make_dependent_launch(const Properties&, hipStream_t) {
  return nullptr;
}

}  // namespace xbench::gpu
