#include "common/timer.h"

namespace xbench {
namespace {

class ClockTimer : public Timer {
 public:
  ClockTimer(CpuDevice& device, Rotation& rotation, Evictor& evictor)
      : device_(device), rotation_(rotation), evictor_(evictor) {
    // The untimed launch that wakes the threads also uses one copy.
    const size_t maximum = rotation.full() ? kMaxLaunches : rotation.copies() - 1;
    // The time of a single launch includes the cost of reading the clock, so a short batch refines
    // the estimate.
    double launch_us = measure_us();
    launches_ = launches_to_fill(kBatchUs / 4, launch_us, maximum);
    if (launches_ > 1) launch_us = measure_us();
    launches_ = launches_to_fill(kBatchUs, launch_us, maximum);
  }

  std::string method() const override { return "clock"; }
  size_t launches() const override { return launches_; }

  std::optional<double> sample_us() override {
    const double launch_us = measure_us();
    total_us_ += launch_us;
    ++samples_;
    return launch_us;
  }

  // On a CPU a sample already includes all of the caller's overhead.
  std::optional<double> wall_us() override {
    if (samples_ == 0) return std::nullopt;
    return total_us_ / static_cast<double>(samples_);
  }

  void run_batch() override {
    next_ = rotation_.start_of_batch(launches_);
    launch(launches_);
  }

 private:
  static constexpr double kBatchUs = 4000;
  static constexpr size_t kMaxLaunches = size_t{1} << 24;

  void launch(size_t count) {
    rotation_.launch(next_, count);
    next_ += count;
  }

  double measure_us() {
    if (!rotation_.full()) evictor_.evict();
    device_.wait_for_threads_to_sleep();
    launch(1);
    return clock_us([&] { launch(launches_); }) / static_cast<double>(launches_);
  }

  CpuDevice& device_;
  Rotation& rotation_;
  Evictor& evictor_;
  size_t launches_ = 1, next_ = 0, samples_ = 0;
  double total_us_ = 0;
};

}  // namespace

std::unique_ptr<Timer> make_clock_timer(CpuDevice& device, Rotation& rotation, Evictor& evictor) {
  return std::make_unique<ClockTimer>(device, rotation, evictor);
}

}  // namespace xbench
