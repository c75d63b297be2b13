// The ACL calls that the demo makes, defined against Huawei's own declarations of them.
//
// Nothing on the stream runs until the host waits for it. So a transfer that does not wait first
// reads stale data, as it could on the device.
#include "acl/acl.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <stdexcept>
#include <utility>

#include "core.h"
#include "mstx/ms_tools_ext.h"

namespace {

using Work = std::vector<std::function<void()>>;

struct Event {
  bool has_time, passed;
  int64_t cycle;
};

constexpr size_t kMemoryBytes = size_t{1} << 30;

bool started = false, opened = false;
Work queued;
Work* capturing = nullptr;
std::map<const char*, size_t, std::greater<>> allocations;
int64_t cycle = 0;
aclError last_error = ACL_SUCCESS;
std::string message;

aclError fail(aclError status, std::string text) {
  message = std::move(text);
  return last_error = status;
}

aclError misuse(const char* text) { return fail(ACL_ERROR_INVALID_PARAM, text); }

bool on_device(const void* start, size_t bytes) {
  const char* first = static_cast<const char*>(start);
  const auto found = allocations.lower_bound(first);
  return found != allocations.end() && first + bytes <= found->first + found->second;
}

aclError queue(aclrtStream stream, std::function<void()> work) {
  if (stream != &queued) return misuse("host model: work is queued outside the demo's stream");
  (capturing ? *capturing : queued).push_back(std::move(work));
  return ACL_SUCCESS;
}

}  // namespace

void model::require_device_memory(const void* start, int64_t bytes) {
  require(on_device(start, bytes), "an access is outside the allocations in global memory");
}

void model::launch(int64_t cores, void* stream, std::function<void()> kernel) {
  if (cores < 1 || cores > kVectorCores) {
    misuse("host model: a launch takes 1 to 40 vector cores");
  } else {
    queue(stream, [cores, kernel = std::move(kernel)] { run_on_cores(cores, kernel); });
  }
}

// The counter advances by one on each read, so it says nothing about how long any work takes.
int64_t model::read_cycle_counter() { return ++cycle; }

mstxRangeId mstxRangeStartA(const char* text, void*) {
  std::fprintf(stderr, "mstx range 1 starts: %s\n", text);
  return 1;
}

void mstxRangeEnd(mstxRangeId id) { std::fprintf(stderr, "mstx range %d ends\n", int(id)); }

aclError aclInit(const char*) {
  return std::exchange(started, true) ? fail(ACL_ERROR_REPEAT_INITIALIZE, "") : ACL_SUCCESS;
}

const char* aclGetRecentErrMsg() {
  static std::string taken;
  taken = std::exchange(message, "");
  return taken.empty() ? nullptr : taken.c_str();
}

aclError aclrtGetLastError(aclrtLastErrLevel) { return std::exchange(last_error, ACL_SUCCESS); }

const char* aclrtGetSocName() { return "Ascend910B4 host model"; }

aclError aclrtGetDeviceCount(uint32_t* count) {
  *count = 1;
  return started ? ACL_SUCCESS : misuse("ACL is not started");
}

aclError aclrtSetDevice(int32_t device) {
  opened = started && device == 0;
  return opened ? ACL_SUCCESS : misuse("no such device");
}

aclError aclrtResetDevice(int32_t) {
  opened = false;
  return ACL_SUCCESS;
}

aclError aclrtGetDevice(int32_t* device) {
  *device = 0;
  return opened ? ACL_SUCCESS : misuse("no device is set");
}

aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr attribute, int64_t* value) {
  if (attribute == ACL_DEV_ATTR_VECTOR_CORE_NUM) {
    *value = model::kVectorCores;
  } else if (attribute == ACL_DEV_ATTR_L2_CACHE_SIZE) {
    *value = 96 << 20;
  } else {
    return misuse("that attribute is not modelled");
  }
  return ACL_SUCCESS;
}

aclError aclrtGetMemInfo(aclrtMemAttr, size_t* free, size_t* total) {
  *free = *total = kMemoryBytes;
  for (const auto& allocation : allocations) *free -= allocation.second;
  return ACL_SUCCESS;
}

