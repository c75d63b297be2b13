// xbench compare rmsnorm --dtype float32 --backends torch,examples/rmsnorm.cpp --set LANES=1,16
#include <xbench.h>

#include <cmath>

#ifndef LANES
#define LANES 16
#endif

extern "C" int xbench_launch(const xbench_args* a) {
  if (a->op != XBENCH_RMSNORM || a->dtype != XBENCH_FLOAT32) return XBENCH_UNSUPPORTED;
  if (a->residual || a->quant || a->rstd) return XBENCH_UNSUPPORTED;
  const float* weight = static_cast<const float*>(a->weight);
  const int64_t cols = a->cols;
  for (int64_t row = 0; row < a->rows; ++row) {
    const float* x = static_cast<const float*>(a->x) + row * cols;
    float* y = static_cast<float*>(a->y) + row * cols;
    // Independent partial sums let the compiler vectorise the loop.
    float sums[LANES] = {}, sum = 0;
    int64_t i = 0;
    for (; i + LANES <= cols; i += LANES) {
      for (int lane = 0; lane < LANES; ++lane) sums[lane] += x[i + lane] * x[i + lane];
    }
    for (; i < cols; ++i) sum += x[i] * x[i];
    for (float part : sums) sum += part;
    const float rstd = 1 / std::sqrt(sum / cols + a->eps);
    for (i = 0; i < cols; ++i) y[i] = x[i] * rstd * weight[i];
  }
  return XBENCH_OK;
}
