// Runs a kernel one block, cluster or whole grid at a time, with a fiber for each thread. It
// refuses what hardware would: bad grids, unaligned or stray vectors, and barriers that some thread
// never reaches.
#include <parking.h>
#include <primitives.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace xbench::gpu {

Index3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t kStackBytes = 24 << 10;
constexpr size_t kUsualSharedBytes = 48 << 10;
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
};

Limits limits{32, 4, 1, 0};
std::map<const char*, size_t> tensors;
std::vector<std::unique_ptr<Fiber>> fibers;
Block blocks[kMaxCluster];
Barrier grid_barrier;
Together together;
jmp_buf scheduler;
Fiber* fiber;
Block* block;
unsigned thread, block_threads, cluster_blocks;
uint64_t opened, expected_messages;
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

void meet(Barrier& barrier, unsigned count) {
  const uint64_t next = barrier.passes + 1;
  if (++barrier.arrived == count) barrier = {0, next};
  wait_until(barrier.passes, next);
}

void fiber_main() {
  for (;;) {
    yield();
    kernel.call(kernel.kernel, kernel_params);
    fiber->batches.clear();
    fiber->done = true;
    --block->running;
  }
}

// ucontext only starts a fiber: its own switch makes a system call every time.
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

// Each warp runs as far as it can before the next starts, which shows up a missing barrier.
bool run_warp(unsigned first_block, unsigned rank, unsigned first_thread) {
  bool moved = false;
  for (bool again = true; again;) {
    again = false;
    for (thread = first_thread; thread < first_thread + limits.warp; ++thread) {
      fiber = fibers[rank * block_threads + thread].get();
      if (fiber->done || (fiber->waits_on && *fiber->waits_on < fiber->waits_for)) continue;
      block = blocks + rank;
      blockIdx.x = (first_block + rank) % gridDim.x;
      if (together == Together::kGrid) blockIdx.y = rank / gridDim.x;
      threadIdx = {thread % blockDim.x, thread / blockDim.x, 0};
      resume();
      moved = again = true;
    }
  }
  return moved;
}

void run_cluster(unsigned first_block) {
  opened = 0;
  for (unsigned i = 0; i < cluster_blocks * block_threads; ++i) fibers[i]->done = false;
  for (unsigned rank = 0; rank < cluster_blocks; ++rank) {
    blocks[rank].running = block_threads;
    std::memset(blocks[rank].shared, kPoison, std::min(shared_bytes + 4096, kSharedBytes));
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (unsigned rank = 0; rank < cluster_blocks; ++rank) {
      for (unsigned first = 0; first < block_threads; first += limits.warp) {
        moved |= run_warp(first_block, rank, first);
      }
    }
  }
  for (unsigned rank = 0; rank < cluster_blocks; ++rank) {
    if (blocks[rank].running) fault("threads wait for ever");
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

}  // namespace

int warp_width() { return limits.warp; }

uint32_t exchange(uint32_t value, int lane_mask, int bit) {
  Warp& warp = block->warps[thread / limits.warp];
  const int lane = thread % limits.warp;
  uint32_t* values = warp.values[warp.barrier.passes % 2];
  values[lane] = value;
  meet(warp.barrier, limits.warp);
  return values[(lane & lane_mask) ^ bit];
}

void sync_block() { meet(block->barrier, block_threads); }

void sync_grid() {
  if (together != Together::kGrid) fault("blocks meet that may not run together");
  meet(grid_barrier, cluster_blocks * block_threads);
}

void copy_to_shared(void* to, const void* from, bool valid) {
  if (!valid) return;
  check_vector(from);
  std::memset(to, kPoison, kVectorBytes);
  fiber->open_copies.push_back({to, from});
}

void close_copies() { fiber->batches.push_back(std::exchange(fiber->open_copies, {})); }

void land_copies(size_t pending) {
  for (; fiber->batches.size() > pending; fiber->batches.pop_front()) {
    for (Copy copy : fiber->batches.front()) std::memcpy(copy.to, copy.from, kVectorBytes);
  }
}

void* shared_memory() { return block->shared; }

void load_shared(uint32_t* words, const void* from) {
  const size_t offset = static_cast<const unsigned char*>(from) - block->shared;
  if (offset % kVectorBytes || offset >= shared_bytes) return fault("a bad shared vector");
  std::memcpy(words, from, kVectorBytes);
}

void check_vector(const void* address, int bytes) {
  const char* start = static_cast<const char*>(address);
  if (reinterpret_cast<uintptr_t>(address) % bytes) fault("an unaligned vector");
  auto tensor = tensors.upper_bound(start);
  if (tensor == tensors.begin() || (--tensor, start + bytes > tensor->first + tensor->second)) {
    fault("a vector outside every tensor");
  }
}

void cluster_open(Inbox* inboxes, int count, unsigned messages) {
  if (together != Together::kClusters) fault("no cluster to open");
  if (thread == 0) std::memset(inboxes, 0, count * sizeof(Inbox));
  expected_messages = messages;
  ++opened;
  wait_until(opened, cluster_blocks * block_threads);
}

void cluster_send_bytes(void* slot, Inbox* inbox, unsigned rank, const void* message) {
  if (rank >= cluster_blocks || !blocks[rank].running) return fault("a message to no block");
  const ptrdiff_t away = blocks[rank].shared - block->shared;
  std::memcpy(static_cast<char*>(slot) + away, message, kSlotBytes);
  reinterpret_cast<Inbox*>(reinterpret_cast<char*>(inbox) + away)->received += 1;
}

void cluster_receive(Inbox* inbox) {
  wait_until(inbox->received, expected_messages);
  if (inbox->received != expected_messages) fault("more messages than were expected");
}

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

int current_limits(Limits& out) {
  out = limits;
  return 0;
}

int launch_kernel(const void* handle, const Grid& grid, void* params, void* /*stream*/) {
  gridDim = {grid.blocks[0], grid.blocks[1], grid.blocks[2]};
  blockDim = {grid.threads[0], grid.threads[1], 1};
  block_threads = blockDim.x * blockDim.y;
  together = grid.together;
  const bool whole = together == Together::kGrid;
  cluster_blocks = whole                             ? gridDim.x * gridDim.y * gridDim.z
                   : together == Together::kClusters ? gridDim.x
                                                     : 1;
  kernel = *static_cast<const Handle*>(handle);
  kernel_params = params;
  shared_bytes = grid.shared_bytes;
  if (block_threads == 0 || int(block_threads) > kernel.most_threads ||
      block_threads % limits.warp || uint64_t{gridDim.x} * block_threads > UINT32_MAX ||
      gridDim.y > 65535 || gridDim.z > 65535 ||
      int(cluster_blocks) > (whole ? limits.processors : limits.cluster) ||
      grid.shared_bytes > (whole ? limits.parking_bytes : kUsualSharedBytes)) {
    fault("a grid that the device cannot run");
  }
  if (dry) return std::exchange(faulted, false);
  if (cluster_blocks > kMaxCluster) fault("more blocks at once than the model has");
  while (!faulted && fibers.size() < cluster_blocks * block_threads) add_fiber();
  blockIdx = {};
  if (whole && !faulted) run_cluster(0);
  for (; !whole && blockIdx.z < gridDim.z; ++blockIdx.z) {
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
extern "C" void model_reset(int warp, int processors, int cluster, int parking_bytes,
                            bool dry_run) {
  dry = dry_run;
  limits = {warp, processors, cluster, parking_bytes};
  tensors.clear();
}

extern "C" void model_add_tensor(const char* start, size_t bytes) { tensors[start] = bytes; }

#pragma GCC visibility pop

}  // namespace xbench::gpu
