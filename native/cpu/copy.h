// The copy kernel that measures the bandwidth ceiling.
#pragma once

#include "cpu/policy.h"

namespace xbench::cpu {
namespace {

// memcpy would choose streaming stores from the size of one thread's piece. The choice is made here
// instead, from the size of the whole copy.
inline void copy(void* to, const void* from, size_t size, int max_threads) {
  constexpr int64_t kPiece = 16384;
  const auto bytes = static_cast<int64_t>(size);
  xbench_args outputs{};
  outputs.y = to;
  const bool stream = uses_streaming_stores(outputs, 2 * bytes, bytes);
  const int threads = threads_for(bytes, kPiece, max_threads);
  parallel_for(ceil_div(bytes, kPiece), threads, [&](int64_t first, int64_t last) {
    char* out = static_cast<char*>(to);
    const char* in = static_cast<const char*>(from);
    int64_t at = first * kPiece;
    const int64_t end = min_of(bytes, last * kPiece), step = sizeof(Floats);
    if (stream) {
      for (; at + step <= end; at += step) {
        prefetch(in, min_of(at + 2048, bytes));
        stream_lanes(out + at, load_lanes<Floats>(in + at, Full{}));
      }
      finish_streaming();
    }
    __builtin_memcpy(out + at, in + at, end - at);
  });
}

}  // namespace
}  // namespace xbench::cpu
