// What the shared kernels ask of a vendor. Its <primitives.h> has the device side, and the host
// side is declared here: docs/kernels.md.
#pragma once

#include <cstddef>
#include <cstdint>

namespace xbench::gpu {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

constexpr int kVectorBytes = 16;
constexpr int kMaxThreads = 1024;
constexpr int kMaxWarps = 32;
constexpr int kMaxCluster = 16;

// The size of a message between the blocks of a cluster, and of an Inbox.
constexpr int kSlotBytes = 8;

enum class Cache {
  kNormal,
  kOnce,    // first to leave the caches: slower for a plain stream, so only to protect other data
  kInOrder  // normal, and the compiler may not move the load past a store
};

// Along x, where AMD counts threads in 32 bits, and along y or z.
constexpr int64_t kMaxGridLength = (1 << 23) - 1;
constexpr int64_t kMaxGridSide = 65535;

// Elements in one vector access.
template <class T>
constexpr int kVector = kVectorBytes / sizeof(T);

struct Limits {
  int warp;
  int processors;
  int cluster;        // the most blocks in a cluster: 1 where there are none
  int parking_bytes;  // the most shared memory for a block, or 0 if a grid's blocks cannot meet
};

// What is sure to run at the same time.
enum class Together { kBlocks, kClusters, kGrid };

struct Grid {
  unsigned blocks[3];
  unsigned threads[2];
  Together together;
  size_t shared_bytes;
};

// These return 0 or the runtime's error code.
int current_limits(Limits& limits);
int launch_kernel(const void* kernel, const Grid& grid, void* params, void* stream);

}  // namespace xbench::gpu
