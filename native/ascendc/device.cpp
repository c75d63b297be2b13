// An Ascend NPU, or CANN's simulator of one, through the ACL runtime.
#include "common/device.h"

#include <cstdint>
#include <stdexcept>

#include "acl/acl.h"
#include "ascendc/timing_kernels.h"
#include "mstx/ms_tools_ext.h"

namespace xbench {
namespace {

constexpr bool kSimulated = XBENCH_ASCEND_SIMULATED;

std::string describe(aclError status) {
  const char* detail = aclGetRecentErrMsg();
  return "ACL error " + std::to_string(status) + (detail ? ": " + std::string(detail) : "");
}

// ACL keeps each thread's last error, which would otherwise be blamed on the next launch.
void clear_error() {
  aclrtGetLastError(ACL_RT_THREAD_LEVEL);
  aclGetRecentErrMsg();
}

void check(aclError status, const char* doing) {
  if (status == ACL_SUCCESS) return;
  const std::string cause = describe(status);
  clear_error();
  throw std::runtime_error(std::string(doing) + " failed: " + cause);
}

// ACL starts once in a process, however many devices it opens.
void start_runtime() {
  static const aclError status = aclInit(nullptr);
  if (status == ACL_SUCCESS) return;
  throw std::runtime_error("ACL did not start (" + describe(status) +
                           "): check the driver with npu-smi info");
}

// Keeps a device current for as long as its stream and events live.
class Context {
 public:
  explicit Context(int index) : index_(index) { check(aclrtSetDevice(index), "opening the NPU"); }
  Context(const Context&) = delete;
  ~Context() { aclrtResetDevice(index_); }

  int64_t attribute(aclrtDevAttr which) const {
    int64_t value = 0;
    check(aclrtGetDeviceInfo(index_, which, &value), "reading the NPU's properties");
    return value;
  }

 private:
  int index_;
};

// Streams, events and graphs are all void*.
using Handle = std::unique_ptr<void, aclError (*)(void*)>;

Handle make_stream() {
  aclrtStream stream = nullptr;
  check(aclrtCreateStream(&stream), "making a stream");
  return {stream, aclrtDestroyStream};
}

Handle make_event() {
  aclrtEvent event = nullptr;
  if (!kSimulated)
    check(aclrtCreateEventExWithFlag(&event, ACL_EVENT_TIME_LINE), "making an event");
  return {event, aclrtDestroyEvent};
}

class AclGraph : public Graph {
 public:
  AclGraph(Handle graph, aclrtStream stream) : graph_(std::move(graph)), stream_(stream) {}
  ~AclGraph() override { aclrtSynchronizeStream(stream_); }
  void replay() override {
    check(aclmdlRIExecuteAsync(graph_.get(), stream_), "replaying a graph");
  }

 private:
  Handle graph_;
  aclrtStream stream_;
};

class Npu : public Accelerator {
 public:
  explicit Npu(int index) : context_(index) {}
  ~Npu() override { aclrtSynchronizeStream(stream()); }

  std::string name() const override {
    const char* chip = aclrtGetSocName();
    return std::string(chip ? chip : "Ascend NPU") + (kSimulated ? " (simulated)" : "");
  }
  size_t cache_bytes() const override { return context_.attribute(ACL_DEV_ATTR_L2_CACHE_SIZE); }
  bool emulated() const override { return kSimulated; }
  void* stream() const override { return stream_.get(); }
  std::string error_string(int status) const override { return describe(status); }

  size_t free_bytes() const override {
    // A simulator uses the host's memory, so only a failed allocate() shows that it is full.
    if (kSimulated) return SIZE_MAX;
    size_t free = 0, total = 0;
    check(aclrtGetMemInfo(ACL_HBM_MEM, &free, &total), "reading the free memory");
    return free;
  }

  void* allocate(size_t bytes) override {
    void* memory = nullptr;
    const aclError status = aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    if (status != ACL_ERROR_RT_MEMORY_ALLOCATION) {
      check(status, "allocating");
      return memory;
    }
    clear_error();
    return nullptr;
  }

  void release(void* memory) noexcept override {
    // aclrtFree does not wait for the kernels that use the memory.
    aclrtSynchronizeStream(stream());
    aclrtFree(memory);
    clear_error();
  }

