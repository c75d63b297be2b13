// The demo's device, for CUDA and HIP alike: XB_API(Name) is cudaName or hipName.
#include <build_info.h>
#include <primitives.h>
#include <runtime.h>

#include <stdexcept>

#include "common/device.h"
#include "gpu/timing_kernels.h"

namespace xbench {
namespace {

using Error = XB_API(Error_t);
constexpr Error kSuccess = XB_API(Success);

void check(int status, const char* doing) {
  if (status == kSuccess) return;
  throw std::runtime_error(std::string(doing) + ": " + XB_API(GetErrorString)(Error(status)));
}

void clear_error() { static_cast<void>(XB_API(GetLastError)()); }

class GpuGraph : public Graph {
 public:
  GpuGraph(XB_API(GraphExec_t) graph, XB_API(Stream_t) stream) : graph_(graph), stream_(stream) {}
  ~GpuGraph() override { static_cast<void>(XB_API(GraphExecDestroy)(graph_)); }

  void replay() override { check(XB_API(GraphLaunch)(graph_, stream_), "replaying a graph"); }

 private:
  XB_API(GraphExec_t) graph_;
  XB_API(Stream_t) stream_;
};

class Gpu : public Accelerator {
 public:
  explicit Gpu(int index) {
    check(XB_API(SetDevice)(index), "opening the GPU");
    check(XB_API(GetDeviceProperties)(&properties_, index), "reading the GPU's properties");
    ticks_per_us_ = gpu::clock_ticks_per_us(index);
    check(XB_API(StreamCreateWithFlags)(&stream_, XB_API(StreamNonBlocking)), "making a stream");
    check(XB_API(EventCreate)(&start_), "making an event");
    check(XB_API(EventCreate)(&stop_), "making an event");
    check(XB_API(Malloc)(reinterpret_cast<void**>(&flag_), sizeof *flag_), "allocating a flag");
    dependent_ = gpu::make_dependent_launch(properties_, stream_);
  }

  ~Gpu() override {
    static_cast<void>(XB_API(Free)(flag_));
    static_cast<void>(XB_API(EventDestroy)(start_));
    static_cast<void>(XB_API(EventDestroy)(stop_));
    static_cast<void>(XB_API(StreamDestroy)(stream_));
  }

  std::string name() const override { return properties_.name; }
  size_t cache_bytes() const override { return gpu::last_level_cache_bytes(properties_); }
  bool has_fnuz_fp8() const override { return gpu::device_has_fnuz(); }
  void* stream() const override { return stream_; }
  std::string error_string(int status) const override {
    return XB_API(GetErrorString)(Error(status));
  }

  size_t free_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    check(XB_API(MemGetInfo)(&free, &total), "reading the free memory");
    return free;
  }

  void* allocate(size_t bytes) override {
    void* memory = nullptr;
    const Error status = XB_API(Malloc)(&memory, bytes);
    if (status == gpu::kOutOfMemory) {
      clear_error();
      return nullptr;
    }
    check(status, "allocating");
    return memory;
  }

  void release(void* memory) noexcept override { static_cast<void>(XB_API(Free)(memory)); }

  void upload(void* to, const void* host, size_t bytes) override {
    check(XB_API(MemcpyAsync)(to, host, bytes, XB_API(MemcpyHostToDevice), stream_), "uploading");
    synchronize();
  }

  void download(void* host, const void* from, size_t bytes) override {
    check(XB_API(MemcpyAsync)(host, from, bytes, XB_API(MemcpyDeviceToHost), stream_),
          "downloading");
    synchronize();
  }

  bool equal(const void* a, const void* b, size_t bytes) override {
    uint32_t differ = 0;
    fill(flag_, 0, sizeof differ);
    check(gpu::launch_compare(a, b, bytes, flag_, stream_), "comparing");
    download(&differ, flag_, sizeof differ);
    return !differ;
  }

  void fill(void* to, unsigned char value, size_t bytes) override {
    check(XB_API(MemsetAsync)(to, value, bytes, stream_), "filling");
  }

  void launch_copy(void* to, const void* from, size_t bytes) override {
    check(gpu::launch_copy(to, from, bytes, stream_), "copying");
  }

  void launch_empty() override { check(gpu::launch_empty(stream_), "launching"); }

  void evict(const void* buffer, size_t bytes) override {
    check(gpu::launch_evict(buffer, bytes, flag_, stream_), "evicting the cache");
  }

  void synchronize() override { check(XB_API(StreamSynchronize)(stream_), "running on the GPU"); }

  void begin_profile(const std::string& range) override { gpu::begin_profile(range.c_str()); }
  void end_profile() override { gpu::end_profile(); }

  void record_start() override { check(XB_API(EventRecord)(start_, stream_), "recording"); }
  void record_stop() override { check(XB_API(EventRecord)(stop_, stream_), "recording"); }

  bool reached_start() override {
    const Error status = XB_API(EventQuery)(start_);
    if (status == XB_API(ErrorNotReady)) {
      clear_error();
      return false;
    }
    check(status, "running on the GPU");
    return true;
  }

  double elapsed_us() override {
    float ms = 0;
    check(XB_API(EventSynchronize)(stop_), "running on the GPU");
    check(XB_API(EventElapsedTime)(&ms, start_, stop_), "reading the events");
    return 1e3 * ms;
  }

  bool gate(double duration_us) override {
    if (ticks_per_us_ == 0) return false;
    check(gpu::launch_spin(static_cast<uint64_t>(duration_us * ticks_per_us_), stream_),
          "launching the gate");
    return true;
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& launches) override {
    XB_API(Graph_t) recorded = nullptr;
    XB_API(GraphExec_t) ready = nullptr;
    Error status = XB_API(StreamBeginCapture)(stream_, XB_API(StreamCaptureModeThreadLocal));
    if (status == kSuccess) {
      launches();
      status = XB_API(StreamEndCapture)(stream_, &recorded);
    }
    if (status == kSuccess) status = gpu::instantiate(&ready, recorded);
    if (recorded) static_cast<void>(XB_API(GraphDestroy)(recorded));
    if (status == kSuccess) return std::make_unique<GpuGraph>(ready, stream_);
    clear_error();
    return nullptr;
  }

  DependentLaunch* dependent_launch() override { return dependent_.get(); }

 private:
  gpu::Properties properties_{};
  double ticks_per_us_ = 0;
  XB_API(Stream_t) stream_ = nullptr;
  XB_API(Event_t) start_ = nullptr;
  XB_API(Event_t) stop_ = nullptr;
  uint32_t* flag_ = nullptr;
  std::unique_ptr<DependentLaunch> dependent_;
};

}  // namespace

Vendor vendor() {
  return {gpu::kVendor,
          {{"compiler", XBENCH_GPU_COMPILER},
           {"flags", XBENCH_GPU_FLAGS},
           {"architecture", XBENCH_GPU_ARCHITECTURES},
           {"runtime", gpu::kRuntime}}};
}

std::unique_ptr<Device> open_device(int index) {
  int count = 0;
  const Error status = XB_API(GetDeviceCount)(&count);
  if (status != kSuccess || count == 0) {
    const std::string cause = status == kSuccess ? "none found" : XB_API(GetErrorString)(status);
    throw std::runtime_error(std::string("No ") + gpu::kGpuName + " (" + cause +
                             "): check the driver with " + gpu::kDriverTool + ".");
  }
  if (index < 0 || index >= count) {
    throw std::runtime_error("There is no GPU " + std::to_string(index) + ": use 0 to " +
                             std::to_string(count - 1) + ".");
  }
  return std::make_unique<Gpu>(index);
}

}  // namespace xbench
