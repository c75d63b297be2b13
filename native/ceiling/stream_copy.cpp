// One candidate for a CPU's ceiling, compiled alone so that a run need not build a demo for it.
// Its stores go past the cache, which spares reading each line before it is overwritten.
#include <cstddef>
#include <cstring>
#if defined(__AVX__)
#include <immintrin.h>
#endif

namespace {

void copy_piece(char* to, const char* from, size_t bytes) {
#if defined(__AVX__)
  for (size_t at = 0; at < bytes; at += sizeof(__m256i)) {
    const __m256i lanes = _mm256_load_si256(reinterpret_cast<const __m256i*>(from + at));
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at), lanes);
  }
  _mm_sfence();
#else
  std::memcpy(to, from, bytes);
#endif
}

}  // namespace

// The addresses and the size are multiples of a 64-byte line.
extern "C" void xbench_stream_copy(char* to, const char* from, size_t bytes, int threads) {
  const size_t lines = bytes / 64;
#pragma omp parallel for num_threads(threads)
  for (int piece = 0; piece < threads; ++piece) {
    const size_t begin = lines * piece / threads * 64, end = lines * (piece + 1) / threads * 64;
    copy_piece(to + begin, from + begin, end - begin);
  }
}
