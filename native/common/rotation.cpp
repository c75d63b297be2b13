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

size_t workspace_bytes(const Case& c) {
  return c.is_backward() ? XBENCH_BACKWARD_WORKSPACE_BYTES : XBENCH_WORKSPACE_BYTES;
}

void upload_dense(Device& device, char* to, size_t total, const char* data, size_t bytes) {
  device.upload(to, data, bytes);
  for (size_t done = bytes; done < total; done *= 2) {
    device.launch_copy(to + done, to, std::min(done, total - done));
  }
}

// Many rows are laid out on the host and go in one upload, as an upload for each would be slow.
void upload_strided(Device& device, char* to, const OperandCopies& input, const char* data,
                    size_t bytes) {
  constexpr size_t kPieceBytes = size_t{16} << 20;
  const Operand& operand = input.operand;
  const size_t size = size_of(operand.element), rows = operand.count / operand.width;
  const size_t row_bytes = operand.width * size, stride_bytes = row_bytes + operand.gap * size;
  const size_t piece_rows = std::clamp<size_t>(kPieceBytes / stride_bytes, 1, rows);
  const auto span_of = [&](size_t count) { return (count - 1) * stride_bytes + row_bytes; };
  std::vector<char> piece(span_of(piece_rows), static_cast<char>(input.band_value()));
  for (size_t first = 0; first < rows; first += piece_rows) {
    const size_t count = std::min(piece_rows, rows - first);
    for (size_t row = 0; row < count; ++row) {
      for (size_t done = 0, part; done < row_bytes; done += part) {
        const size_t from = ((first + row) * row_bytes + done) % bytes;
        part = std::min(row_bytes - done, bytes - from);
        std::memcpy(&piece[row * stride_bytes + done], data + from, part);
      }
    }
    device.upload(to + first * stride_bytes, piece.data(), span_of(count));
  }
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
    : device_(device), case_(c), workspace_(device, workspace_bytes(c)) {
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
    return aligned(operand.span_bytes()) + kGuardBytes;
  };
  const auto span = [&](const Operand& it) { return kGuardBytes + slots(it) * stride_bytes(it); };
  size_t needed = 0;
  for (const Operand& operand : operands) needed += span(operand);
  if (needed > device.free_bytes()) throw too_large(device, needed);

  xbench_args args = args_of(case_);
  args.stream = device.stream();
  args.workspace = workspace_.data();
  device.fill(args.workspace, 0, workspace_bytes(c));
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
  const size_t total = input.operand.span_bytes();
  if (total == 0) return;
  char* original = input.slot(copies());
  if (input.operand.gap) {
    upload_strided(device_, original, input, static_cast<const char*>(data), bytes);
  } else {
    upload_dense(device_, original, total, static_cast<const char*>(data), bytes);
  }
  for (size_t i = 0; i < copies(); ++i) device_.launch_copy(input.slot(i), original, total);
}

void Rotation::poison_outputs() {
  for (const OperandCopies& output : operands_) {
    const Operand& operand = output.operand;
    if (operand.role == Role::kInput || operand.count == 0) continue;
    // 0xFF bytes are neither 0 nor 1 in a mask, and NaN in every float type but e4m3fnuz, whose NaN
    // is 0x80. Quantisation to int8 never gives 0x80 (-128).
    const bool is_code = operand.element == Element::kInt8 || operand.element == Element::kFp8Fnuz;
    const unsigned char poison = is_code ? 0x80 : 0xFF;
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
