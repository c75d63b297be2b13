#include <algorithm>
#include <stdexcept>

#include "common/timer.h"

namespace xbench {
namespace {

class AcceleratorTimer : public Timer {
 public:
  AcceleratorTimer(Accelerator& device, Rotation& rotation, Evictor& evictor)
      : device_(device), rotation_(rotation), evictor_(evictor) {
    // The first launch loads the kernel's code.
    run_batch();
    // The time of a single launch includes the cost of the events, so a short batch refines the
    // estimate.
    size_batch(std::min(launches_to_fill(kBatchUs, measure_us(), kMaxLaunches), kPilotLaunches));
    size_batch(launches_to_fill(kBatchUs, measure_us(), kMaxLaunches));
    capture();
    gate_us_ = kFirstGateUs;
    host_was_late_ = false;
    // The first replay uploads the graph.
    run_batch();
  }

  std::string method() const override { return graph_ ? "graph" : gated_ ? "gate" : "events"; }
  size_t launches() const override { return launches_; }
  std::optional<double> sample_us() override { return measure_us(); }

  std::optional<double> wall_us() override {
    // Takes the minimum of a few loops, so that one delay on the host does not decide the result.
    for (int i = wall_us_ ? kWallLoops : 0; i < kWallLoops; ++i) {
      device_.synchronize();
      const double loop_us = clock_us([&] {
        rotation_.launch(0, launches_);
        device_.synchronize();
      });
      const double call_us = loop_us / static_cast<double>(launches_);
      wall_us_ = std::min(wall_us_.value_or(call_us), call_us);
    }
    return wall_us_;
  }

  void run_batch() override {
    queue_batch();
    device_.synchronize();
  }

  std::vector<std::string> warnings() const override {
    if (!host_was_late_) return {};
    return {"The host could not queue a batch ahead of the device, so times include its delay."};
  }

 private:
  static constexpr double kBatchUs = 1000, kFirstGateUs = 200, kMaxGateUs = 200000;
  static constexpr size_t kMaxLaunches = 128, kPilotLaunches = 8;
  static constexpr int kWallLoops = 3;

  bool covers_rotation() const { return rotation_.full() && launches_ >= rotation_.copies(); }

  void size_batch(size_t launches) {
    const size_t copies = rotation_.copies();
    launches_ = launches;
    if (covers_rotation()) launches_ = (launches + copies - 1) / copies * copies;
  }

  void capture() {
    bool failed = false;
    graph_ = device_.capture([&] {
      try {
        rotation_.launch(0, launches_);
      } catch (const std::exception&) {
        // These launches worked outside a capture, so they can still be timed behind the gate.
        failed = true;
      }
    });
    if (failed) graph_.reset();
  }

  void queue_batch() {
    if (graph_) {
      graph_->replay();
    } else {
      rotation_.launch(0, launches_);
    }
  }

  double measure_us() {
    for (double gate_us = gate_us_;; gate_us *= 2) {
      gated_ = device_.gate(gate_us);
      if (covers_rotation()) {
        queue_batch();
      } else {
        evictor_.evict();
      }
      device_.record_start();
      queue_batch();
      device_.record_stop();
      const bool late = gated_ && device_.reached_start();
      const double elapsed_us = device_.elapsed_us();
      if (late && gate_us < kMaxGateUs) continue;
      host_was_late_ |= late;
      // With a graph the host is late only by chance. Direct launches need the longer gate every
      // time.
      if (!graph_) gate_us_ = gate_us;
      return elapsed_us / static_cast<double>(launches_);
    }
  }

  Accelerator& device_;
  Rotation& rotation_;
  Evictor& evictor_;
  std::unique_ptr<Graph> graph_;
  size_t launches_ = 1;
  double gate_us_ = kFirstGateUs;
  bool gated_ = false, host_was_late_ = false;
  std::optional<double> wall_us_;
};

}  // namespace

std::unique_ptr<Timer> make_accelerator_timer(Accelerator& device, Rotation& rotation,
                                              Evictor& evictor) {
  return std::make_unique<AcceleratorTimer>(device, rotation, evictor);
}

}  // namespace xbench
