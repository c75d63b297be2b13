// The interface that a vendor implements to get a demo, besides xbench_launch: vendor(),
// open_device(), and one subclass of Accelerator (or CpuDevice). main() and the rest of
// docs/own-programs.md are shared by all vendors.
//
// Any method reports a failure by throwing std::runtime_error, whose text the user sees.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace xbench {

// Work is queued in order on the device's one stream, unless a method says that it waits.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  // The last-level cache, as docs/method.md defines it.
  virtual size_t cache_bytes() const = 0;
  // True for a simulator or a host model, whose launches are checked but never timed.
  virtual bool emulated() const { return false; }
  // True if its fp8 is e4m3fnuz, as on AMD's gfx94x, rather than e4m3fn.
  virtual bool has_fnuz_fp8() const { return false; }
  // What goes in xbench_args::stream.
  virtual void* stream() const { return nullptr; }
  // The runtime's message for a positive status of xbench_launch.
  virtual std::string error_string(int status) const { return "error " + std::to_string(status); }

  virtual size_t free_bytes() const = 0;
  // Aligned to 64 bytes or more. When out of memory, returns null and leaves no error pending.
  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* memory) noexcept = 0;

  // `bytes` is never 0 in these five, and addresses and sizes may have any alignment.
  // upload, download and equal come after all queued work, and wait for their own.
  virtual void upload(void* to, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* from, size_t bytes) = 0;
  // The two ranges may overlap. The default downloads both, so override it if speed matters.
  virtual bool equal(const void* a, const void* b, size_t bytes);
  virtual void fill(void* to, unsigned char value, size_t bytes) = 0;
  // The tuned copy. `--op copy` times it, so it must be capturable in a graph. The ranges do not
  // overlap.
  virtual void launch_copy(void* to, const void* from, size_t bytes) = 0;

  // What `--op empty` times.
  virtual void launch_empty() = 0;
  // Reads every cache line of a 512-byte aligned buffer through the cache, and writes almost
  // nothing.
  virtual void evict(const void* buffer, size_t bytes) = 0;
  // Waits for the stream, and throws if anything on it faulted.
  virtual void synchronize() = 0;

  // Start the profiler and open a named range; close the range and stop the profiler.
  virtual void begin_profile(const std::string& /*range*/) {}
  virtual void end_profile() {}
};

class Graph {
 public:
  virtual ~Graph() = default;
  // Queues the captured launches on the device's stream.
  virtual void replay() = 0;
};

// Bytes of an operand that hold 0xFF until a producer copies `saved` back into them.
struct HiddenRange {
  char* data;
  const char* saved;
  size_t bytes;
};

// For a device on which a kernel may start before the previous one on its stream has ended, as with
// NVIDIA's programmatic dependent launch.
class DependentLaunch {
 public:
  static constexpr size_t kMaxRanges = 32;

  virtual ~DependentLaunch() = default;

  // In a capture: marks the end of one call of xbench_launch.
  virtual void end_call() = 0;
  // At the end of a capture: whether a call may start before the previous one has ended. With
  // `separate`, changes the graph so that none does. Edges inside a call stay.
  virtual bool captured_calls_overlap(bool separate) = 0;
  // Outside a capture: makes the next kernel wait for the earlier ones to end, in about 2 µs.
  virtual void separate() = 0;
  // wait_for_mark does the same in almost no time, while the device has not reached the mark.
  virtual void mark() = 0;
  virtual void wait_for_mark() = 0;
  // Queues a kernel that signals its dependents, spins for at least this long, and restores `late`.
  virtual void launch_producer(double duration_us, const std::vector<HiddenRange>& late) = 0;
  // Waits, and says whether the last producer found its ranges written already.
  virtual bool written_early() = 0;
};

// A device with a stream, timed by events. These methods are never called on an emulated device.
class Accelerator : public Device {
 public:
  virtual void record_start() = 0;
  virtual void record_stop() = 0;
  // Whether the device has passed the start event. Does not wait.
  virtual bool reached_start() = 0;
  // Waits for the stop event.
  virtual double elapsed_us() = 0;

  // Queues the gate: a kernel that spins for this long, so that the host can queue the batch before
  // the device needs it. Returns false if the vendor has no such kernel, and the method is then
  // `events`.
  virtual bool gate(double /*duration_us*/) { return false; }

  // Captures what `launches` queues, as a graph that is ready to replay. If the vendor has no
  // graphs or the capture fails, returns null and leaves no error pending, and the method is then
  // `gate`. `launches` does not throw.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& /*launches*/) {
    return nullptr;
  }

  // Null if kernels on the stream never overlap.
  virtual DependentLaunch* dependent_launch() { return nullptr; }
};

// A CPU: launches return when they are done, and are timed by the clock.
class CpuDevice : public Device {
 public:
  // How many threads there are to use, unless --threads says otherwise.
  virtual int default_threads() const = 0;
  // Sets the threads of launch_copy, evict and the like.
  virtual void use_threads(int threads) = 0;
  virtual void wait_for_threads_to_sleep() = 0;
};

// What --describe says with or without a device.
struct Vendor {
  std::string name;                                        // nvidia, amd, ascend or cpu
  std::vector<std::pair<std::string, std::string>> build;  // compiler, flags, architecture
  // Forward ops. With the feature `backward`, each norm here also has its backward.
  std::vector<std::string> ops = {"rmsnorm", "layernorm", "softmax", "softmax_dropout"};
};

Vendor vendor();

// If there is no such device, throws an error that gives the cause and how to fix it.
std::unique_ptr<Device> open_device(int index);

}  // namespace xbench
