// Exercises the device calls that the timer makes only on a real NPU. The model's clock advances by
// one on each read, so no number here is a real time.
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "common/device.h"

int main() {
  const auto opened = xbench::open_device(0);
  auto& device = dynamic_cast<xbench::Accelerator&>(*opened);
  std::printf("emulated %d\ncache_mib %zu\n", device.emulated(), device.cache_bytes() >> 20);

  device.gate(100);
  device.record_start();
  device.gate(250);
  device.record_stop();
  std::printf("reached_early %d\n", device.reached_start());
  std::printf("gate_us %.0f\n", device.elapsed_us());
  std::printf("reached_late %d\n", device.reached_start());

  std::printf("too_large %d\n", device.allocate(device.free_bytes() + 1) == nullptr);
  const size_t bytes = 3 << 20;
  auto* from = static_cast<char*>(device.allocate(bytes));
  auto* to = static_cast<char*>(device.allocate(bytes));
  device.fill(from, 7, bytes);
  device.fill(to, 0, bytes);
  const auto graph = device.capture([&] {
    device.launch_empty();
    device.launch_copy(to + 1, from, bytes - 1);
  });
  std::printf("copied_by_capture %d\n", device.equal(to + 1, from, bytes - 1));
  graph->replay();
  std::printf("copied_by_replay %d\n", device.equal(to + 1, from, bytes - 1));

  device.evict(from, bytes);
  device.synchronize();
  try {
    device.evict(from, bytes + 512);
    device.synchronize();
  } catch (const std::runtime_error&) {
    std::printf("eviction_reads_to_the_end 1\n");
  }
  // A failure must not be blamed on the next launch.
  device.launch_empty();
  device.release(from);
  device.release(to);
}
