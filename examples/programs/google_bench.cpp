// An ordinary Google Benchmark of float32 rmsnorm, over rows and hidden.
#include <benchmark/benchmark.h>

#include <cmath>
#include <vector>

static void rmsnorm(benchmark::State& state) {
  const int64_t rows = state.range(0), n = state.range(1);
  std::vector<float> x(rows * n, 2), y(rows * n);
  for (auto _ : state) {
    benchmark::DoNotOptimize(x.data());
    benchmark::DoNotOptimize(y.data());
    for (int64_t row = 0; row < rows * n; row += n) {
      float sum = 0;
      for (int64_t i = row; i < row + n; ++i) sum += x[i] * x[i];
      const float rstd = 1 / std::sqrt(sum / n + 1e-6f);
      for (int64_t i = row; i < row + n; ++i) y[i] = x[i] * rstd;
    }
    benchmark::ClobberMemory();
  }
}

BENCHMARK(rmsnorm)->ArgsProduct({{128, 2048}, {256, 4096}})->MinTime(0.05);
BENCHMARK_MAIN();
