#include <algorithm>
#include <stdexcept>

#include "common/timer.h"

namespace xbench {
namespace {

class AcceleratorTimer : public Timer {
 public:
  AcceleratorTimer(Accelerator& device, Rotation& rotation, Evictor& evictor)
      : device_(device),
        dependent_(device.dependent_launch()),
        rotation_(rotation),
        evictor_(evictor) {
    // The first launch loads the kernel's code.
    run_batch();
    // The time of a single launch includes the cost of the events, so a short batch refines the
    // estimate.
    size_batch(std::min(launches_to_fill(kBatchUs, measure_us(), kMaxLaunches), kPilotLaunches));
    size_batch(launches_to_fill(kBatchUs, measure_us(), kMaxLaunches));
    graph_ = capture(/*separate=*/false);
    if (graph_ && overlaps_) {
      overlapped_graph_ = std::move(graph_);
      graph_ = capture(/*separate=*/true);
    }
    if (!graph_ && dependent_) find_overlap();
    gate_us_ = kFirstGateUs;
    host_was_late_ = false;
    // The first replay uploads the graph.
    run_batch();
  }

  std::string method() const override { return graph_ ? "graph" : gated_ ? "gate" : "events"; }
  size_t launches() const override { return launches_; }
  std::optional<double> sample_us() override { return measure_us(); }

  std::optional<double> overlapped_sample_us() override {
    if (!overlaps_) return std::nullopt;
    return time_us([&] {
             if (graph_) {
               overlapped_graph_->replay();
             } else {
               launch_all([] {});
             }
           }) /
           static_cast<double>(launches_);
  }

  std::optional<double> wall_us() override {
    // Takes the minimum of a few loops, so that one delay on the host does not decide the result.
    for (int i = wall_us_ ? kWallLoops : 0; i < kWallLoops; ++i) {
      device_.synchronize();
      const double loop_us = clock_us([&] {
        launch_all([] {});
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
  // Calls overlap if separating them costs this much a launch, in all but a few pairs of batches.
  // However noisy an ordinary kernel is, that happens to it at most once in 750 cases.
  static constexpr double kOverlapUs = 0.25;
  static constexpr size_t kOverlapPairs = 20, kOverlapMisses = 3;

  enum class Separator { kNone, kMark, kAnyTime };

  bool covers_rotation() const { return rotation_.full() && launches_ >= rotation_.copies(); }

  void size_batch(size_t launches) {
    const size_t copies = rotation_.copies();
    launches_ = launches;
    if (covers_rotation()) launches_ = (launches + copies - 1) / copies * copies;
  }

  template <class Between>
  void launch_all(Between&& between) {
    for (size_t i = 0; i < launches_; ++i) {
      if (i > 0) between();
      rotation_.launch(rotation_.start_of_batch(launches_) + i, 1);
    }
  }

  std::unique_ptr<Graph> capture(bool separate) {
    bool failed = false;
    std::unique_ptr<Graph> graph = device_.capture([&] {
      try {
        launch_all([&] {
          if (dependent_) dependent_->end_call();
        });
        overlaps_ = dependent_ && dependent_->captured_calls_overlap(separate);
      } catch (const std::exception&) {
        // These launches worked outside a capture, so they can still be timed behind the gate.
        failed = true;
      }
    });
    if (failed) graph.reset();
    return graph;
  }

  // With no graph only the time shows it. A kernel that gains nothing needs no separator.
  void find_overlap() {
    overlaps_ = false;
    separator_ = host_was_late_ ? Separator::kAnyTime : Separator::kMark;
    if (host_was_late_ || launches_ == 1) return;
    std::vector<double> gains_us;
    size_t misses = 0;
    while (gains_us.size() < kOverlapPairs && misses <= kOverlapMisses) {
      const double together_us = time_us([&] { launch_all([] {}); });
      gains_us.push_back(measure_us() - together_us / static_cast<double>(launches_));
      misses += gains_us.back() < kOverlapUs;
    }
    overlaps_ = misses <= kOverlapMisses;
    if (2 * misses > gains_us.size()) separator_ = Separator::kNone;
  }

  void queue_batch() {
    if (graph_) {
      graph_->replay();
    } else {
      launch_all([&] {
        if (separator_ == Separator::kMark) dependent_->wait_for_mark();
        if (separator_ == Separator::kAnyTime) dependent_->separate();
      });
    }
  }

  double measure_us() {
    return time_us([&] { queue_batch(); }) / static_cast<double>(launches_);
  }

  double time_us(const std::function<void()>& queue) {
    for (double gate_us = gate_us_;; gate_us *= 2) {
      gated_ = device_.gate(gate_us);
      if (covers_rotation()) {
        queue_batch();
      } else {
        evictor_.evict();
      }
      if (separator_ == Separator::kMark) dependent_->mark();
      device_.record_start();
      queue();
      device_.record_stop();
      const bool late = gated_ && device_.reached_start();
      const double elapsed_us = device_.elapsed_us();
      if (late && gate_us < kMaxGateUs) continue;
      host_was_late_ |= late;
      // With a graph the host is late only by chance. Direct launches need the longer gate every
      // time.
      if (!graph_) gate_us_ = gate_us;
      return elapsed_us;
    }
  }

  Accelerator& device_;
  DependentLaunch* dependent_;
  Rotation& rotation_;
  Evictor& evictor_;
  std::unique_ptr<Graph> graph_, overlapped_graph_;
  size_t launches_ = 1;
  double gate_us_ = kFirstGateUs;
  bool gated_ = false, host_was_late_ = false, overlaps_ = false;
  Separator separator_ = Separator::kNone;
  std::optional<double> wall_us_;
};

}  // namespace

std::unique_ptr<Timer> make_accelerator_timer(Accelerator& device, Rotation& rotation,
                                              Evictor& evictor) {
  return std::make_unique<AcceleratorTimer>(device, rotation, evictor);
}

}  // namespace xbench
