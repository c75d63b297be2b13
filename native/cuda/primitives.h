// The device side of gpu/platform.h for NVIDIA GPUs from sm_80 on.
#pragma once

#include <cuda_runtime.h>

#include "cuda/cluster.h"
#include "gpu/platform.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "xbench's CUDA kernels need sm_80 or later: pass --arch, or CMAKE_CUDA_ARCHITECTURES."
#endif

#define XB_DEVICE __device__ __forceinline__
// Only the data-centre GPUs can run two blocks of the largest size on one SM.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
#define XB_KERNEL(threads, blocks) __global__ __launch_bounds__(threads, blocks)
#else
#define XB_KERNEL(threads, blocks) __global__ __launch_bounds__(threads)
#endif
#define XB_UNROLL _Pragma("unroll")
#define XB_NO_UNROLL _Pragma("unroll 1")

namespace xbench::gpu {

// True if any architecture in the build may have clusters. kHasClusters is for the one being
// compiled now.
constexpr bool kMayHaveClusters = true;

template <class Params>
const void* kernel_handle(void (*kernel)(Params), int /*max_threads*/) {
  return reinterpret_cast<const void*>(kernel);
}

XB_DEVICE constexpr int warp_width() { return 32; }
XB_DEVICE float shuffle_xor(float value, int bit) { return __shfl_xor_sync(~0u, value, bit); }
XB_DEVICE uint32_t from_first_lane(uint32_t value) { return __shfl_sync(~0u, value, 0); }
XB_DEVICE bool any_lane(bool predicate) { return __any_sync(~0u, predicate); }
XB_DEVICE void sync_block() { __syncthreads(); }
XB_DEVICE uint32_t fetch_and_increment(uint32_t* counter) { return atomicInc(counter, ~0u); }

// One instruction reduces integers over a warp, so the floats are mapped to integers that sort in
// the same order. This does not hold for NaN.
XB_DEVICE float warp_maximum(float value) {
  const auto ordered = [](int bits) { return bits ^ (bits >> 31 & INT32_MAX); };
  return __int_as_float(ordered(__reduce_max_sync(~0u, ordered(__float_as_int(value)))));
}

template <class T>
XB_DEVICE T* dynamic_shared() {
  extern __shared__ uint4 dynamic_memory[];
  return reinterpret_cast<T*>(dynamic_memory);
}

// The load is predicated in PTX. With a branch in C++, the compiler moves the arithmetic into the
// branch, and then waits for each load in turn.
#define XB_LOAD_VECTOR(cache)                                                   \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global" cache        \
               ".v4.b32 {%0, %1, %2, %3}, [%4];}"                               \
               : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]) \
               : "l"(from), "r"(int{valid}))

template <Cache kCache>
XB_DEVICE void load_vector(uint32_t* words, const void* from, bool valid, uint32_t fill) {
  words[0] = words[1] = words[2] = words[3] = fill;
  if constexpr (kCache == Cache::kOnce) XB_LOAD_VECTOR(".nc.L1::no_allocate");
  if constexpr (kCache == Cache::kNormal) XB_LOAD_VECTOR(".nc");
  if constexpr (kCache == Cache::kInOrder) XB_LOAD_VECTOR("");
}

#undef XB_LOAD_VECTOR

// Loads half a vector, with the ordering of Cache::kInOrder.
XB_DEVICE void load_word_pair(uint32_t* words, const void* from, bool valid, uint32_t fill) {
  words[0] = words[1] = fill;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2];}"
               : "+r"(words[0]), "+r"(words[1])
               : "l"(from), "r"(int{valid}));
}

// Returns 0 if not valid. With a branch in C++, the compiler would move the element's first use
// into the branch, and stall there.
template <class Bits>
XB_DEVICE uint32_t load_element(const Bits* from, bool valid) {
  uint32_t word = 0;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.nc.u%3 %0, [%1];}"
               : "+r"(word)
               : "l"(from), "r"(int{valid}), "n"(8 * sizeof(Bits)));
  return word;
}

