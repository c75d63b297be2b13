// Launches the CPU kernels with every prefetch replaced by a counter. Reads lines of `op dtype rows
// cols inner quant`, and prints how many prefetches were inside the inputs and how many outside.
#include <xbench.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <vector>

namespace {

xbench_args args;
uintptr_t input_bytes;
std::atomic<long> inside, outside;

void watch(const void* address, int, int) {
  // The address just past the end is allowed: it is in the guard band, and fetches nothing of the
  // next copy.
  const auto within = [&](const void* input) {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(input) <= input_bytes;
  };
  ++(within(args.x) || within(args.residual) || within(args.mask) ? inside : outside);
}

}  // namespace

#define __builtin_prefetch watch
#define XBENCH_ISA portable
#include "cpu/kernels.cpp"

// A small cache, so that small cases use streaming stores.
size_t xbench::cpu::last_level_cache_bytes() { return 1 << 20; }

int main() {
  while (std::scanf("%d %d %ld %ld %ld %d", &args.op, &args.dtype, &args.rows, &args.cols,
                    &args.inner, &args.quant) == 6) {
    const size_t elements = args.rows * args.cols * args.inner;
    input_bytes = elements * (args.dtype == XBENCH_FLOAT32 ? 4 : 2);
    // Far enough apart that a prefetch past one input does not land in another.
    const size_t pitch = (4 * elements + 4096) / 16 * 16;
    std::vector<float> memory(10 * pitch + 16);
    float* next = memory.data() + -reinterpret_cast<uintptr_t>(memory.data()) % 64 / 4;
    const auto take = [&] { return (next += pitch) - pitch; };
    args.x = take();
    args.residual = args.mask = take();
    args.weight = args.bias = take();
    args.y = take();
    args.residual_out = args.scores = take();
    args.y_scale = static_cast<float*>(args.probs = take());
    args.keep = reinterpret_cast<uint8_t*>(take());
    args.workspace = take();
    args.eps = args.divisor = 1;
    args.threads = 2;
    inside = outside = 0;
    if (xbench::cpu::portable.launch(args) != XBENCH_OK) return 1;
    std::printf("%ld %ld\n", inside.load(), outside.load());
  }
}
