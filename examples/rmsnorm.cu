// xbench compare rmsnorm --backends torch,examples/rmsnorm.cu --set BLOCK=128,256,512
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <xbench.h>

#ifndef BLOCK
#define BLOCK 256
#endif
static_assert(BLOCK % 32 == 0 && BLOCK <= 1024, "BLOCK is a number of whole warps");

template <typename T, int N>
struct alignas(sizeof(T) * N) Pack {
  T at[N];
};

// One block per row, and N elements per load.
template <typename T, int N>
__global__ void rmsnorm(const Pack<T, N>* x, const Pack<T, N>* weight, Pack<T, N>* y, int64_t packs,
                        float eps) {
  x += blockIdx.x * packs;
  y += blockIdx.x * packs;
  float sum = 0;
  for (int64_t i = threadIdx.x; i < packs; i += BLOCK) {
    const Pack<T, N> in = x[i];
    for (int k = 0; k < N; ++k) sum += float(in.at[k]) * float(in.at[k]);
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  __shared__ float sums[BLOCK / 32];
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = 0;
  for (int warp = 0; warp < BLOCK / 32; ++warp) sum += sums[warp];

  const float rstd = rsqrtf(sum / float(packs * N) + eps);
  for (int64_t i = threadIdx.x; i < packs; i += BLOCK) {
    const Pack<T, N> in = x[i], gain = weight[i];
    Pack<T, N> out;
    for (int k = 0; k < N; ++k) out.at[k] = T(float(in.at[k]) * rstd * float(gain.at[k]));
    y[i] = out;
  }
}

template <typename T, int N = 16 / sizeof(T)>
int launch(const xbench_args* a) {
  using P = Pack<T, N>;
  const uintptr_t addresses = uintptr_t(a->x) | uintptr_t(a->weight) | uintptr_t(a->y);
  if (a->cols % N != 0 || addresses % sizeof(P) != 0) return launch<T, 1>(a);
  rmsnorm<T, N><<<a->rows, BLOCK, 0, static_cast<cudaStream_t>(a->stream)>>>(
      static_cast<const P*>(a->x), static_cast<const P*>(a->weight), static_cast<P*>(a->y),
      a->cols / N, a->eps);
  return cudaGetLastError();
}

extern "C" int xbench_launch(const xbench_args* a) {
  if (a->op != XBENCH_RMSNORM || a->residual || a->quant || a->rstd) return XBENCH_UNSUPPORTED;
  if (a->rows == 0) return XBENCH_OK;
  if (a->dtype == XBENCH_FLOAT16) return launch<__half>(a);
  return a->dtype == XBENCH_BFLOAT16 ? launch<__nv_bfloat16>(a) : launch<float>(a);
}