XB_DEVICE void store_vector(void* to, bool valid, const uint32_t* words) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%4], {%0, %1, %2, %3};}"
               :
               : "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "l"(to),
                 "r"(int{valid}));
}

XB_DEVICE void load_shared(uint32_t* words, const void* from) {
  const uint4 vector = *static_cast<const uint4*>(from);
  words[0] = vector.x, words[1] = vector.y, words[2] = vector.z, words[3] = vector.w;
}

// Makes ptxas issue all earlier loads before this point, by means of a loop that never repeats. In
// straight-line code it moves some loads down to their first use, and the kernel then waits for
// memory twice. The loop tests a parameter that is never null, which also fetches that part of the
// parameters while the loads are in flight.
XB_DEVICE void issue_loads(const void* needed_later) {
  asm volatile("{.reg .pred p; setp.eq.u64 p, %0, 0; again: @p nanosleep.u32 0; @p bra.uni again;}"
               :
               : "l"(needed_later)
               : "memory");
}

XB_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

#if __CUDA_ARCH__ >= 900
constexpr bool kCanPrefetch = true;

// Prefetches whole vectors into L2, and does not wait.
XB_DEVICE void prefetch_range(uintptr_t address, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(address), "r"(bytes));
}
#else
constexpr bool kCanPrefetch = false;
XB_DEVICE void prefetch_range(uintptr_t, uint32_t) {}
#endif

// Hides a value from the optimiser. ptxas ignores an empty asm, so this multiplies by blockDim.z,
// which is always 1 but is not known at compile time.
XB_DEVICE void hide_from_optimiser(uint32_t& word) {
  asm volatile("{.reg .b32 z; mov.u32 z, %%ntid.z; mul.lo.u32 %0, %0, z;}" : "+r"(word));
}

// Returns the same address, but held in a register. Otherwise each use recomputes it from a slow
// special register.
template <class T>
XB_DEVICE T* address_in_register(T* shared) {
  // threadIdx.z is always 0, but the compiler does not know that.
  auto address = static_cast<uint32_t>(__cvta_generic_to_shared(shared)) + threadIdx.z;
  asm volatile("" : "+r"(address));
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

XB_DEVICE float as_float(uint32_t bits) { return __uint_as_float(bits); }
XB_DEVICE uint32_t as_bits(float value) { return __float_as_uint(value); }

XB_DEVICE uint32_t funnel_shift_right(uint32_t low, uint32_t high, unsigned bits) {
  return __funnelshift_r(low, high, bits);
}

XB_DEVICE uint32_t join_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  return __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410);
}

XB_DEVICE float widen_half(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

XB_DEVICE uint32_t narrow_pair(Half, float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

XB_DEVICE uint32_t narrow_pair(BFloat16, float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Whether fp8 means e4m3fnuz on the current device, and not e4m3fn.
inline bool device_has_fnuz() { return false; }

#if __CUDA_ARCH__ >= 890
constexpr bool kConvertsToFp8 = true;
#else
constexpr bool kConvertsToFp8 = false;
#endif

// Four fp8 codes, rounded to nearest even and saturated. It needs kConvertsToFp8.
XB_DEVICE uint32_t convert_to_fp8(float a, float b, float c, float d) {
  uint32_t codes;
  asm("{.reg .b16 low, high;"
      "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
      "mov.b32 %0, {low, high};}"
      : "=r"(codes)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return codes;
}

// The larger of `a`, which is not negative, and |b|. It is NaN if either is.
XB_DEVICE float larger_magnitude(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(fabsf(b)));
  return a;
}

XB_DEVICE uint32_t maximum_pair(Half, uint32_t a, uint32_t b) {
  asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

XB_DEVICE uint32_t maximum_pair(BFloat16, uint32_t a, uint32_t b) {
  asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Each of these three is within 2 units in the last place, and may flush a subnormal to zero.
XB_DEVICE float fast_rsqrt(float x) { return rsqrtf(x); }

XB_DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

XB_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The clock for the gate kernel. Its rate is clock_ticks_per_us() in device_info.h.
XB_DEVICE uint64_t clock_ticks() {
  uint64_t ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

}  // namespace xbench::gpu
