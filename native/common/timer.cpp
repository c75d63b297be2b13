#include "common/timer.h"

#include <algorithm>
#include <cmath>

namespace xbench {
namespace {

// For an emulated device. Its times say nothing about the real device and its launches are slow, so
// a batch is one launch and is not timed.
class NoTimer : public Timer {
 public:
  NoTimer(Device& device, Rotation& rotation) : device_(device), rotation_(rotation) {}

  std::string method() const override { return "emulated"; }
  size_t launches() const override { return 1; }
  std::optional<double> sample_us() override { return std::nullopt; }
  std::optional<double> wall_us() override { return std::nullopt; }
  void run_batch() override {
    rotation_.launch(0, 1);
    device_.synchronize();
  }

 private:
  Device& device_;
  Rotation& rotation_;
};

}  // namespace

std::unique_ptr<Timer> make_timer(Device& device, Rotation& rotation, Evictor& evictor) {
  if (device.emulated()) return std::make_unique<NoTimer>(device, rotation);
  if (auto* processor = dynamic_cast<CpuDevice*>(&device)) {
    return make_clock_timer(*processor, rotation, evictor);
  }
  return make_accelerator_timer(dynamic_cast<Accelerator&>(device), rotation, evictor);
}

size_t launches_to_fill(double span_us, double launch_us, size_t maximum) {
  if (!(launch_us * static_cast<double>(maximum) > span_us)) return maximum;
  return std::clamp<size_t>(static_cast<size_t>(std::ceil(span_us / launch_us)), 1, maximum);
}

}  // namespace xbench
