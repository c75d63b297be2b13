// What the demo needs to know about an NVIDIA GPU: its cache size, its clock and its profiler's
// markers.
#pragma once

#include <cuda_runtime.h>

#if __has_include(<cuda_profiler_api.h>)
#include <cuda_profiler_api.h>
#else
// The header is a package of its own, but the functions are in the runtime.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
#endif

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define XB_NVTX(call) call
#else
#define XB_NVTX(call)
#endif

namespace xbench::gpu {

constexpr const char* kVendor = "nvidia";
constexpr const char* kGpuName = "NVIDIA GPU";
constexpr const char* kDriverTool = "nvidia-smi";

template <class Properties>
size_t last_level_cache_bytes(const Properties& properties) {
  return properties.l2CacheSize;
}

inline double clock_ticks_per_us(int /*device*/) { return 1000; }

inline void begin_profile([[maybe_unused]] const char* range) {
  cudaProfilerStart();
  XB_NVTX(nvtxRangePushA(range));
}

inline void end_profile() {
  XB_NVTX(nvtxRangePop());
  cudaProfilerStop();
}

}  // namespace xbench::gpu
