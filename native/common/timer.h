// The timers of docs/method.md.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/rotation.h"

namespace xbench {

// Making one runs the pilot launches that size its batch.
class Timer {
 public:
  virtual ~Timer() = default;

  virtual std::string method() const = 0;
  virtual size_t launches() const = 0;
  // The time of one launch. Nothing on an emulated device.
  virtual std::optional<double> sample_us() = 0;
  // What a caller's loop sees per call. Costs nothing after the first time.
  virtual std::optional<double> wall_us() = 0;
  // Runs the batch that a sample times, on the first slots, and waits for it.
  virtual void run_batch() = 0;
  virtual std::vector<std::string> warnings() const { return {}; }
};

std::unique_ptr<Timer> make_timer(Device& device, Rotation& rotation, Evictor& evictor);
std::unique_ptr<Timer> make_accelerator_timer(Accelerator&, Rotation&, Evictor&);
std::unique_ptr<Timer> make_clock_timer(Processor&, Rotation&, Evictor&);

// ⌈span / one launch⌉, from 1 to `most`.
size_t launches_to_fill(double span_us, double launch_us, size_t most);

template <class Work>
double clock_us(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const auto stop = std::chrono::steady_clock::now();
  return std::chrono::duration<double, std::micro>(stop - start).count();
}

}  // namespace xbench
