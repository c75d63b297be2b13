// The host's processor, as a demo's device.
#include "common/device.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "cpu/kernels.h"
#include "cpu/machine.h"
#include "cpu/pool.h"

namespace xbench::cpu {
namespace {

class Cpu : public CpuDevice {
 public:
  std::string name() const override { return name_; }
  size_t cache_bytes() const override { return last_level_cache_bytes(); }
  std::string error_string(int status) const override { return std::strerror(status); }

  size_t free_bytes() const override { return available_memory_bytes(); }
  void* allocate(size_t bytes) override {
    void* memory = nullptr;
    return posix_memalign(&memory, 64, bytes) == 0 ? memory : nullptr;
  }
  void release(void* memory) noexcept override { std::free(memory); }

  void upload(void* to, const void* host, size_t bytes) override { launch_copy(to, host, bytes); }
  void download(void* host, const void* from, size_t bytes) override {
    launch_copy(host, from, bytes);
  }
  void launch_copy(void* to, const void* from, size_t bytes) override {
    chosen_kernels()->copy(to, from, bytes, threads_);
  }

  bool equal(const void* a, const void* b, size_t bytes) override {
    std::atomic<bool> same{true};
    in_pieces(bytes, [&](size_t at, size_t size) {
      if (std::memcmp(static_cast<const char*>(a) + at, static_cast<const char*>(b) + at, size)) {
        same = false;
      }
    });
    return same;
  }

  void fill(void* to, unsigned char value, size_t bytes) override {
    in_pieces(bytes, [&](size_t at, size_t size) {
      std::memset(static_cast<char*>(to) + at, value, size);
    });
  }

  // Runs on every thread, because each core has its own caches.
  void evict(const void* buffer, size_t bytes) override {
    in_pieces(bytes, [&](size_t at, size_t size) {
      const volatile char* piece = static_cast<const char*>(buffer) + at;
      for (size_t i = 0; i < size; i += 64) (void)piece[i];
    });
  }

  void launch_empty() override { asm volatile(""); }
  void synchronize() override {}

  int default_threads() const override { return cpus_; }
  void use_threads(int threads) override { threads_ = threads; }
  void wait_for_threads_to_sleep() override { wait_for_pool_to_sleep(); }

 private:
  template <class Body>
  void in_pieces(size_t bytes, const Body& body) const {
    constexpr size_t kPieceBytes = 256 << 10;
    parallel_for((bytes + kPieceBytes - 1) / kPieceBytes, threads_, [&](size_t begin, size_t end) {
      body(begin * kPieceBytes, std::min(end * kPieceBytes, bytes) - begin * kPieceBytes);
    });
  }

  const std::string name_ = processor_name();
  const int cpus_ = usable_cpus();
  int threads_ = 1;
};

}  // namespace
}  // namespace xbench::cpu

namespace xbench {

Vendor vendor() {
  const cpu::Kernels* kernels = cpu::chosen_kernels();
  return {"cpu",
          {{"compiler", XBENCH_CXX_COMPILER},
           {"flags", XBENCH_CXX_FLAGS},
           {"architecture", kernels ? kernels->isa : "none"}}};
}

std::unique_ptr<Device> open_device(int index) {
  if (index != 0) throw std::runtime_error("all CPUs count as one device: use --device 0");
  if (!cpu::chosen_kernels()) {
    throw std::runtime_error("XBENCH_CPU_ISA must be portable, avx2 or avx512: fix or unset it");
  }
  return std::make_unique<cpu::Cpu>();
}

}  // namespace xbench
