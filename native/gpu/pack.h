// N neighbouring elements as they lie in memory, and their conversion to and from float32.
// N is a whole vector, a pair or 1.
#pragma once

#include <primitives.h>

#include <type_traits>

namespace xbench::gpu {

template <int N>
struct Floats {
  float at[N];
};

template <class T, int N>
struct Pack {
  static constexpr int kBytes = sizeof(T) * N;
  static constexpr int kWords = (kBytes + 3) / 4;
  uint32_t word[kWords];
};

template <int kBytes>
using Unsigned = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;

// The word that holds -infinity in each of its elements.
template <class T>
constexpr uint32_t kMinusInfinity = std::is_same_v<T, float>  ? 0xff800000u
                                    : std::is_same_v<T, Half> ? 0xfc00fc00u
                                                              : 0xff80ff80u;

// Loads and stores take a `valid` predicate instead of being inside a branch, so that the compiler
// can issue all of a thread's loads before it waits for the first. An invalid load gives `fill`.
template <int N, Cache kCache = Cache::kNormal, class T>
XB_DEVICE Pack<T, N> load(const T* from, bool valid, uint32_t fill = 0) {
  Pack<T, N> pack;
  if constexpr (N == 1) {
    pack.word[0] = valid ? *reinterpret_cast<const Unsigned<sizeof(T)>*>(from) : fill;
  } else if constexpr (N == 2) {
    const uint64_t pair = valid ? *reinterpret_cast<const Unsigned<2 * sizeof(T)>*>(from)
                                : uint64_t{fill} << 32 | fill;
    XB_UNROLL
    for (int i = 0; i < pack.kWords; ++i) pack.word[i] = uint32_t(pair >> 32 * i);
  } else {
    XB_UNROLL
    for (int i = 0; i < pack.kWords; i += 4) {
      load_vector<kCache>(pack.word + i, reinterpret_cast<const uint32_t*>(from) + i, valid, fill);
    }
  }
  return pack;
}

template <class T, int N>
XB_DEVICE void store(T* to, bool valid, const Pack<T, N>& pack) {
  constexpr int kBytes = Pack<T, N>::kBytes;
  if constexpr (kBytes == kVectorBytes) {
    store_vector(to, valid, pack.word);
  } else if constexpr (kBytes == 8) {
    if (valid) *reinterpret_cast<uint64_t*>(to) = pack.word[0] | uint64_t{pack.word[1]} << 32;
  } else {
    if (valid) *reinterpret_cast<Unsigned<kBytes>*>(to) = Unsigned<kBytes>(pack.word[0]);
  }
}

template <class T, int N>
XB_DEVICE Floats<N> widen(const Pack<T, N>& pack) {
  Floats<N> values;
  XB_UNROLL
  for (int i = 0; i < N; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      values.at[i] = as_float(pack.word[i]);
    } else if constexpr (std::is_same_v<T, Half>) {
      values.at[i] = widen_half(uint16_t(pack.word[i / 2] >> (i % 2 * 16)));
    } else {
      values.at[i] = as_float(i % 2 ? pack.word[i / 2] & 0xffff0000u : pack.word[i / 2] << 16);
    }
  }
  return values;
}

// Rounds to nearest even.
template <class T, int N>
XB_DEVICE Pack<T, N> narrow(const Floats<N>& values) {
  Pack<T, N> pack;
  XB_UNROLL
  for (int i = 0; i < pack.kWords; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      pack.word[i] = as_bits(values.at[i]);
    } else {
      pack.word[i] = narrow_pair(T{}, values.at[2 * i % N], values.at[(2 * i + 1) % N]);
    }
  }
  return pack;
}

// The elementwise maximum, in place.
template <class T, int N>
XB_DEVICE void update_max(Pack<T, N>& highest, const Pack<T, N>& other) {
  XB_UNROLL
  for (int i = 0; i < highest.kWords; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      highest.word[i] = as_bits(fmaxf(as_float(highest.word[i]), as_float(other.word[i])));
    } else {
      highest.word[i] = maximum_pair(T{}, highest.word[i], other.word[i]);
    }
  }
}

// The low byte of each word.
template <int N>
XB_DEVICE Pack<uint8_t, N> low_bytes(const uint32_t (&words)[N]) {
  Pack<uint8_t, N> pack;
  XB_UNROLL
  for (int i = 0; i < N; i += 4) {
    pack.word[i / 4] =
        join_bytes(words[i], words[(i + 1) % N], words[(i + 2) % N], words[(i + 3) % N]);
  }
  return pack;
}

// Returns the same value, but makes the compiler compute it before any later widen_again().
XB_DEVICE float evaluate_now(float value) {
  uint32_t bits = as_bits(value);
  hide_from_optimiser(bits);
  return as_float(bits);
}

// Converts a pack to float32 a second time. The compiler would otherwise keep the floats from the
// first time, which takes twice the registers.
template <class T, int N>
XB_DEVICE Floats<N> widen_again(Pack<T, N>& pack) {
  if constexpr (sizeof(T) == 2 && N > 1) {
    XB_UNROLL
    for (uint32_t& word : pack.word) hide_from_optimiser(word);
  }
  return widen(pack);
}

}  // namespace xbench::gpu
