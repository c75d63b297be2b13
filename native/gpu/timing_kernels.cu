#include "gpu/dispatch.h"
#include "gpu/row_group.h"
#include "gpu/timing_kernels.h"

namespace xbench::gpu {
namespace {

// Two byte ranges. They are accessed as vectors if both addresses are aligned, and the rest as
// single bytes.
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
struct Elementwise {
  using Params = Ranges;

  // One item per thread, because memory is fastest when it is read in address order.
  XB_DEVICE static void run(const Params& p) {
    const size_t i = group_index();
    if (i < p.vectors) {
      Job::visit(reinterpret_cast<uint4*>(p.a)[i], reinterpret_cast<uint4*>(p.b)[i], p.flag);
    } else if (const size_t byte = i + p.vectors * (kVectorBytes - 1); byte < p.bytes) {
      Job::visit(p.a[byte], p.b[byte], p.flag);
    }
  }

  static int start(const Params& p, void* stream) {
    Limits limits;
    if (const int status = current_limits(limits)) return status;
    const size_t items = p.bytes - p.vectors * (kVectorBytes - 1);
    return launch<Elementwise>(plan_elementwise(items, limits), p, stream);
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

// The store almost never happens. It keeps the compiler from removing the loads.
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

constexpr Grid kOneThread{{1, 1, 1}, {1, 1}, LaunchKind::kPlain, 0};

}  // namespace

int launch_copy(void* to, const void* from, size_t bytes, void* stream) {
  return Elementwise<Copy>::start(ranges(to, from, bytes, nullptr), stream);
}

int launch_compare(const void* a, const void* b, size_t bytes, uint32_t* differ, void* stream) {
  return Elementwise<Compare>::start(ranges(a, b, bytes, differ), stream);
}

int launch_evict(const void* buffer, size_t bytes, uint32_t* sink, void* stream) {
  return Elementwise<Evict>::start(ranges(buffer, buffer, bytes, sink), stream);
}

int launch_spin(uint64_t ticks, void* stream) { return launch<Spin>(kOneThread, ticks, stream); }

int launch_empty(void* stream) { return launch<Empty>(kOneThread, 0, stream); }

}  // namespace xbench::gpu
