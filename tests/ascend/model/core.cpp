#include "core.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <stdexcept>

namespace model {
namespace {

// NaN as any float.
constexpr char kPoison = '\xFF';
const char* const kPipeNames[] = {"a copy in", "a vector instruction", "a copy out"};

Core* current = nullptr;
std::map<uintptr_t, int64_t> line_owners;

}  // namespace

void fault(const std::string& rule) { throw std::runtime_error("host model: " + rule); }

Core& core() { return *current; }

void run_on_cores(int64_t count, const std::function<void()>& kernel) {
  line_owners.clear();
  for (int64_t index = 0; index < count; ++index) {
    Core one(index, count);
    current = &one;
    kernel();
    one.finish();
  }
}

void claim_cache_line(const void* address) {
  const auto owner = line_owners.emplace(reinterpret_cast<uintptr_t>(address) / 64, core().index);
  require(owner.first->second == core().index, "two cores use SetValue on one 64-byte cache line");
}

Core::Core(int64_t index, int64_t count) : index(index), count(count) {
  memory_.reserve(kUnifiedBytes);
}

int Core::add_buffer(int64_t bytes, int queue) {
  require(bytes > 0, "a buffer is empty");
  require(buffers_.size() < kMaxBuffers, "more than 64 buffers");
  const int64_t start = memory_.size();
  bytes = (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
  require(start + bytes <= kUnifiedBytes, "the buffers exceed the unified buffer's 188160 bytes");
  memory_.resize(start + bytes, kPoison);
  blocks_.resize(memory_.size() / kBlockBytes);
  buffers_.push_back({start, bytes, queue, queue < 0 ? kHeld : kFree, 0, {}});
  return static_cast<int>(buffers_.size()) - 1;
}

Place Core::reserve(int64_t bytes) {
  const int buffer = add_buffer(bytes, -1);
  return {buffer, 0, buffers_[buffer].start};
}

Place Core::slice(const Place& place, int64_t bytes) const {
  require(place.buffer >= 0, "a tensor is sliced before it has a buffer");
  const Buffer& buffer = buffers_[place.buffer];
  require(place.offset + bytes < buffer.start + buffer.bytes, "a slice starts outside its buffer");
  return {place.buffer, place.generation, place.offset + bytes};
}

int Core::make_queue(int position, Pipe producer, Pipe consumer, int depth, int buffers,
                     int64_t bytes) {
  queue_buffers_.at(position) += buffers;
  require(queue_buffers_[position] <= kMaxQueueBuffers, "more than 8 queue buffers at a position");
  const int queue = static_cast<int>(queues_.size());
  queues_.push_back({producer, consumer, depth, static_cast<int>(buffers_.size()), buffers, 0, {}});
  for (int i = 0; i < buffers; ++i) add_buffer(bytes, queue);
  return queue;
}

Core::Queue& Core::queue_at(int queue) {
  require(queue >= 0, "a queue is used before InitBuffer");
  return queues_[queue];
}

Core::Buffer& Core::held(const Place& place) {
  require(place.buffer >= 0, "a tensor has no buffer");
  Buffer& buffer = buffers_[place.buffer];
  require(buffer.state == kHeld && buffer.generation == place.generation,
          "a tensor is used after it was queued or freed");
  return buffer;
}

Place Core::take(int index, Pipe waiter) {
  Buffer& buffer = buffers_[index];
  for (int pipe = 0; pipe < kPipes; ++pipe) {
    known_[waiter][pipe] = std::max(known_[waiter][pipe], buffer.handed_over[pipe]);
  }
  buffer.state = kHeld;
  return {index, buffer.generation, buffer.start};
}

void Core::hand_over(int queue, const Place& place, Pipe signaller, State state) {
  Buffer& buffer = held(place);
  require(buffer.queue == queue, "a tensor is given to a queue that it is not from");
  buffer.state = state;
  buffer.handed_over = known_[signaller];
  buffer.handed_over[signaller] = issued_[signaller];
}

Place Core::allocate(int index) {
  Queue& queue = queue_at(index);
  for (int tried = 0; tried < queue.buffers; ++tried) {
    const int at = queue.first + queue.next;
    queue.next = (queue.next + 1) % queue.buffers;
    Buffer& buffer = buffers_[at];
    if (buffer.state != kFree) continue;
    ++buffer.generation;
    std::memset(&memory_[buffer.start], kPoison, buffer.bytes);
    return take(at, queue.producer);
  }
  fault("AllocTensor finds no free buffer");
}

void Core::enqueue(int index, const Place& place) {
  Queue& queue = queue_at(index);
  require(static_cast<int>(queue.waiting.size()) < queue.depth, "EnQue passes the queue's depth");
  hand_over(index, place, queue.producer, kQueued);
  queue.waiting.push_back(place.buffer);
}

Place Core::dequeue(int index) {
  Queue& queue = queue_at(index);
  require(!queue.waiting.empty(), "DeQue finds the queue empty");
  const int buffer = queue.waiting.front();
  queue.waiting.erase(queue.waiting.begin());
  return take(buffer, queue.consumer);
}

void Core::release(int index, const Place& place) {
  hand_over(index, place, queue_at(index).consumer, kFree);
}

void Core::finish() const {
  for (const Buffer& buffer : buffers_) {
    require(buffer.queue < 0 || buffer.state == kFree, "a tensor is never freed");
  }
}

void Core::begin_instruction(Pipe pipe) {
  pipe_ = pipe;
  ++issued_[pipe];
}

void Core::barrier(Pipe pipe) { known_[pipe][pipe] = issued_[pipe]; }

int64_t Core::locate(const Place& operand, int64_t from, int64_t bytes) {
  const Buffer& buffer = held(operand);
  require(operand.offset % kBlockBytes == 0, "an operand is not aligned to 32 bytes");
  const int64_t start = operand.offset + from;
  require(start >= buffer.start && start + bytes <= buffer.start + buffer.bytes,
          "an operand runs past the end of its buffer");
  return start;
}

void Core::require_order(const Clock& accesses, bool own_is_fine) const {
  const int64_t *access = accesses.data(), *known = known_[pipe_].data();
  for (int pipe = 0; pipe < kPipes; ++pipe) {
    if (access[pipe] <= known[pipe]) continue;
    if (pipe == pipe_ && access[pipe] == issued_[pipe]) {
      require(own_is_fine, "an instruction reads what it has itself just written");
      continue;
    }
    fault(std::string(kPipeNames[pipe_]) + " races with " + kPipeNames[pipe] +
          (pipe == pipe_ ? ": they need a barrier" : ": they need a queue"));
  }
}

const char* Core::read(const Place& operand, int64_t from, int64_t bytes, bool carried) {
  const int64_t start = locate(operand, from, bytes);
  for (int64_t block = start / kBlockBytes; block * kBlockBytes < start + bytes; ++block) {
    require_order(blocks_[block].written, carried);
    blocks_[block].read[pipe_] = issued_[pipe_];
  }
  return memory_.data() + start;
}

char* Core::write(const Place& operand, int64_t from, int64_t bytes) {
  const int64_t start = locate(operand, from, bytes);
  for (int64_t block = start / kBlockBytes; block * kBlockBytes < start + bytes; ++block) {
    require_order(blocks_[block].written, true);
    require_order(blocks_[block].read, true);
    blocks_[block].written[pipe_] = issued_[pipe_];
  }
  return memory_.data() + start;
}

}  // namespace model
