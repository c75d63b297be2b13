// What the shared kernels need from a vendor. The vendor's <primitives.h> has the device side, and
// the host side is declared here: docs/kernels.md.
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
constexpr int kLineBytes = 128;
constexpr int kMaxThreads = 1024;
constexpr int kMaxWarps = 32;
constexpr int kClusterSizes = 5;  // the powers of two from 1
constexpr int kMaxCluster = 1 << (kClusterSizes - 1);

// The size of a message between the blocks of a cluster, and of an Mbarrier.
constexpr int kSlotBytes = 8;

enum class Cache {
  kNormal,
  kOnce,    // evicted first: slower for plain streaming, so use it only to protect other data
  kInOrder  // normal, and the compiler may not move the load past a store
};

// The largest grid along x (AMD counts the threads in 32 bits), and along y or z.
constexpr int64_t kMaxGridLength = (1 << 23) - 1;
constexpr int64_t kMaxGridSide = 65535;

// Elements in one vector access.
template <class T>
constexpr int kVector = kVectorBytes / sizeof(T);

struct Limits {
  int warp;
  int sm_count;                  // compute units on AMD
  int cluster;                   // the most blocks in a cluster: 1 where there are none
  int cooperative_shared_bytes;  // per block; 0 if the device has no cooperative launch
  // How many clusters of 2^i blocks run at once, with an SM for each block. Large ones leave some
  // SMs unused.
  int resident_clusters[kClusterSizes];
};

// Which blocks are guaranteed to run at the same time: none, those of a cluster, or all. A
// dependent launch is a plain one that may overlap the kernel before it, on a device with clusters.
enum class LaunchKind { kPlain, kClusters, kCooperative, kDependent };

struct Grid {
  unsigned blocks[3];
  unsigned threads[2];
  LaunchKind launch_kind;
  size_t shared_bytes;
};

// These return 0 or the runtime's error code.
int current_limits(Limits& limits);
int launch_kernel(const void* kernel, const Grid& grid, void* params, void* stream);

}  // namespace xbench::gpu
