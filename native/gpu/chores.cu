#include <algorithm>

#include "gpu/chores.h"
#include "gpu/dispatch.h"

namespace xbench::gpu {
namespace {

constexpr unsigned kThreads = 256;
constexpr size_t kMaxBlocks = 1 << 22;

// Whole vectors where both addresses allow it, and then single bytes.
struct Ranges {
  char* a;
  char* b;
  size_t vectors;
  size_t bytes;
  uint32_t* flag;
};

Ranges ranges(const void* a, const void* b, size_t bytes, uint32_t* flag) {
  const auto both = reinterpret_cast<uintptr_t>(a) | reinterpret_cast<uintptr_t>(b);
  return {static_cast<char*>(const_cast<void*>(a)), static_cast<char*>(const_cast<void*>(b)),
          both % kVectorBytes ? 0 : bytes / kVectorBytes, bytes, flag};
}

template <class Job>
struct Sweep {
  using Params = Ranges;

  XB_DEVICE static void run(const Params& p) {
    const size_t first = size_t{blockIdx.x} * kThreads + threadIdx.x;
    const size_t step = size_t{gridDim.x} * kThreads;
    XB_ROLLED
    for (size_t i = first; i < p.vectors; i += step) {
      Job::visit(reinterpret_cast<uint4*>(p.a)[i], reinterpret_cast<uint4*>(p.b)[i], p.flag);
    }
    XB_ROLLED
    for (size_t i = p.vectors * kVectorBytes + first; i < p.bytes; i += step) {
      Job::visit(p.a[i], p.b[i], p.flag);
    }
  }

  static int start(const Params& p, void* stream) {
    const size_t items = p.vectors ? p.vectors : p.bytes;
    const size_t blocks = std::clamp<size_t>((items + kThreads - 1) / kThreads, 1, kMaxBlocks);
    return launch<Sweep>({{unsigned(blocks), 1, 1}, {kThreads, 1}, false, 0}, p, stream);
  }
};

struct Copy {
  template <class Item>
  XB_DEVICE static void visit(Item& to, const Item& from, uint32_t*) {
    to = from;
  }
};

struct Compare {
  XB_DEVICE static void visit(uint4 a, uint4 b, uint32_t* differ) {
    if ((a.x ^ b.x) | (a.y ^ b.y) | (a.z ^ b.z) | (a.w ^ b.w)) *differ = 1;
  }
  XB_DEVICE static void visit(char a, char b, uint32_t* differ) {
    if (a != b) *differ = 1;
  }
};

// The unlikely store keeps the loads from being optimised away.
struct Evict {
  XB_DEVICE static void visit(uint4 a, const uint4&, uint32_t* sink) {
    if ((a.x ^ a.y ^ a.z ^ a.w) == 0x9E3779B9u) *sink = 1;
  }
  XB_DEVICE static void visit(char, char, uint32_t*) {}
};

struct Spin {
  using Params = uint64_t;

  XB_DEVICE static void run(Params ticks) {
    const uint64_t start = clock_ticks();
    while (clock_ticks() - start < ticks) {
    }
  }
};

struct Empty {
  using Params = int;

  XB_DEVICE static void run(Params) {}
};

constexpr Grid kOneThread{{1, 1, 1}, {1, 1}, false, 0};

}  // namespace

int launch_copy(void* to, const void* from, size_t bytes, void* stream) {
  return Sweep<Copy>::start(ranges(to, from, bytes, nullptr), stream);
}

int launch_compare(const void* a, const void* b, size_t bytes, uint32_t* differ, void* stream) {
  return Sweep<Compare>::start(ranges(a, b, bytes, differ), stream);
}

int launch_evict(const void* buffer, size_t bytes, uint32_t* sink, void* stream) {
  return Sweep<Evict>::start(ranges(buffer, buffer, bytes, sink), stream);
}

int launch_spin(uint64_t ticks, void* stream) { return launch<Spin>(kOneThread, ticks, stream); }

int launch_empty(void* stream) { return launch<Empty>(kOneThread, 0, stream); }

}  // namespace xbench::gpu
