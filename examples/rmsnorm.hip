// xbench compare rmsnorm --dtype float32 --backends torch,examples/rmsnorm.hip --set BLOCK=256,512
// This compiles for AMD's targets, and has not run on one.
#include <hip/hip_runtime.h>
#include <xbench.h>

#ifndef BLOCK
#define BLOCK 256
#endif
static_assert((BLOCK & (BLOCK - 1)) == 0, "BLOCK is a power of two");

// One block per row. A tree reduction in shared memory works for wavefronts of 32 and of 64.
__global__ void rmsnorm(const float* x, const float* weight, float* y, int64_t cols, float eps) {
  x += blockIdx.x * cols;
  y += blockIdx.x * cols;
  __shared__ float sums[BLOCK];
  float sum = 0;
  for (int64_t i = threadIdx.x; i < cols; i += BLOCK) sum += x[i] * x[i];
  sums[threadIdx.x] = sum;
  __syncthreads();
  for (unsigned half = BLOCK / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    __syncthreads();
  }
  const float rstd = rsqrtf(sums[0] / float(cols) + eps);
  for (int64_t i = threadIdx.x; i < cols; i += BLOCK) y[i] = x[i] * rstd * weight[i];
}

extern "C" int xbench_launch(const xbench_args* a) {
  const bool plain = a->op == XBENCH_RMSNORM && !a->residual && !a->quant && !a->rstd;
  if (!plain || a->dtype != XBENCH_FLOAT32) return XBENCH_UNSUPPORTED;
  if (a->rows == 0) return XBENCH_OK;
  rmsnorm<<<a->rows, BLOCK, 0, static_cast<hipStream_t>(a->stream)>>>(
      static_cast<const float*>(a->x), static_cast<const float*>(a->weight),
      static_cast<float*>(a->y), a->cols, a->eps);
  return hipGetLastError();
}
