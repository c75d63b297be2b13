// What the demo needs to know about an AMD GPU: its cache size, its clock and its profiler's
// markers.
#pragma once

#include <dlfcn.h>
#include <hip/hip_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace xbench::gpu {

constexpr const char* kVendor = "amd";
constexpr const char* kGpuName = "AMD GPU";
constexpr const char* kDriverTool = "rocminfo";

// The runtime's L2 size leaves out the Infinity Cache, and an MI300X has reported only one
// chiplet's L2. Each size here is L2 plus Infinity Cache of the largest GPU in its family. The
// Python package has the same table, and a test compares the two.
constexpr std::pair<std::string_view, size_t> kCacheMib[] = {
    {"gfx90a", 8},       {"gfx94", 32 + 256}, {"gfx95", 32 + 256},
    {"gfx103", 4 + 128}, {"gfx11", 6 + 96},   {"gfx12", 8 + 64}};

inline size_t last_level_cache_bytes(const hipDeviceProp_t& properties) {
  const size_t l2_bytes = properties.l2CacheSize;
  for (const auto& [family, mib] : kCacheMib) {
    if (std::string_view(properties.gcnArchName).substr(0, family.size()) == family) {
      return std::max(l2_bytes, mib << 20);
    }
  }
  return l2_bytes;
}

// 0 if the runtime does not know.
inline double clock_ticks_per_us(int device) {
  int khz = 0;
  if (hipDeviceGetAttribute(&khz, hipDeviceAttributeWallClockRate, device) == hipSuccess) {
    return khz / 1e3;
  }
  static_cast<void>(hipGetLastError());
  return 0;
}

// ROCTX is a separate package, so it is loaded only when a range is needed. The first library is
// rocprofv3's, and the second is rocprof's.
template <class Function>
Function* roctx(const char* name) {
  for (const char* file : {"librocprofiler-sdk-roctx.so", "libroctx64.so", "libroctx64.so.4"}) {
    if (void* library = dlopen(file, RTLD_NOW)) {
      return reinterpret_cast<Function*>(dlsym(library, name));
    }
  }
  return nullptr;
}

inline void begin_profile(const char* range) {
  auto* push = roctx<int(const char*)>("roctxRangePushA");
  if (!push) {
    throw std::runtime_error(
        "--profile needs ROCTX: install ROCm's rocprofiler-sdk-roctx or roctracer package.");
  }
  // Thread 0 stands for the whole process.
  if (auto* resume = roctx<int(uint64_t)>("roctxProfilerResume")) resume(0);
  push(range);
}

inline void end_profile() {
  if (auto* pop = roctx<int()>("roctxRangePop")) pop();
  if (auto* pause = roctx<int(uint64_t)>("roctxProfilerPause")) pause(0);
}

}  // namespace xbench::gpu
