// A bfloat16 rmsnorm, launched in the ways that LAUNCH and STREAM name.
#include <xbench.h>

#include <cstdlib>

enum Launch {
  plain,
  waits,  // a dependent launch that reads only the weight before it waits
  never_waits,
  reads_early,   // sums the squares before it waits
  writes_early,  // clears y before it waits
  inner,         // an ordinary launch, then a dependent one
};

enum Stream {
  current,
  null_stream,
  uncapturable,
  synchronised,  // launches twice, and waits for the device in between
};

constexpr int kThreads = 256, kPack = 8;

struct alignas(16) Pack {
  uint16_t at[kPack];
};

__device__ float widen(uint16_t bits) { return __uint_as_float(uint32_t{bits} << 16); }

__device__ uint16_t narrow(float value) {
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ void wait_if(bool wanted) {
#if __CUDA_ARCH__ >= 900
  if (wanted) asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <Launch kLaunch>
__global__ void rmsnorm(const Pack* x, const Pack* weight, Pack* y, int packs, float eps) {
#if __CUDA_ARCH__ >= 900
  if (kLaunch != plain) asm volatile("griddepcontrol.launch_dependents;");
#endif
  x += int64_t{blockIdx.x} * packs;
  y += int64_t{blockIdx.x} * packs;
  const Pack first_gain = weight[threadIdx.x % packs];
  if (kLaunch == writes_early && threadIdx.x == 0) y[0] = {};
  wait_if(kLaunch == waits || kLaunch == writes_early);

  float sum = 0;
  for (int i = threadIdx.x; i < packs; i += kThreads) {
    const Pack in = x[i];
    for (const uint16_t bits : in.at) sum += widen(bits) * widen(bits);
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
  __shared__ float sums[kThreads / 32];
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
  __syncthreads();
  wait_if(kLaunch == reads_early);
  sum = 0;
  for (const float part : sums) sum += part;

  const float rstd = rsqrtf(sum / float(packs * kPack) + eps);
  for (int i = threadIdx.x; i < packs; i += kThreads) {
    const Pack in = x[i], gain = i < kThreads ? first_gain : weight[i];
    Pack out;
    for (int k = 0; k < kPack; ++k) out.at[k] = narrow(widen(in.at[k]) * rstd * widen(gain.at[k]));
    y[i] = out;
  }
}

int launch(Launch how, const xbench_args* a, cudaStream_t stream) {
  if (how == inner) {
    const int status = launch(plain, a, stream);
    return status ? status : launch(waits, a, stream);
  }
  const decltype(&rmsnorm<plain>) kernels[] = {rmsnorm<plain>, rmsnorm<waits>, rmsnorm<never_waits>,
                                               rmsnorm<reads_early>, rmsnorm<writes_early>};
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{unsigned(a->rows), kThreads, 0, stream, &attribute, how != plain};
  return cudaLaunchKernelEx(&config, kernels[how], static_cast<const Pack*>(a->x),
                            static_cast<const Pack*>(a->weight), static_cast<Pack*>(a->y),
                            int(a->cols / kPack), a->eps);
}

extern "C" int xbench_launch(const xbench_args* a) {
#ifdef LAUNCH
  const Launch how = LAUNCH;
  const Stream where = STREAM;
#else
  // One demo serves for all.
  static const auto how = Launch(std::atoi(std::getenv("LAUNCH")));
  static const auto where = Stream(std::atoi(std::getenv("STREAM")));
#endif
  const uintptr_t addresses = uintptr_t(a->x) | uintptr_t(a->weight) | uintptr_t(a->y);
  if (a->op != XBENCH_RMSNORM || a->dtype != XBENCH_BFLOAT16 || a->residual || a->quant ||
      a->rstd || a->rows * a->cols == 0 || a->cols % kPack || addresses % sizeof(Pack)) {
    return XBENCH_UNSUPPORTED;
  }
  const auto stream = where == null_stream ? nullptr : static_cast<cudaStream_t>(a->stream);
  if (where == uncapturable || where == synchronised) {
    cudaStreamCaptureStatus status;
    if (cudaStreamIsCapturing(stream, &status) || status) return cudaErrorNotPermitted;
  }
  if (where == synchronised) {
    if (const int status = launch(how, a, stream)) return status;
    if (const int status = cudaStreamSynchronize(stream)) return status;
  }
  return launch(how, a, stream);
}
