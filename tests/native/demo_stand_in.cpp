// A fake device with a simulated clock, so that the timer and the checks of native/common can be
// tested exactly. $STAND_IN lists the device's features and the kernel's fault. Calls are logged to
// standard error.
#include <xbench.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "common/device.h"

namespace {

bool is(const char* trait) { return std::strstr(std::getenv("STAND_IN"), trait); }
void note(const std::string& call) { std::fprintf(stderr, "%s\n", call.c_str()); }

double now_us = 0;
std::vector<std::function<void()>>* capturing = nullptr;

void queue(std::function<void()> work) { capturing ? capturing->push_back(work) : work(); }

// Whether the last kernel has let a dependent one start, and what it has yet to write.
bool signalled = false, written = false;
std::vector<xbench::HiddenRange> hidden;

void finish_last_kernel() {
  for (const auto& [data, saved, bytes] : hidden) {
    written |= std::string(data, bytes) != std::string(bytes, '\xFF');
    std::memcpy(data, saved, bytes);
  }
  hidden.clear();
  signalled = false;
}

struct Replay : xbench::Graph {
  std::vector<std::function<void()>> launches;
  bool separated = false;
  void replay() override {
    note("replay");
    for (const auto& launch : launches) {
      if (separated) finish_last_kernel();
      launch();
    }
  }
};

struct Dependent : xbench::DependentLaunch {
  Replay* graph = nullptr;
  bool marked = false;

  void end_call() override {}
  bool captured_calls_overlap(bool separate) override {
    graph->separated = separate;
    return is("dependent");
  }
  void separate() override { note("separator"), finish_last_kernel(); }
  void mark() override { marked = !is("stuck"); }
  void wait_for_mark() override {
    if (marked) separate();
  }
  void launch_producer(double, const std::vector<xbench::HiddenRange>& late) override {
    signalled = true, written = false, hidden = late;
  }
  bool written_early() override { return finish_last_kernel(), written; }
};

template <class Kind>
struct Basics : Kind {
  std::string name() const override { return "stand-in"; }
  size_t cache_bytes() const override { return 1 << 20; }
  bool emulated() const override { return is("emulated"); }
  bool has_fnuz_fp8() const override { return is("fnuz"); }
  size_t free_bytes() const override { return 1 << 30; }
  void* allocate(size_t bytes) override { return note("allocate"), std::malloc(bytes); }
  void release(void* memory) noexcept override { std::free(memory); }
  void upload(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void fill(void* to, unsigned char value, size_t bytes) override { std::memset(to, value, bytes); }
  void launch_copy(void* to, const void* from, size_t bytes) override { upload(to, from, bytes); }
  void launch_empty() override {}
  void evict(const void*, size_t bytes) override {
    note("evict " + std::to_string(bytes));
    now_us += 1000;
  }
  void synchronize() override {}
  void begin_profile(const std::string& range) override { note("begin " + range); }
  void end_profile() override { note("end"); }
};

struct Host : Basics<xbench::CpuDevice> {
  int default_threads() const override { return 1; }
  void use_threads(int) override {}
  void wait_for_threads_to_sleep() override { note("quiet"); }
};

struct StandIn : Basics<xbench::Accelerator> {
  double start_us = 0, stop_us = 0, gate_us = 0;
  Dependent dependent;

  void record_start() override { note("start"), finish_last_kernel(), start_us = now_us; }
  void record_stop() override { note("stop"), stop_us = now_us; }
  bool reached_start() override { return is("stuck") || (is("slow_host") && gate_us < 800); }
  double elapsed_us() override { return stop_us - start_us; }
  bool gate(double duration_us) override {
    if (is("no_gate")) return false;
    note("gate " + std::to_string(static_cast<int>(duration_us)));
    now_us += gate_us = duration_us;
    return true;
  }
  std::unique_ptr<xbench::Graph> capture(const std::function<void()>& launches) override {
    if (is("no_graph")) return nullptr;
    auto graph = std::make_unique<Replay>();
    dependent.graph = graph.get();
    capturing = &graph->launches;
    launches();
    capturing = nullptr;
    return graph;
  }
  xbench::DependentLaunch* dependent_launch() override {
    return is("hopper") ? &dependent : nullptr;
  }
};

}  // namespace

// Takes 30 µs, or 20 if it overlaps the kernel before it, and copies x to y, in float32.
int xbench_launch(const xbench_args* given) {
  if (is("refuses")) return XBENCH_UNSUPPORTED;
  if (is("fails") || (is("uncapturable") && capturing)) return 700;
  static unsigned calls = 0;
  queue([args = *given, call = ++calls] {
    note(is("addresses") ? "at " + std::to_string(reinterpret_cast<uintptr_t>(args.x)) : "launch");
    std::puts("a runtime's chatter");
    std::fflush(stdout);
    now_us += is("dependent") && signalled ? 20 : 30;
    const int64_t count = args.rows * args.cols * args.inner;
    float *x = static_cast<float*>(const_cast<void*>(args.x)), *y = static_cast<float*>(args.y);
    const std::vector<float> early(x, x + (is("reads_early") ? count : 0));
    if (is("writes_early")) y[0] = 0;
    finish_last_kernel();
    signalled = true;
    if (!is("idle")) std::memcpy(y, early.empty() ? x : early.data(), count * sizeof(float));
    if (is("overruns")) y[count] = 0;
    if (is("underruns")) y[-1] = 0;
    if (is("writes_input")) x[count - 1] = 99;
    if (is("writes_gap")) x[args.cols] = 99;
    if (is("nondeterministic")) y[count / 2] = static_cast<float>(call);
    if (!args.keep) return;
    unsigned& counter = *static_cast<unsigned*>(args.workspace);
    std::srand(is("host_counter") ? call : is("no_counter") ? 1 : ++counter);
    for (int64_t i = 0; i < count; ++i) args.keep[i] = std::rand() % 10 != 0;
  });
  return XBENCH_OK;
}

const char* xbench_features() { return is("newer") ? "fp8  row_stride" : ""; }

xbench::Vendor xbench::vendor() { return {"test", {}, {"rmsnorm", "softmax", "softmax_dropout"}}; }

std::unique_ptr<xbench::Device> xbench::open_device(int) {
  if (is("absent")) throw std::runtime_error("no device: plug one in");
  if (is("processor")) return std::make_unique<Host>();
  return std::make_unique<StandIn>();
}
