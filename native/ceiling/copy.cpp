// The copy that measures a CPU's bandwidth ceiling. It is compiled alone, so that a run does not
// have to build a demo for it.
#include <cstddef>
#include <cstring>
#if defined(__AVX__)
#include <immintrin.h>
#endif

namespace {

constexpr size_t kLineBytes = 64;

// Streaming stores bypass the cache, which saves reading each line before it is overwritten.
void copy_piece(char* to, const char* from, size_t bytes, [[maybe_unused]] bool stream) {
#if defined(__AVX__)
  if (stream) {
    for (size_t at = 0; at < bytes; at += sizeof(__m256i)) {
      const __m256i lanes = _mm256_load_si256(reinterpret_cast<const __m256i*>(from + at));
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at), lanes);
    }
    return _mm_sfence();
  }
#endif
  std::memcpy(to, from, bytes);
}

void copy(char* to, const char* from, size_t bytes, int threads, bool stream) {
  if (threads == 1) return copy_piece(to, from, bytes, stream);
  const size_t lines = bytes / kLineBytes;
#pragma omp parallel for num_threads(threads)
  for (int piece = 0; piece < threads; ++piece) {
    const size_t begin = lines * piece / threads * kLineBytes;
    const size_t end = lines * (piece + 1) / threads * kLineBytes;
    copy_piece(to + begin, from + begin, end - begin, stream);
  }
}

}  // namespace

// Runs `launches` copies on the rotation's buffers, starting at `first` and wrapping round.
// Addresses and sizes are multiples of the cache line.
extern "C" void xbench_copy_batch(char* const* to, const char* const* from, int copies, int first,
                                  int launches, size_t bytes, int threads, int stream) {
  for (int step = 0; step < launches; ++step) {
    const int at = (first + step) % copies;
    copy(to[at], from[at], bytes, threads, stream);
  }
}
