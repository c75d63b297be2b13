// One vector core: its unified buffer, and which of its pipes have waited for which.
//
// Instructions run immediately and in program order, so a race never shows in the results. Races
// are found with vector clocks instead: an access must be ordered after every earlier access that
// it conflicts with.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace model {

constexpr int64_t kUnifiedBytes = 188160, kBlockBytes = 32, kVectorCores = 40;
constexpr int kMaxBuffers = 64, kMaxQueueBuffers = 8, kMaxRepeats = 255;

// Ends the kernel. The next wait for the stream fails with this text.
[[noreturn]] void fault(const std::string& rule);

inline void require(bool kept, const char* rule) {
  if (!kept) fault(rule);
}

enum Pipe { kCopyIn, kVector, kCopyOut, kPipes };
// For each pipe, the number of its last instruction that is known to have finished.
using Clock = std::array<int64_t, kPipes>;

// What a LocalTensor points at.
struct Place {
  int buffer = -1;
  int64_t generation = 0;  // counts the buffer's allocations, to detect a use after free
  int64_t offset = 0;
};

class Core {
 public:
  Core(int64_t index, int64_t count);

  const int64_t index, count;

  Place reserve(int64_t bytes);
  Place slice(const Place& place, int64_t bytes) const;
  int make_queue(int position, Pipe producer, Pipe consumer, int depth, int buffers, int64_t bytes);
  Place allocate(int queue);
  void enqueue(int queue, const Place& place);
  Place dequeue(int queue);
  void release(int queue, const Place& place);
  // Faults if a queue's buffer has not been freed.
  void finish() const;

  void begin_instruction(Pipe pipe);
  void barrier(Pipe pipe);
  // These check an access by the current instruction, `from` bytes past an operand's start.
  // With `carried`, it may read what its own earlier repeats wrote.
  const char* read(const Place& operand, int64_t from, int64_t bytes, bool carried = false);
  char* write(const Place& operand, int64_t from, int64_t bytes);

 private:
  enum State { kFree, kHeld, kQueued };
  struct Buffer {
    int64_t start, bytes;
    int queue;
    State state;
    int64_t generation;
    Clock handed_over;
  };
  struct Queue {
    Pipe producer, consumer;
    int depth, first, buffers, next;
    std::vector<int> waiting;
  };
  struct Block {
    Clock read, written;
  };

  int add_buffer(int64_t bytes, int queue);
  Queue& queue_at(int queue);
  Buffer& held(const Place& place);
  Place take(int buffer, Pipe waiter);
  void hand_over(int queue, const Place& place, Pipe signaller, State state);
  int64_t locate(const Place& operand, int64_t from, int64_t bytes);
  void require_order(const Clock& accesses, bool own_is_fine) const;

  std::vector<char> memory_;
  std::vector<Block> blocks_;
  std::vector<Buffer> buffers_;
  std::vector<Queue> queues_;
  std::array<int, 3> queue_buffers_{};
  std::array<Clock, kPipes> known_{};
  Clock issued_{};
  Pipe pipe_ = kVector;
};

// The core on which the calling kernel runs.
Core& core();

// Runs a kernel on each core in turn. Throws std::runtime_error for a broken rule.
void run_on_cores(int64_t count, const std::function<void()>& kernel);

// Records a scalar store, which goes through the core's own cache.
void claim_cache_line(const void* address);

// The rest is in acl.cpp.
void require_device_memory(const void* start, int64_t bytes);
void launch(int64_t cores, void* stream, std::function<void()> kernel);
int64_t read_cycle_counter();

}  // namespace model
