// Runs a kernel one block, cluster or whole grid at a time, with a fiber for each thread. It
// reports what would fail on hardware: invalid grids, unaligned or out-of-bounds vectors, and
// barriers that some thread never reaches.
#include <async_copy.h>
#include <primitives.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "gpu/codes.h"

namespace xbench::gpu {

Index3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t kStackBytes = 24 << 10;
constexpr size_t kDefaultSharedBytes = 48 << 10;
constexpr size_t kSharedBytes = 228 << 10;
constexpr unsigned char kPoison = 0xff;  // NaN as a float

struct Barrier {
  unsigned arrived = 0;
  uint64_t passes = 0;
};

struct Warp {
  Barrier barrier;
  uint32_t values[2][64];
};

struct Block {
  Barrier barrier;
  Warp warps[kMaxWarps];
  unsigned running;
  alignas(16) unsigned char shared[kSharedBytes];
};

struct Copy {
  void* to;
  const void* from;
};

struct Fiber {
  jmp_buf context;
  std::unique_ptr<char[]> stack;
  bool done;
  const uint64_t* waits_on;
  uint64_t waits_for;
  std::vector<Copy> open_copies;
  std::deque<std::vector<Copy>> batches;
  bool waited_for_previous_kernel = false;
};

Limits limits{32, 4, 1, 0, {4}};
const char* partials;
std::map<const char*, size_t> tensors;
std::vector<std::unique_ptr<Fiber>> fibers;
Block blocks[kMaxCluster];
Barrier grid_barrier;
LaunchKind launch_kind;
jmp_buf scheduler;
Fiber* fiber;
Block* block;
unsigned thread, block_threads, cluster_blocks;
uint64_t initialised_threads, expected_messages;
size_t shared_bytes;
Handle kernel;
const void* kernel_params;
bool faulted, dry;

void fault(const char* what) {
  if (!faulted) std::fprintf(stderr, "GPU model: %s\n", what);
  faulted = true;
}

void yield() {
  if (!_setjmp(fiber->context)) _longjmp(scheduler, 1);
}

void wait_until(const uint64_t& counter, uint64_t value) {
  fiber->waits_on = &counter;
  fiber->waits_for = value;
  if (counter < value) yield();
  fiber->waits_on = nullptr;
}

void arrive_and_wait(Barrier& barrier, unsigned count) {
  const uint64_t next = barrier.passes + 1;
  if (++barrier.arrived == count) barrier = {0, next};
  wait_until(barrier.passes, next);
}

void fiber_main() {
  for (;;) {
    yield();
    kernel.call(kernel.kernel, kernel_params);
    fiber->batches.clear();
    fiber->waited_for_previous_kernel = false;
    fiber->done = true;
    --block->running;
  }
}

// ucontext is used only to start a fiber, because swapcontext makes a system call on every switch.
__attribute__((noinline)) void add_fiber() {
  fiber = fibers
              .emplace_back(new Fiber{
                  {}, std::unique_ptr<char[]>(new char[kStackBytes]), true, nullptr, 0, {}, {}})
              .get();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber->stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) void resume() {
  if (!_setjmp(scheduler)) _longjmp(fiber->context, 1);
}

// Each warp runs as far as it can before the next one starts, which exposes a missing barrier.
bool run_warp(unsigned first_block, unsigned rank, unsigned first_thread) {
  bool progressed = false;
  for (bool again = true; again;) {
    again = false;
    for (thread = first_thread; thread < first_thread + limits.warp; ++thread) {
      fiber = fibers[rank * block_threads + thread].get();
      if (fiber->done || (fiber->waits_on && *fiber->waits_on < fiber->waits_for)) continue;
      block = blocks + rank;
      blockIdx.x = (first_block + rank) % gridDim.x;
      if (launch_kind == LaunchKind::kCooperative) blockIdx.y = rank / gridDim.x;
      threadIdx = {thread % blockDim.x, thread / blockDim.x, 0};
      resume();
      progressed = again = true;
    }
  }
  return progressed;
}

void run_cluster(unsigned first_block) {
  initialised_threads = 0;
  for (unsigned i = 0; i < cluster_blocks * block_threads; ++i) fibers[i]->done = false;
  for (unsigned rank = 0; rank < cluster_blocks; ++rank) {
    blocks[rank].running = block_threads;
    std::memset(blocks[rank].shared, kPoison, std::min(shared_bytes + 4096, kSharedBytes));
  }
  for (bool progressed = true; progressed;) {
    progressed = false;
    for (unsigned rank = 0; rank < cluster_blocks; ++rank) {
      for (unsigned first = 0; first < block_threads; first += limits.warp) {
        progressed |= run_warp(first_block, rank, first);
      }
    }
  }
  for (unsigned rank = 0; rank < cluster_blocks; ++rank) {
    if (blocks[rank].running) fault("deadlock: some threads never finish");
    for (size_t i = shared_bytes; i < std::min(shared_bytes + 4096, kSharedBytes); ++i) {
      if (blocks[rank].shared[i] != kPoison) fault("a write past the end of shared memory");
    }
  }
}

uint32_t to_float16(float value) {
  const uint32_t sign = as_bits(value) >> 31 << 15;
  const float size = std::fabs(value);
  if (!(size < 65520)) return sign | (std::isnan(size) ? 0x7e00 : 0x7c00);
  const int exponent = std::max(int(as_bits(size) >> 23) - 127, -14);
  return sign | (((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent))));
}