  // aclrtMemcpy does not wait for the stream either.
  void upload(void* to, const void* host, size_t bytes) override {
    synchronize();
    check(aclrtMemcpy(to, bytes, host, bytes, ACL_MEMCPY_HOST_TO_DEVICE), "uploading");
  }
  void download(void* host, const void* from, size_t bytes) override {
    synchronize();
    check(aclrtMemcpy(host, bytes, from, bytes, ACL_MEMCPY_DEVICE_TO_HOST), "downloading");
  }
  void fill(void* to, unsigned char value, size_t bytes) override {
    check(aclrtMemsetAsync(to, bytes, value, bytes, stream()), "filling memory");
  }

  void launch_copy(void* to, const void* from, size_t bytes) override {
    check(ascend::queue_copy(to, from, bytes, cores_, stream()), "launching a copy");
  }
  void launch_empty() override { check(ascend::queue_empty(stream()), "an empty launch"); }
  void evict(const void* buffer, size_t bytes) override {
    check(ascend::queue_read(buffer, bytes, cores_, stream()), "evicting the cache");
  }
  void synchronize() override { check(aclrtSynchronizeStream(stream()), "a kernel"); }

  // msprof records the whole process, and the range marks the launch of interest.
  void begin_profile(const std::string& range) override {
    range_ = mstxRangeStartA(range.c_str(), stream());
  }
  void end_profile() override { mstxRangeEnd(range_); }

  void record_start() override { record(start_); }
  void record_stop() override { record(stop_); }

  bool reached_start() override {
    aclrtEventRecordedStatus status = ACL_EVENT_RECORDED_STATUS_NOT_READY;
    check(aclrtQueryEventStatus(start_.get(), &status), "querying an event");
    return status == ACL_EVENT_RECORDED_STATUS_COMPLETE;
  }

  double elapsed_us() override {
    synchronize();
    float elapsed_ms = 0;
    check(aclrtEventElapsedTime(&elapsed_ms, start_.get(), stop_.get()), "reading the events");
    return elapsed_ms * 1e3;
  }

  bool gate(double duration_us) override {
    check(ascend::queue_spin(duration_us, stream()), "launching the gate");
    return true;
  }

  std::unique_ptr<Graph> capture(const std::function<void()>& launches) override {
    if (aclmdlRICaptureBegin(stream(), ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL) == ACL_SUCCESS) {
      launches();
      aclmdlRI graph = nullptr;
      if (aclmdlRICaptureEnd(stream(), &graph) == ACL_SUCCESS && graph) {
        return std::make_unique<AclGraph>(Handle(graph, aclmdlRIDestroy), stream());
      }
    }
    clear_error();
    return nullptr;
  }

 private:
  void record(const Handle& event) {
    check(aclrtRecordEvent(event.get(), stream()), "recording an event");
  }

  Context context_;
  int64_t cores_ = context_.attribute(ACL_DEV_ATTR_VECTOR_CORE_NUM);
  Handle stream_ = make_stream(), start_ = make_event(), stop_ = make_event();
  mstxRangeId range_ = 0;
};

}  // namespace

Vendor vendor() {
  return {"ascend",
          {{"compiler", XBENCH_ASCEND_COMPILER},
           {"architecture", XBENCH_ASCEND_CHIP},
           {"run_mode", kSimulated ? "sim" : "npu"}},
          {"rmsnorm", "layernorm", "softmax"}};
}

std::unique_ptr<Device> open_device(int index) {
  start_runtime();
  uint32_t count = 0;
  if (aclrtGetDeviceCount(&count) != ACL_SUCCESS || count == 0) {
    clear_error();
    throw std::runtime_error("no Ascend NPU: check the driver with npu-smi info");
  }
  if (index < 0 || static_cast<uint32_t>(index) >= count) {
    throw std::runtime_error("there is no NPU " + std::to_string(index) + ", as ACL sees " +
                             std::to_string(count) + ": change --device");
  }
  auto npu = std::make_unique<Npu>(index);
  // The tile sizes and the gate's clock rate are valid for one architecture only.
  const std::string name = npu->name();
  if (name.rfind("Ascend910B", 0) != 0 && name.rfind("Ascend910_93", 0) != 0) {
    throw std::runtime_error("the kernels are for Ascend910B and Ascend910_93 chips, not " + name);
  }
  return npu;
}

}  // namespace xbench
