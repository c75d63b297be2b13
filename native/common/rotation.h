// The copies of a case's operands that launches rotate through: docs/method.md.
#pragma once

#include <memory>
#include <vector>

#include "common/case.h"
#include "common/device.h"

namespace xbench {

constexpr size_t kGuardBytes = 4096;

// Device memory, aligned to 512 bytes. Throws Unsupported when memory is short.
class Buffer {
 public:
  Buffer(Device& device, size_t bytes);
  char* data() const { return data_; }

 private:
  std::shared_ptr<void> memory_;
  char* data_;
};

// One operand's allocation: band, copy, band, copy, …, band. An input has one slot more than there
// are copies, which no launch is given, so that the check has the original to compare with.
struct Copies {
  Operand operand;
  size_t slots, pitch;
  Buffer buffer;

  char* slot(size_t index) const { return buffer.data() + kGuardBytes + index * pitch; }
  // A band lies before every slot and after the last. Padding counts as part of it.
  char* band(size_t index) const {
    return index ? slot(index - 1) + operand.bytes() : buffer.data();
  }
  size_t band_bytes(size_t index) const { return index ? pitch - operand.bytes() : kGuardBytes; }
  // A read past an input meets NaN. An output's bands differ, so that copying one over shows.
  unsigned char band_value() const { return operand.role == Role::kInput ? 0xFF : 0xA5; }
};

// What is read to push a case out of the cache. It is kept from case to case.
class Evictor {
 public:
  explicit Evictor(Device& device) : device_(device) {}
  void evict();

 private:
  Device& device_;
  std::unique_ptr<Buffer> buffer_;
};

class Rotation {
 public:
  static constexpr size_t kMostCopies = 128;

  Rotation(Device& device, const Case& c);
  Rotation(const Rotation&) = delete;

  const Case& c() const { return case_; }
  const std::vector<Copies>& operands() const { return operands_; }
  size_t copies() const { return args_.size(); }
  // Whether there is no need to evict so as to be cold: it is full, hot, or has no operands.
  bool full() const { return full_; }

  // Rewrites every copy of an input. Data shorter than the operand is repeated.
  void write_input(const Copies& input, const void* data, size_t bytes);
  void poison_outputs();
  // Launches on `count` copies in turn, from `first`, going round.
  void launch(size_t first, size_t count);
  // Makes the first copy that of the last slot, and so on.
  void reverse();

 private:
  Device& device_;
  const Case case_;
  bool full_ = true;
  Buffer workspace_;
  std::vector<Copies> operands_;
  std::vector<xbench_args> args_;
};

}  // namespace xbench
