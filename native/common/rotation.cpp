#include "common/rotation.h"

#include <algorithm>
#include <cstring>

#include "common/errors.h"

namespace xbench {
namespace {

constexpr size_t kAlignment = 512;
constexpr size_t kCacheMultiple = 4;

size_t aligned(size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

std::string in_mib(size_t bytes) { return std::to_string((bytes + (1 << 19)) >> 20) + " MiB"; }

Unsupported too_large(const Device& device, size_t bytes) {
  return Unsupported("the case needs " + in_mib(bytes) + " of memory, but " + device.name() +
                     " has " + in_mib(device.free_bytes()) + " free: use a smaller shape");
}

}  // namespace

Buffer::Buffer(Device& device, size_t bytes) {
  void* memory = device.allocate(bytes + kAlignment);
  if (!memory) throw too_large(device, bytes);
  memory_.reset(memory, [&device](void* start) { device.release(start); });
  data_ = reinterpret_cast<char*>(aligned(reinterpret_cast<uintptr_t>(memory)));
}

void Evictor::evict() {
  const size_t bytes = aligned(std::max<size_t>(1, kCacheMultiple * device_.cache_bytes()));
  if (!buffer_) {
    buffer_ = std::make_unique<Buffer>(device_, bytes);
    // Pages that were never written all map to one zero page, so reading them would evict nothing.
    device_.fill(buffer_->data(), 1, bytes);
  }
  device_.evict(buffer_->data(), bytes);
}

Rotation::Rotation(Device& device, const Case& c)
    : device_(device), case_(c), workspace_(device, XBENCH_WORKSPACE_BYTES) {
  const std::vector<Operand> operands = operands_of(case_);
  size_t moved = 0, copies = 1;
  for (const Operand& operand : operands) moved += operand.bytes();
  if (!c.hot && !device.emulated() && moved > 0) {
    copies = std::max<size_t>(1, (kCacheMultiple * device.cache_bytes() + moved - 1) / moved);
    full_ = copies <= kMaxCopies;
    copies = std::min(copies, kMaxCopies);
  }

  const auto slots = [&](const Operand& operand) {
    return copies + (operand.role == Role::kInput);
  };
  const auto stride_bytes = [](const Operand& operand) {
    return aligned(operand.bytes()) + kGuardBytes;
  };
  const auto span = [&](const Operand& it) { return kGuardBytes + slots(it) * stride_bytes(it); };
  size_t needed = 0;
  for (const Operand& operand : operands) needed += span(operand);
  if (needed > device.free_bytes()) throw too_large(device, needed);

  xbench_args args = args_of(case_);
  args.stream = device.stream();
  args.workspace = workspace_.data();
  device.fill(args.workspace, 0, XBENCH_WORKSPACE_BYTES);
  args_.assign(copies, args);
  for (const Operand& operand : operands) {
    operands_.push_back(
        {operand, slots(operand), stride_bytes(operand), Buffer(device, span(operand))});
    const OperandCopies& added = operands_.back();
    // Filling the whole buffer also makes a CPU take its page faults now, before anything is timed.
    device.fill(added.buffer.data(), added.band_value(), span(operand));
    for (size_t i = 0; i < copies; ++i) {
      const void* pointer = added.slot(copies - 1 - i);
      std::memcpy(reinterpret_cast<char*>(&args_[i]) + operand.field, &pointer, sizeof pointer);
    }
  }
}

void Rotation::write_input(const OperandCopies& input, const void* data, size_t bytes) {
  const size_t total = input.operand.bytes();
  if (total == 0) return;
  char* original = input.slot(copies());
  device_.upload(original, data, bytes);
  for (size_t done = bytes; done < total; done *= 2) {
    device_.launch_copy(original + done, original, std::min(done, total - done));
  }
  for (size_t i = 0; i < copies(); ++i) device_.launch_copy(input.slot(i), original, total);
}

void Rotation::poison_outputs() {
  for (const OperandCopies& output : operands_) {
    const Operand& operand = output.operand;
    if (operand.role == Role::kInput || operand.count == 0) continue;
    // 0xFF bytes are NaN in every float type, and neither 0 nor 1 in a mask. Quantisation never
    // gives 0x80 (-128).
    const unsigned char poison = operand.element == Element::kInt8 ? 0x80 : 0xFF;
    for (size_t i = 0; i < copies(); ++i) device_.fill(output.slot(i), poison, operand.bytes());
  }
}

void Rotation::launch(size_t first, size_t count) {
  const size_t copy_bytes = operands_.empty() ? 0 : operands_[0].operand.bytes();
  for (size_t done = 0, at = first % copies(); done < count; ++done) {
    const xbench_args& args = args_[at];
    if (++at == copies()) at = 0;
    if (args.op != XBENCH_OTHER) {
      const int status = xbench_launch(&args);
      if (status == XBENCH_OK) continue;
      if (status == XBENCH_UNSUPPORTED) throw Unsupported("the kernel does not support this case");
      throw std::runtime_error("the launch failed: " + device_.error_string(status));
    }
    if (copy_bytes > 0) {
      device_.launch_copy(args.y, args.x, copy_bytes);
    } else {
      device_.launch_empty();
    }
  }
}

}  // namespace xbench
