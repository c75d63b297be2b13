// The device side of gpu/platform.h on a host: threads are fibers (machine.cpp), so that the
// unchanged kernels run with any warp width and with or without clusters.
#pragma once

#include <cmath>
#include <cstring>

#include "gpu/platform.h"

#define XB_DEVICE inline
#define XB_KERNEL(threads, blocks)
#define XB_UNROLL
#define XB_NO_UNROLL

namespace xbench::gpu {

struct Index3 {
  unsigned x, y, z;
};
extern Index3 threadIdx, blockIdx, blockDim, gridDim;

struct Handle {
  void (*kernel)();
  void (*call)(void (*kernel)(), const void* params);
  int max_threads;
};

template <class Params>
const void* kernel_handle(void (*kernel)(Params), int max_threads) {
  static Handle handle;
  handle = {reinterpret_cast<void (*)()>(kernel),
            [](void (*erased)(), const void* params) {
              reinterpret_cast<void (*)(Params)>(erased)(*static_cast<const Params*>(params));
            },
            max_threads};
  return &handle;
}

// In machine.cpp.
int warp_width();
uint32_t exchange(uint32_t value, int lane_mask, int bit);
void sync_block();
void* shared_memory();
void check_vector(const void* address, int bytes = kVectorBytes);

inline float as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t as_bits(float value) { return __builtin_bit_cast(uint32_t, value); }
inline float shuffle_xor(float value, int bit) {
  return as_float(exchange(as_bits(value), -1, bit));
}
inline uint32_t from_first_lane(uint32_t value) { return exchange(value, 0, 0); }
inline uint32_t fetch_and_increment(uint32_t* counter) { return (*counter)++; }

inline float warp_maximum(float value) {
  for (int bit = 1; bit < warp_width(); bit *= 2) value = std::fmax(value, shuffle_xor(value, bit));
  return value;
}

inline bool any_lane(bool predicate) { return warp_maximum(predicate) > 0; }

template <class T>
T* dynamic_shared() {
  return static_cast<T*>(shared_memory());
}

template <Cache kCache>
void load_vector(uint32_t* words, const void* from, bool valid, uint32_t fill) {
  words[0] = words[1] = words[2] = words[3] = fill;
  if (!valid) return;
  check_vector(from);
  std::memcpy(words, from, kVectorBytes);
}

inline void load_word_pair(uint32_t* words, const void* from, bool valid, uint32_t fill) {
  words[0] = words[1] = fill;
  if (!valid) return;
  check_vector(from, 8);
  std::memcpy(words, from, 8);
}

template <class Bits>
uint32_t load_element(const Bits* from, bool valid) {
  return valid ? *from : 0;
}

inline void store_vector(void* to, bool valid, const uint32_t* words) {
  if (!valid) return;
  check_vector(to);
  std::memcpy(to, words, kVectorBytes);
}

void load_shared(uint32_t* words, const void* from);
inline void issue_loads(const void*) {}
template <class T>
T* address_in_register(T* shared) {
  return shared;
}
inline void prefetch(const void*) {}
inline void hide_from_optimiser(uint32_t&) {}

inline uint32_t funnel_shift_right(uint32_t low, uint32_t high, unsigned bits) {
  return uint32_t((uint64_t{high} << 32 | low) >> bits);
}

inline uint32_t join_bytes(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  return (a & 255) | (b & 255) << 8 | (c & 255) << 16 | d << 24;
}

float widen_half(uint16_t bits);
uint32_t narrow_pair(Half, float low, float high);
uint32_t narrow_pair(BFloat16, float low, float high);

// With 64-wide warps the model converts to e4m3fnuz, as gfx94x does. Otherwise it uses the kernels'
// own conversion to e4m3fn, which GPUs without the instruction use.
inline bool device_has_fnuz() { return warp_width() == 64; }
constexpr bool kConvertsToFp8 = true;
uint32_t convert_to_fp8(float a, float b, float c, float d);

// The larger of `a`, which is not negative, and |b|. Compared as integers, a NaN is the largest.
inline float larger_magnitude(float a, float b) {
  const uint32_t magnitude = as_bits(b) & 0x7fffffffu;
  return magnitude > as_bits(a) ? as_float(magnitude) : a;
}

inline uint32_t maximum_pair(Half, uint32_t a, uint32_t b) {
  return narrow_pair(Half{}, std::fmax(widen_half(a), widen_half(b)),
                     std::fmax(widen_half(a >> 16), widen_half(b >> 16)));
}

inline uint32_t maximum_pair(BFloat16, uint32_t a, uint32_t b) {
  return narrow_pair(BFloat16{}, std::fmax(as_float(a << 16), as_float(b << 16)),
                     std::fmax(as_float(a >> 16 << 16), as_float(b >> 16 << 16)));
}

inline float fast_rsqrt(float x) { return 1 / std::sqrt(x); }
// Deliberately off by one ulp, as the hardware's may be, so that a kernel cannot rely on an exact
// result.
inline float reciprocal(float x) {
  const bool power_of_two = (as_bits(x) & 0x7fffff) == 0;
  return power_of_two ? 1 / x : std::nextafter(1 / x, 0.f);
}
inline float fast_exp2(float x) { return x < -126 ? 0 : std::exp2(x); }

constexpr bool kCanPrefetch = true;

inline void prefetch_range(uintptr_t address, uint32_t bytes) {
  check_vector(reinterpret_cast<const void*>(address));
  check_vector(reinterpret_cast<const void*>(address + bytes - kVectorBytes));
}

constexpr bool kMayHaveClusters = true;
constexpr bool kHasClusters = true;

struct Mbarrier {
  uint64_t received;
};

void cluster_init(Mbarrier* mbarriers, int count, unsigned messages);
void cluster_send_bytes(void* slot, Mbarrier* mbarrier, unsigned rank, const void* message);
void cluster_receive(Mbarrier* mbarrier);

template <class Message>
void cluster_send(Message* slot, Mbarrier* mbarrier, unsigned rank, bool valid,
                  const Message& message) {
  static_assert(sizeof message == kSlotBytes);
  if (valid) cluster_send_bytes(slot, mbarrier, rank, &message);
}

}  // namespace xbench::gpu
