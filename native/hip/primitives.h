// The device side of gpu/platform.h for HIP: AMD GPUs with wavefronts of 64 or 32, and HIP's NVIDIA
// platform. The two differ only in the first few functions.
#pragma once

#include <hip/hip_runtime.h>
// This header needs hip_runtime.h to be included first.
#include <hip/hip_fp16.h>

#include <string_view>

#include "gpu/no_clusters.h"
#include "gpu/platform.h"

#define XB_DEVICE __device__ __forceinline__
#define XB_KERNEL(threads, blocks) __global__ __launch_bounds__(threads)
#define XB_UNROLL _Pragma("unroll")
#define XB_NO_UNROLL _Pragma("unroll 1")

namespace xbench::gpu {

#ifdef __HIP_PLATFORM_NVIDIA__

XB_DEVICE constexpr int warp_width() { return 32; }
XB_DEVICE float shuffle_xor(float value, int bit) { return __shfl_xor_sync(~0u, value, bit); }
XB_DEVICE uint32_t from_first_lane(uint32_t value) { return __shfl_sync(~0u, value, 0); }
XB_DEVICE bool any_lane(bool predicate) { return __any_sync(~0u, predicate); }
XB_DEVICE void hide_from_optimiser(uint32_t& word) { asm volatile("" : "+r"(word)); }
XB_DEVICE float reciprocal(float x) { return __frcp_rn(x); }
XB_DEVICE float fast_exp2(float x) { return exp2f(x); }

XB_DEVICE uint64_t clock_ticks() {
  uint64_t ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

inline bool device_has_fnuz() { return false; }

#else

// Only device code calls this. The host reads the width from the device's attributes.
XB_DEVICE constexpr int warp_width() {
#if defined(__GFX8__) || defined(__GFX9__)
  return 64;
#else
  return 32;
#endif
}

XB_DEVICE float shuffle_xor(float value, int bit) { return __shfl_xor(value, bit, warp_width()); }
XB_DEVICE uint32_t from_first_lane(uint32_t value) { return __builtin_amdgcn_readfirstlane(value); }
XB_DEVICE bool any_lane(bool predicate) { return __any(predicate); }
// Hides a value from the optimiser.
XB_DEVICE void hide_from_optimiser(uint32_t& word) { asm volatile("" : "+v"(word)); }
// Both are within one unit in the last place, and flush a subnormal to zero.
XB_DEVICE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
XB_DEVICE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
// The clock for the gate kernel. Its rate is clock_ticks_per_us() in device_info.h.
XB_DEVICE uint64_t clock_ticks() { return wall_clock64(); }

// Whether fp8 means e4m3fnuz on the current device, and not e4m3fn.
inline bool device_has_fnuz() {
  thread_local int known_device = -1;
  thread_local bool fnuz = false;
  int device = 0;
  if (hipGetDevice(&device) == hipSuccess && device != known_device) {
    hipDeviceProp_t properties;
    if (hipGetDeviceProperties(&properties, device) != hipSuccess) return false;
    fnuz = std::string_view(properties.gcnArchName).substr(0, 5) == "gfx94";
    known_device = device;
  }
  return fnuz;
}

#endif

#if defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__)
constexpr bool kConvertsToFp8 = true;

// Four e4m3fnuz codes, rounded to nearest even and saturated. The instruction would turn a value
// that is too large into NaN, and the median would turn NaN into a number.
XB_DEVICE uint32_t convert_to_fp8(float a, float b, float c, float d) {
  const auto saturated = [](float v) { return v != v ? v : __builtin_amdgcn_fmed3f(v, -240, 240); };
  const int low = __builtin_amdgcn_cvt_pk_fp8_f32(saturated(a), saturated(b), 0, false);
  return __builtin_amdgcn_cvt_pk_fp8_f32(saturated(c), saturated(d), low, true);
}
#else
constexpr bool kConvertsToFp8 = false;
XB_DEVICE uint32_t convert_to_fp8(float, float, float, float) { return 0; }
#endif

template <class Params>
const void* kernel_handle(void (*kernel)(Params), int /*max_threads*/) {
  return reinterpret_cast<const void*>(kernel);
}

XB_DEVICE void sync_block() { __syncthreads(); }
XB_DEVICE uint32_t fetch_and_increment(uint32_t* counter) { return atomicAdd(counter, 1u); }

XB_DEVICE float warp_maximum(float value) {
  XB_UNROLL
  for (int bit = 1; bit < warp_width(); bit *= 2) value = fmaxf(value, shuffle_xor(value, bit));
  return value;
}

template <class T>
XB_DEVICE T* dynamic_shared() {
  extern __shared__ uint4 dynamic_memory[];
  return reinterpret_cast<T*>(dynamic_memory);
}

XB_DEVICE void load_shared(uint32_t* words, const void* from) {
  const uint4 vector = *static_cast<const uint4*>(from);
  words[0] = vector.x, words[1] = vector.y, words[2] = vector.z, words[3] = vector.w;
}

// An invalid load reads this instead. If the loads were behind branches, the compiler would wait
// for each in turn.
[[maybe_unused]] static __device__ uint4 dummy_vector;

template <Cache kCache>
XB_DEVICE void load_vector(uint32_t* words, const void* from, bool valid, uint32_t fill) {
  if constexpr (kCache == Cache::kInOrder) asm volatile("" : : : "memory");
  const uint4 vector = *(valid ? static_cast<const uint4*>(from) : &dummy_vector);
  const uint32_t read[4] = {vector.x, vector.y, vector.z, vector.w};
  XB_UNROLL
  for (int i = 0; i < 4; ++i) words[i] = valid ? read[i] : fill;
}

XB_DEVICE void load_word_pair(uint32_t* words, const void* from, bool valid, uint32_t fill) {
  asm volatile("" : : : "memory");
  const uint2 pair = *static_cast<const uint2*>(valid ? from : &dummy_vector);
  words[0] = valid ? pair.x : fill, words[1] = valid ? pair.y : fill;
}

template <class Bits>
XB_DEVICE uint32_t load_element(const Bits* from, bool valid) {
  return valid ? *from : 0;
}

XB_DEVICE void store_vector(void* to, bool valid, const uint32_t* words) {
  if (valid) *static_cast<uint4*>(to) = make_uint4(words[0], words[1], words[2], words[3]);
}

// These two are workarounds for ptxas, and do nothing here.
XB_DEVICE void issue_loads(const void*) {}
template <class T>
XB_DEVICE T* address_in_register(T* shared) {
  return shared;
}

// AMD GPUs have no prefetch instruction.
XB_DEVICE void prefetch(const void*) {}
constexpr bool kCanPrefetch = false;
XB_DEVICE void prefetch_range(uintptr_t, uint32_t) {}

constexpr bool kMayHaveClusters = false;

XB_DEVICE float as_float(uint32_t bits) { return __uint_as_float(bits); }
XB_DEVICE uint32_t as_bits(float value) { return __float_as_uint(value); }
XB_DEVICE float fast_rsqrt(float x) { return rsqrtf(x); }

XB_DEVICE uint32_t funnel_shift_right(uint32_t low, uint32_t high, unsigned bits) {
  return __funnelshift_r(low, high, bits);
}

XB_DEVICE uint32_t join_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  return (a & 255) | (b & 255) << 8 | (c & 255) << 16 | d << 24;
}

XB_DEVICE float widen_half(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

XB_DEVICE uint32_t narrow_pair(Half, float low, float high) {
  return __half_as_ushort(__float2half_rn(low)) | uint32_t{__half_as_ushort(__float2half_rn(high))}
                                                      << 16;
}

// Uses integer arithmetic, because HIP's bfloat16 types differ from version to version. The result
// is in the high half.
XB_DEVICE uint32_t round_to_bfloat16(float value) {
  const uint32_t bits = as_bits(value);
  return value != value ? 0x7fc00000u : bits + 0x7fffu + (bits >> 16 & 1);
}

XB_DEVICE uint32_t narrow_pair(BFloat16, float low, float high) {
  return round_to_bfloat16(low) >> 16 | (round_to_bfloat16(high) & 0xffff0000u);
}

// The larger of `a`, which is not negative, and |b|. Compared as integers, a NaN is the largest.
XB_DEVICE float larger_magnitude(float a, float b) {
  const uint32_t magnitude = as_bits(b) & 0x7fffffffu;
  return magnitude > as_bits(a) ? as_float(magnitude) : a;
}

XB_DEVICE uint32_t maximum_pair(Half, uint32_t a, uint32_t b) {
  return narrow_pair(Half{}, fmaxf(widen_half(a), widen_half(b)),
                     fmaxf(widen_half(a >> 16), widen_half(b >> 16)));
}

XB_DEVICE uint32_t maximum_pair(BFloat16, uint32_t a, uint32_t b) {
  hide_from_optimiser(b);  // otherwise its floats stay live for the next pass, and spill
  return as_bits(fmaxf(as_float(a << 16), as_float(b << 16))) >> 16 |
         as_bits(fmaxf(as_float(a & 0xffff0000u), as_float(b & 0xffff0000u)));
}

}  // namespace xbench::gpu
