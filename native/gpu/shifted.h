// An unaligned load, built from aligned loads. It reads up to one vector on either side, so the
// caller must make sure that this is still inside the tensor.
#pragma once

#include "gpu/pack.h"

namespace xbench::gpu {

// The words are not shifted until they are used, so that nothing waits for the loads earlier than
// that.
template <class T, int N>
struct Shifted {
  static constexpr int kWords = Pack<T, N>::kWords;
  // 8-byte loads leave half as much to shift. For a pack of two vectors they would be too many
  // loads.
  static constexpr int kWordsPerLoad = kWords == 4 ? 2 : 4;
  uint32_t word[kWords + kWordsPerLoad];
  unsigned shift;  // in bytes
};

template <int N, class T>
XB_DEVICE unsigned shift_of(const T* from) {
  return reinterpret_cast<uintptr_t>(from) % (4 * Shifted<T, N>::kWordsPerLoad);
}

// `step` is a multiple of the vector size, so that several loads can share one base address.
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

// Takes values, because a ?: between two array elements would select an address instead.
XB_DEVICE uint32_t select(bool first, uint32_t a, uint32_t b) { return first ? a : b; }

template <class T, int N>
XB_DEVICE Floats<N> widen(Shifted<T, N> read) {
  constexpr int kWords = Pack<T, N>::kWords;
  auto& word = read.word;
  // Uses selects, because a register array with a run-time index would spill to local memory.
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
        sizeof(T) == 4 ? word[i] : funnel_shift_right(word[i], word[i + 1], (read.shift & 2) * 8);
  }
  return widen(pack);
}

}  // namespace xbench::gpu
