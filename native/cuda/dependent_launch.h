// common/device.h's DependentLaunch for CUDA. xbench/measure/devices/dependent_launch.py does the
// same in process.
#pragma once

#include <cuda_runtime.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <stdexcept>

#include "common/device.h"

namespace xbench::gpu {

struct LateRanges {
  HiddenRange ranges[DependentLaunch::kMaxRanges];
  size_t count;
};

static __global__ void produce(long long cycles, LateRanges late, int* written) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
  for (size_t i = 0; i < late.count; ++i) {
    const HiddenRange range = late.ranges[i];
    volatile char* data = range.data;
    const size_t step = gridDim.x * blockDim.x;
    for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < range.bytes; at += step) {
      if (static_cast<unsigned char>(data[at]) != 0xFF) *written = 1;
      data[at] = range.saved[at];
    }
  }
}

class CudaDependentLaunch : public DependentLaunch {
 public:
  explicit CudaDependentLaunch(cudaStream_t stream) : stream_(stream) {
    check(cudaEventCreate(&timed_event_));
    check(cudaEventCreateWithFlags(&mark_, cudaEventDisableTiming));
    check(cudaMalloc(&written_, sizeof *written_));
  }

  ~CudaDependentLaunch() override {
    cudaFree(written_);
    cudaEventDestroy(mark_);
    cudaEventDestroy(timed_event_);
  }

  void end_call() override {
    if (!has_edge_data_) return;
    int status = 0;
    uint64_t capture = 0;
    const cudaGraphNode_t* nodes = nullptr;
    const EdgeData* data = nullptr;
    size_t count = 0;
    call("cuStreamGetCaptureInfo_v3", stream_, &status, &capture, &graph_, &nodes, &data, &count);
    if (capture != capture_) last_nodes_.clear();
    capture_ = capture;
    for (size_t i = 0; i < count; ++i) last_nodes_.emplace(nodes[i], calls_);
    ++calls_;
  }

  bool captured_calls_overlap(bool separate) override {
    std::map<cudaGraphNode_t, size_t> last;
    last.swap(last_nodes_);
    size_t count = 0;
    if (!last.empty()) call("cuGraphGetEdges_v2", graph_, kNull, kNull, kNull, &count);
    if (count == 0) return false;
    std::vector<cudaGraphNode_t> from(count), to(count);
    std::vector<EdgeData> data(count);
    call("cuGraphGetEdges_v2", graph_, from.data(), to.data(), data.data(), &count);
    bool overlap = false;
    for (size_t i = 0; i < count; ++i) {
      if (!data[i] || !last.count(from[i])) continue;
      if (last.count(to[i]) && last[to[i]] == last[from[i]]) continue;
      overlap = true;
      if (!separate) break;
      call("cuGraphRemoveDependencies_v2", graph_, &from[i], &to[i], &data[i], size_t{1});
      call("cuGraphAddDependencies_v2", graph_, &from[i], &to[i], kNull, size_t{1});
    }
    return overlap;
  }

  // An event without timing does not stop the overlap.
  void separate() override { check(cudaEventRecord(timed_event_, stream_)); }
  void mark() override { check(cudaEventRecord(mark_, stream_)); }
  void wait_for_mark() override { check(cudaStreamWaitEvent(stream_, mark_)); }

  void launch_producer(double duration_us, const std::vector<HiddenRange>& late) override {
    LateRanges ranges{{}, std::min(late.size(), kMaxRanges)};
    std::copy_n(late.begin(), ranges.count, ranges.ranges);
    check(cudaMemsetAsync(written_, 0, sizeof *written_, stream_));
    const auto cycles = static_cast<long long>(duration_us * kCyclesPerUs);
    produce<<<kBlocks, kThreads, 0, stream_>>>(cycles, ranges, written_);
    check(cudaGetLastError());
  }

  bool written_early() override {
    int written = 0;
    check(cudaMemcpyAsync(&written, written_, sizeof written, cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
    return written;
  }

 private:
  // A CUgraphEdgeData, which is all zero for an ordinary edge.
  using EdgeData = uint64_t;
  static constexpr void* kNull = nullptr;
  // No GPU's clock is faster.
  static constexpr double kCyclesPerUs = 3000;
  // Most of the GPU stays free, so that a dependent kernel has room to start.
  static constexpr int kBlocks = 32, kThreads = 1024;

  static void check(cudaError_t status) {
    if (status)
      throw std::runtime_error(std::string("running on the GPU: ") + cudaGetErrorString(status));
  }

  // Edges are edited through the driver, as the runtime's calls differ in each toolkit.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver_, name));
    if (const int status = function(arguments...)) {
      throw std::runtime_error(std::string(name) + " gave error " + std::to_string(status));
    }
  }

  void* driver_ = dlopen("libcuda.so.1", RTLD_LAZY);
  // Before CUDA 12.3, all edges are ordinary.
  bool has_edge_data_ = driver_ && dlsym(driver_, "cuGraphGetEdges_v2");
  cudaStream_t stream_;
  cudaEvent_t timed_event_ = nullptr, mark_ = nullptr;
  int* written_ = nullptr;
  cudaGraph_t graph_ = nullptr;
  uint64_t capture_ = 0;
  // The nodes that a call ends with, and the first call that ended with each.
  std::map<cudaGraphNode_t, size_t> last_nodes_;
  size_t calls_ = 0;
};

inline std::unique_ptr<DependentLaunch> make_dependent_launch(const cudaDeviceProp& properties,
                                                              cudaStream_t stream) {
  if (properties.major < 9) return nullptr;
  return std::make_unique<CudaDependentLaunch>(stream);
}

}  // namespace xbench::gpu
