#include "common/late_producer.h"

#include <algorithm>

namespace xbench {
namespace {

// A kernel starts at one end of a tensor, so hiding the ends is enough, and bounds time and memory.
constexpr size_t kEndBytes = size_t{1} << 20;
constexpr double kLateUs = 500;

// No kernel of a model writes these, so they may be read early.
bool is_weight(const Operand& operand) {
  return operand.name == "weight" || operand.name == "bias" || operand.name == "x_scale" ||
         operand.name == "scale";
}

}  // namespace

std::string early_access_fault(Device& device, Rotation& rotation) {
  auto* accelerator = dynamic_cast<Accelerator*>(&device);
  if (!accelerator || device.emulated() || !accelerator->dependent_launch()) return "";
  DependentLaunch& dependent = *accelerator->dependent_launch();
  const auto launch = [&] { rotation.launch(rotation.start_of_batch(1), 1); };
  device.synchronize();
  launch();

  const Buffer saved(device, 2 * kEndBytes * rotation.operands().size());
  char* unused = saved.data();
  std::vector<HiddenRange> hidden, repeatable;
  for (const OperandCopies& copies : rotation.operands()) {
    if (is_weight(copies.operand)) continue;
    const auto hide = [&](size_t offset, size_t bytes) {
      if (bytes == 0) return;
      char* data = copies.slot(0) + offset;
      device.launch_copy(unused, data, bytes);
      device.fill(data, 0xFF, bytes);
      hidden.push_back({data, unused, bytes});
      if (copies.operand.role == Role::kOutput) repeatable.push_back(hidden.back());
      unused += kEndBytes;
    };
    const size_t bytes = copies.operand.span_bytes(), head = std::min(bytes, kEndBytes);
    const size_t tail = std::min(bytes - head, kEndBytes);
    hide(0, head);
    hide(bytes - tail, tail);
  }
  device.synchronize();
  dependent.launch_producer(kLateUs, hidden);
  launch();

  const bool wrote = dependent.written_early();
  const auto same = [&](const HiddenRange& it) {
    return device.equal(it.data, it.saved, it.bytes);
  };
  if (!wrote && std::all_of(repeatable.begin(), repeatable.end(), same)) return "";
  return std::string("does not wait for its producer: it ") +
         (wrote ? "wrote its outputs" : "read its inputs") +
         " while the kernel before it was still running. With programmatic dependent launch, call "
         "cudaGridDependencySynchronize() before any access but a read of the weights";
}

}  // namespace xbench