aclError aclrtMalloc(void** memory, size_t bytes, aclrtMemMallocPolicy) {
  if (!opened || bytes == 0) return misuse("no device is set, or no bytes are asked for");
  size_t free = 0, total = 0;
  aclrtGetMemInfo(ACL_HBM_MEM, &free, &total);
  if (bytes > free || posix_memalign(memory, 64, bytes) != 0) {
    return fail(ACL_ERROR_RT_MEMORY_ALLOCATION, "out of memory");
  }
  std::memset(*memory, 0xFF, bytes);
  allocations[static_cast<char*>(*memory)] = bytes;
  return ACL_SUCCESS;
}

aclError aclrtFree(void* memory) {
  if (!allocations.erase(static_cast<char*>(memory))) return misuse("that is not an allocation");
  std::free(memory);
  return ACL_SUCCESS;
}

aclError aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, aclrtMemcpyKind kind) {
  const bool up = on_device(to, bytes), down = on_device(from, bytes);
  if (bytes > room || up == down ||
      kind != (up ? ACL_MEMCPY_HOST_TO_DEVICE : ACL_MEMCPY_DEVICE_TO_HOST)) {
    return misuse("host model: a transfer's kind or size does not fit its addresses");
  }
  std::memcpy(to, from, bytes);
  return ACL_SUCCESS;
}

aclError aclrtMemsetAsync(void* to, size_t room, int32_t value, size_t bytes, aclrtStream stream) {
  if (bytes > room || !on_device(to, bytes)) return misuse("host model: a fill is out of bounds");
  return queue(stream, [=] { std::memset(to, value, bytes); });
}

aclError aclrtCreateStream(aclrtStream* stream) {
  *stream = &queued;
  return opened ? ACL_SUCCESS : misuse("no device is set");
}

aclError aclrtDestroyStream(aclrtStream) {
  return queued.empty() ? ACL_SUCCESS : misuse("the stream is busy");
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
  if (stream != &queued || capturing) return misuse("that stream cannot be waited for");
  try {
    for (const auto& work : std::exchange(queued, {})) work();
  } catch (const std::runtime_error& broken) {
    return fail(ACL_ERROR_RT_VECTOR_CORE_EXCEPTION, broken.what());
  }
  return ACL_SUCCESS;
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flags) {
  *event = new Event{(flags & ACL_EVENT_TIME_LINE) != 0, false, 0};
  return ACL_SUCCESS;
}

aclError aclrtDestroyEvent(aclrtEvent event) {
  delete static_cast<Event*>(event);
  return ACL_SUCCESS;
}

aclError aclrtRecordEvent(aclrtEvent handle, aclrtStream stream) {
  Event* event = static_cast<Event*>(handle);
  event->passed = false;
  return queue(stream, [event] { *event = {event->has_time, true, cycle}; });
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  *status = static_cast<Event*>(event)->passed ? ACL_EVENT_RECORDED_STATUS_COMPLETE
                                               : ACL_EVENT_RECORDED_STATUS_NOT_READY;
  return ACL_SUCCESS;
}

aclError aclrtEventElapsedTime(float* ms, aclrtEvent first, aclrtEvent second) {
  const Event &start = *static_cast<Event*>(first), &stop = *static_cast<Event*>(second);
  if (!(start.has_time && stop.has_time && start.passed && stop.passed)) {
    return misuse("host model: an event has no timestamp, or has not completed");
  }
  *ms = static_cast<float>(stop.cycle - start.cycle) / 50e3f;
  return ACL_SUCCESS;
}

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode) {
  if (stream != &queued || capturing) return misuse("that stream cannot be captured");
  capturing = new Work;
  return ACL_SUCCESS;
}

aclError aclmdlRICaptureEnd(aclrtStream, aclmdlRI* graph) {
  *graph = std::exchange(capturing, nullptr);
  return *graph ? ACL_SUCCESS : misuse("there is no capture");
}

aclError aclmdlRIExecuteAsync(aclmdlRI graph, aclrtStream stream) {
  return queue(stream, [graph] {
    for (const auto& work : *static_cast<Work*>(graph)) work();
  });
}

aclError aclmdlRIDestroy(aclmdlRI graph) {
  delete static_cast<Work*>(graph);
  return ACL_SUCCESS;
}
