// The timers of docs/method.md.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/rotation.h"

namespace xbench {

// The constructor runs a few pilot launches to choose the size of the batch.
class Timer {
 public:
  virtual ~Timer() = default;

  virtual std::string method() const = 0;
  virtual size_t launches() const = 0;
  // The time of one launch. Nothing on an emulated device.
  virtual std::optional<double> sample_us() = 0;
  // The same when each launch may overlap the one before. Nothing for a kernel that never does.
  virtual std::optional<double> overlapped_sample_us() { return std::nullopt; }
  // The time per call in a caller's loop, including the launch overhead. Only the first call can
  // launch anything.
  virtual std::optional<double> wall_us() = 0;
  // Runs the batch that a sample times, on the first slots, and waits for it.
  virtual void run_batch() = 0;
  virtual std::vector<std::string> warnings() const { return {}; }
};

std::unique_ptr<Timer> make_timer(Device& device, Rotation& rotation, Evictor& evictor);
std::unique_ptr<Timer> make_accelerator_timer(Accelerator&, Rotation&, Evictor&);
std::unique_ptr<Timer> make_clock_timer(CpuDevice&, Rotation&, Evictor&);

// ⌈span / one launch⌉, from 1 to `maximum`.
size_t launches_to_fill(double span_us, double launch_us, size_t maximum);

template <class Work>
double clock_us(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const auto stop = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::micro>(stop - start).count();
}

}  // namespace xbench
