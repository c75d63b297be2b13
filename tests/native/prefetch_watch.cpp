// Launches the CPU kernels with every prefetch replaced by a counter. Reads lines of `op dtype rows
// cols inner quant row_stride`, and prints how many prefetches were inside the launch's tensors and
// how many outside.
#include <xbench.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <vector>

namespace {

xbench_args args;
uintptr_t x_bytes, dense_bytes, y_bytes;
std::atomic<long> inside, outside;

void watch(const void* address, int, int) {
  // The address just past the end is allowed: it is in the guard band, and fetches nothing of the
  // next copy.
  const auto within = [&](const void* tensor, uintptr_t bytes = dense_bytes) {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(tensor) <= bytes;
  };
  const bool known = within(args.x, x_bytes) || within(args.y, y_bytes) || within(args.mask) ||
                     within(args.scores) || within(args.grad_y);
  ++(known ? inside : outside);
}

}  // namespace

#define __builtin_prefetch watch
#define XBENCH_ISA portable
#include "cpu/kernels.cpp"

// A small cache, so that small cases use streaming stores.
size_t xbench::cpu::last_level_cache_bytes() { return 1 << 20; }

int main() {
  while (std::scanf("%d %d %ld %ld %ld %d %ld", &args.op, &args.dtype, &args.rows, &args.cols,
                    &args.inner, &args.quant, &args.row_stride) == 7) {
    const size_t elements = args.rows * args.cols * args.inner;
    const size_t span =
        elements + (args.row_stride ? (args.rows - 1) * (args.row_stride - args.cols) : 0);
    const size_t size = args.dtype == XBENCH_FLOAT32 ? 4 : 2;
    x_bytes = span * size;
    dense_bytes = elements * size;
    y_bytes = args.quant ? elements : dense_bytes;
    // Far enough apart that a prefetch past one input does not land in another.
    const size_t pitch = (4 * span + 4096) / 16 * 16;
    std::vector<float> memory(11 * pitch + 16);
    float* next = memory.data() + -reinterpret_cast<uintptr_t>(memory.data()) % 64 / 4;
    const auto take = [&] { return (next += pitch) - pitch; };
    args.x = take();
    args.grad_residual_out = args.residual = args.mask = take();
    args.grad_y = args.mean = args.rstd = take();
    args.weight = args.bias = take();
    args.grad_x = args.y = take();
    args.residual_out = args.scores = take();
    if (args.op >= XBENCH_RMSNORM_BACKWARD && args.row_stride) args.residual_out = nullptr;
    args.y_scale = static_cast<float*>(args.grad_weight = args.probs = take());
    args.grad_bias = take();
    args.keep = reinterpret_cast<uint8_t*>(take());
    args.workspace = take();
    args.eps = args.divisor = 1;
    args.threads = 2;
    inside = outside = 0;
    if (xbench::cpu::portable.launch(args) != XBENCH_OK) return 1;
    std::printf("%ld %ld\n", inside.load(), outside.load());
  }
}
