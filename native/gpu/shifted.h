// A load from any address, made of aligned ones. It touches up to a vector on either side, which
// the caller must know to be inside the tensor.
#pragma once

#include "gpu/pack.h"

namespace xbench::gpu {

// The words stay as they were read until they are used, so that nothing waits for them sooner.
template <class T, int N>
struct Shifted {
  static constexpr int kWords = Pack<T, N>::kWords;
  // Reading in pairs of words leaves half as much to shift. For two vectors, it is too many loads.
  static constexpr int kWordsPerLoad = kWords == 4 ? 2 : 4;
  uint32_t word[kWords + kWordsPerLoad];
  unsigned shift;  // in bytes
};

template <int N, class T>
XB_DEVICE unsigned shift_of(const T* from) {
  return reinterpret_cast<uintptr_t>(from) % (4 * Shifted<T, N>::kWordsPerLoad);
}

// `step` is whole vectors, so that several loads can share the rest of their address.
template <int N, class T>
XB_DEVICE Shifted<T, N> load_shifted(const T* from, int step, bool valid, uint32_t fill) {
  Shifted<T, N> read;
  read.shift = shift_of<N>(from);
  const auto* aligned =
      reinterpret_cast<const uint32_t*>(reinterpret_cast<const char*>(from + step) - read.shift);
  XB_UNROLL
  for (int i = 0; i <= read.kWords; i += read.kWordsPerLoad) {
    if constexpr (Shifted<T, N>::kWordsPerLoad == 2) {
      load_word_pair(read.word + i, aligned + i, valid, fill);
    } else {
      load_vector<Cache::kInOrder>(read.word + i, aligned + i, valid, fill);
    }
  }
  return read;
}

// By value: a ?: between two array elements would choose an address instead.
XB_DEVICE uint32_t select(bool first, uint32_t a, uint32_t b) { return first ? a : b; }

template <class T, int N>
XB_DEVICE Floats<N> widen(Shifted<T, N> read) {
  constexpr int kWords = Pack<T, N>::kWords;
  auto& word = read.word;
  // Selects, because a register array indexed at run time would move to scratch memory.
  if constexpr (Shifted<T, N>::kWordsPerLoad == 4) {
    XB_UNROLL
    for (int i = 0; i < kWords + 2; ++i) word[i] = select(read.shift & 8, word[i + 2], word[i]);
  }
  XB_UNROLL
  for (int i = 0; i < kWords + 1; ++i) word[i] = select(read.shift & 4, word[i + 1], word[i]);
  Pack<T, N> pack;
  XB_UNROLL
  for (int i = 0; i < kWords; ++i) {
    pack.word[i] =
        sizeof(T) == 4 ? word[i] : funnel_right(word[i], word[i + 1], (read.shift & 2) * 8);
  }
  return widen(pack);
}

}  // namespace xbench::gpu
