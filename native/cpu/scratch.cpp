#include "cpu/scratch.h"

#include <cstdlib>
#include <cstring>

namespace xbench::cpu {
namespace {

struct Block {
  void* memory = nullptr;
  size_t bytes = 0;
  ~Block() { std::free(memory); }
};

}  // namespace

float* scratch(Scratch kind, int64_t floats) {
  // A block larger than this is freed when a later case needs less than half of it.
  constexpr size_t kKeptBytes = size_t{16} << 20;
  thread_local Block blocks[3];
  Block& block = blocks[static_cast<int>(kind)];
  const size_t bytes = static_cast<size_t>(floats) * sizeof(float) + 64;
  if (bytes > block.bytes || (block.bytes > kKeptBytes && bytes < block.bytes / 2)) {
    std::free(block.memory);
    if (posix_memalign(&block.memory, 64, bytes) != 0) block.memory = nullptr;
    block.bytes = block.memory ? bytes : 0;
    // Lanes past the end of a row are computed and then discarded. Uninitialised memory could hold
    // subnormals there, which are slow.
    if (block.memory) std::memset(block.memory, 0, bytes);
  }
  return static_cast<float*>(block.memory);
}

}  // namespace xbench::cpu
