// A piece of a weight or a bias whose dtype, T or float32, is known only at run time. That costs
// registers but few instructions, and saves compiling every kernel twice.
#pragma once

#include "gpu/shifted.h"

namespace xbench::gpu {

template <class T, class At>
XB_DEVICE const char* weight_address(const void* tensor, bool float32, At at) {
  const unsigned bytes = sizeof(T) == 4 || float32 ? 4 : 2;
  const std::make_unsigned_t<decltype(at.col)> col = at.col + at.step();
  return static_cast<const char*>(tensor) + uint64_t{col} * bytes;
}

template <class T, int N, bool kShifted>
struct EitherWeights {
  Pack<T, N> first;
  Pack<T, N> second;  // the rest of a vector of float32, or a single float32

  template <class At>
  XB_DEVICE void read(const void* tensor, bool float32, At at) {
    const auto* from = reinterpret_cast<const T*>(weight_address<T>(tensor, float32, at));
    if constexpr (sizeof(T) == 4) {
      first = load<N, Cache::kInOrder>(at.along(static_cast<const T*>(tensor)), at.valid);
    } else if constexpr (N == 1) {
      first.word[0] = load_element(reinterpret_cast<const uint16_t*>(from), at.valid && !float32);
      second.word[0] = load_element(reinterpret_cast<const uint32_t*>(from), at.valid && float32);
    } else {
      first = load<N, Cache::kInOrder>(from, at.valid);
      second = load<N, Cache::kInOrder>(from + N, at.valid && float32);
    }
  }

  XB_DEVICE Floats<N> widened(bool float32) const {
    Floats<N> values = widen(first);
    if constexpr (sizeof(T) == 2) {
      XB_UNROLL
      for (int i = 0; i < N; ++i) {
        const uint32_t word = i < N / 2 ? first.word[i % 4] : second.word[i % 4];
        values.at[i] = as_float(select(float32, word, as_bits(values.at[i])));
      }
    }
    return values;
  }
};

// The two dtypes are shifted differently, so this branches, and waits for its loads at once.
template <class T, int N>
struct EitherWeights<T, N, true> {
  Floats<N> values;

  template <class At>
  XB_DEVICE void read(const void* tensor, bool float32, At at) {
    const auto read_from = [&](const auto* typed) {
      values = widen(load_shifted<N>(typed + at.col, at.step(), at.valid, 0));
    };
    if (sizeof(T) == 4 || float32) {
      read_from(static_cast<const float*>(tensor));
    } else {
      read_from(static_cast<const T*>(tensor));
    }
  }

  XB_DEVICE Floats<N> widened(bool) const { return values; }
};

}  // namespace xbench::gpu
