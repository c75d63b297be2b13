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

// One operand's allocation: guard band, copy, guard band, copy, …, guard band. An input has one
// extra slot that no launch uses, so that the check has the original data to compare with. The gaps
// between strided rows hold the bands' value, and are compared as part of the input.
struct OperandCopies {
  Operand operand;
  size_t slots, stride_bytes;
  Buffer buffer;

  char* slot(size_t index) const { return buffer.data() + kGuardBytes + index * stride_bytes; }
  // There is a guard band before every slot and after the last. Padding counts as part of the band.
  char* band(size_t index) const {
    return index ? slot(index - 1) + operand.span_bytes() : buffer.data();
  }
  size_t band_bytes(size_t index) const {
    return index ? stride_bytes - operand.span_bytes() : kGuardBytes;
  }
  // A read past the end of an input gives NaN. Outputs have a different value, so that a kernel
  // that copies an input's guard band into an output's is detected.
  unsigned char band_value() const { return operand.role == Role::kInput ? 0xFF : 0xA5; }
};

// Evicts the cache by reading a large buffer, which is kept from case to case.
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
  static constexpr size_t kMaxCopies = 128;

  Rotation(Device& device, const Case& c);
  Rotation(const Rotation&) = delete;

  const Case& c() const { return case_; }
  const std::vector<OperandCopies>& operands() const { return operands_; }
  size_t copies() const { return args_.size(); }
  // False if kMaxCopies is too few to keep the cache cold, so that the timer must also evict it.
  // Always true for a hot cache, and for a case without operands.
  bool full() const { return full_; }

  // Rewrites every copy of an input from dense data, which is repeated if it is too short.
  void write_input(const OperandCopies& input, const void* data, size_t bytes);
  void poison_outputs();
  // Launches on `count` copies in turn, starting at `first` and wrapping round. The first copy is
  // in the last slot: kernels often prefetch past the end of their input, and going downwards keeps
  // that from warming the next launch's input.
  void launch(size_t first, size_t count);
  // The copy at which `count` launches start if they are to use the first slots, which are checked.
  size_t start_of_batch(size_t count) const { return count < copies() ? copies() - count : 0; }

 private:
  Device& device_;
  const Case case_;
  bool full_ = true;
  Buffer workspace_;
  std::vector<OperandCopies> operands_;
  std::vector<xbench_args> args_;
};

}  // namespace xbench