uint32_t to_bfloat16(float value) {
  const uint32_t bits = as_bits(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

uint32_t to_e4m3fnuz(float value) {
  if (std::isnan(value)) return 0x80;
  const float size = std::fmin(std::fabs(value), 240.f);
  const int exponent = std::max(int(as_bits(size) >> 23) - 127, -7);
  const int code = ((exponent + 7) << 3) + int(std::nearbyint(std::ldexp(size, 3 - exponent)));
  return value < 0 && code ? code | 0x80 : code;
}

}  // namespace

int warp_width() { return limits.warp; }

uint32_t exchange(uint32_t value, int lane_mask, int bit) {
  Warp& warp = block->warps[thread / limits.warp];
  const int lane = thread % limits.warp;
  uint32_t* values = warp.values[warp.barrier.passes % 2];
  values[lane] = value;
  arrive_and_wait(warp.barrier, limits.warp);
  return values[(lane & lane_mask) ^ bit];
}

void sync_block() { arrive_and_wait(block->barrier, block_threads); }

void sync_grid() {
  if (launch_kind != LaunchKind::kCooperative) fault("a grid barrier without a cooperative launch");
  arrive_and_wait(grid_barrier, cluster_blocks * block_threads);
}

void wait_for_previous_kernel() { fiber->waited_for_previous_kernel = true; }

void discard_line(void* line) {
  const bool waited = std::exchange(fiber->waited_for_previous_kernel, true);
  check_vector(line, kLineBytes);
  fiber->waited_for_previous_kernel = waited;
  std::memset(line, kPoison, kLineBytes);
}

void copy_to_shared(void* to, const void* from, bool valid) {
  if (!valid) return;
  check_vector(from);
  std::memset(to, kPoison, kVectorBytes);
  fiber->open_copies.push_back({to, from});
}

void commit_copies() { fiber->batches.push_back(std::exchange(fiber->open_copies, {})); }

void complete_copies(size_t pending) {
  for (; fiber->batches.size() > pending; fiber->batches.pop_front()) {
    for (Copy copy : fiber->batches.front()) std::memcpy(copy.to, copy.from, kVectorBytes);
  }
}

void* shared_memory() { return block->shared; }

void load_shared(uint32_t* words, const void* from) {
  const size_t offset = static_cast<const unsigned char*>(from) - block->shared;
  if (offset % kVectorBytes || offset >= shared_bytes)
    return fault("an unaligned or out-of-bounds vector in shared memory");
  std::memcpy(words, from, kVectorBytes);
}

void check_vector(const void* address, int bytes) {
  const char* start = static_cast<const char*>(address);
  if (reinterpret_cast<uintptr_t>(address) % bytes) fault("an unaligned vector");
  auto tensor = tensors.upper_bound(start);
  if (tensor == tensors.begin() || (--tensor, start + bytes > tensor->first + tensor->second)) {
    return fault("a vector outside every tensor");
  }
  if (tensor->first == partials && launch_kind == LaunchKind::kDependent &&
      !fiber->waited_for_previous_kernel) {
    fault("a read of what the previous kernel may still be writing");
  }
}

void cluster_init(Mbarrier* mbarriers, int count, unsigned messages) {
  if (launch_kind != LaunchKind::kClusters) fault("cluster_init without a cluster launch");
  if (thread == 0) std::memset(mbarriers, 0, count * sizeof(Mbarrier));
  expected_messages = messages;
  ++initialised_threads;
  wait_until(initialised_threads, cluster_blocks * block_threads);
}

void cluster_send_bytes(void* slot, Mbarrier* mbarrier, unsigned rank, const void* message) {
  if (rank >= cluster_blocks || !blocks[rank].running)
    return fault("a message to a block that is not running");
  const ptrdiff_t offset_bytes = blocks[rank].shared - block->shared;
  std::memcpy(static_cast<char*>(slot) + offset_bytes, message, kSlotBytes);
  reinterpret_cast<Mbarrier*>(reinterpret_cast<char*>(mbarrier) + offset_bytes)->received += 1;
}

void cluster_receive_again(Mbarrier* mbarrier, unsigned exchange, unsigned messages) {
  const uint64_t total = exchange * uint64_t{messages} + expected_messages;
  wait_until(mbarrier->received, total);
  if (mbarrier->received != total) fault("more messages than were expected");
}

void cluster_receive(Mbarrier* mbarrier) { cluster_receive_again(mbarrier, 0, 0); }

float widen_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float size = std::ldexp(float(exponent ? fraction + 1024 : fraction), std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

uint32_t narrow_pair(Half, float low, float high) {
  return to_float16(low) | to_float16(high) << 16;
}

uint32_t narrow_pair(BFloat16, float low, float high) {
  return to_bfloat16(low) | to_bfloat16(high) << 16;
}

uint32_t convert_to_fp8(float a, float b, float c, float d) {
  const auto code = device_has_fnuz() ? to_e4m3fnuz : e4m3_code;
  return join_bytes(code(a), code(b), code(c), code(d));
}

int current_limits(Limits& out) {
  out = limits;
  return 0;
}

int launch_kernel(const void* handle, const Grid& grid, void* params, void* /*stream*/) {
  gridDim = {grid.blocks[0], grid.blocks[1], grid.blocks[2]};
  blockDim = {grid.threads[0], grid.threads[1], 1};
  block_threads = blockDim.x * blockDim.y;
  launch_kind = grid.launch_kind;
  const bool cooperative = launch_kind == LaunchKind::kCooperative;
  cluster_blocks = cooperative                            ? gridDim.x * gridDim.y * gridDim.z
                   : launch_kind == LaunchKind::kClusters ? gridDim.x
                                                          : 1;
  kernel = *static_cast<const Handle*>(handle);
  kernel_params = params;
  shared_bytes = grid.shared_bytes;
  if (block_threads == 0 || int(block_threads) > kernel.max_threads ||
      block_threads % limits.warp || uint64_t{gridDim.x} * block_threads > UINT32_MAX ||
      (launch_kind == LaunchKind::kDependent && limits.cluster == 1) || gridDim.y > 65535 ||
      gridDim.z > 65535 || int(cluster_blocks) > (cooperative ? limits.sm_count : limits.cluster) ||
      grid.shared_bytes > (cooperative ? limits.cooperative_shared_bytes : kDefaultSharedBytes)) {
    fault("a grid that the device cannot run");
  }
  if (dry) return std::exchange(faulted, false);
  if (cluster_blocks > kMaxCluster) fault("more blocks at once than the model has");
  while (!faulted && fibers.size() < cluster_blocks * block_threads) add_fiber();
  blockIdx = {};
  if (cooperative && !faulted) run_cluster(0);
  for (; !cooperative && blockIdx.z < gridDim.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (unsigned x = 0; x < gridDim.x && !faulted; x += cluster_blocks) {
        run_cluster(x);
      }
    }
  }
  if (!faulted) return 0;
  // Fibers may have stopped in the middle of the kernel.
  fibers.clear();
  for (Block& each : blocks) each = {};
  grid_barrier = {};
  faulted = false;
  return 1;
}

#pragma GCC visibility push(default)

// Chooses the device, and forgets the tensors. A dry run checks the grids and runs nothing.
extern "C" void model_reset(int warp, int sm_count, int cluster, int cooperative_shared_bytes,
                            bool dry_run) {
  dry = dry_run;
  limits = {warp, sm_count, cluster, cooperative_shared_bytes, {}};
  for (int i = 0; i < kClusterSizes; ++i) limits.resident_clusters[i] = std::max(sm_count >> i, 1);
  tensors.clear();
  partials = nullptr;
}

extern "C" void model_add_tensor(const char* start, size_t bytes) { tensors[start] = bytes; }

// A tensor that one kernel of a launch writes for the next.
extern "C" void model_add_partials(const char* start, size_t bytes) {
  tensors[partials = start] = bytes;
}

#pragma GCC visibility pop

}  // namespace xbench::gpu
