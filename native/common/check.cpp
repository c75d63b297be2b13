#include "common/check.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/late_producer.h"

namespace xbench {
namespace {

std::string download_bytes(Device& device, const char* from, size_t bytes) {
  std::string data(bytes, 0);
  device.download(data.data(), from, bytes);
  return data;
}

// Checks the guard bands around the first `slots` slots. Returns the fault, or an empty string.
std::string guard_band_fault(Device& device, const OperandCopies& copies, size_t slots) {
  for (size_t i = 0; i <= slots; ++i) {
    const std::string band = download_bytes(device, copies.band(i), copies.band_bytes(i));
    const size_t at = band.find_first_not_of(static_cast<char>(copies.band_value()));
    if (at == band.npos) continue;
    // A write to a band between two copies is blamed on the nearer copy.
    const bool before = i == 0 || (i < slots && at > band.size() / 2);
    return "wrote out of bounds, into the guard band " +
           std::string(before ? "before " : "after ") + copies.operand.name;
  }
  return "";
}

std::string operand_fault(Device& device, const OperandCopies& copies, size_t ran) {
  const Role role = copies.operand.role;
  const size_t slots = role == Role::kInput ? copies.slots : ran;
  // Comparing the allocation with itself, shifted by one slot, compares every copy and every guard
  // band with the next one in a single call.
  const bool identical = role != Role::kRandomOutput &&
                         (slots == 1 || device.equal(copies.slot(0), copies.slot(1),
                                                     (slots - 1) * copies.stride_bytes));
  const std::string band = guard_band_fault(device, copies, identical ? 1 : slots);
  if (!band.empty() || identical || role == Role::kRandomOutput) return band;
  if (role == Role::kInput) return "changed its input " + copies.operand.name;
  return "launches on the same inputs disagree on " + copies.operand.name;
}

// The length from which two independent dropout masks are equal with a probability of at most
// 2^-80.
double min_mask_length(float drop) {
  // A kernel may round the drop probability to a multiple of 2^-16.
  const double rarer = std::min<double>(drop, 1 - drop) - 0x1p-16;
  if (rarer <= 0) return INFINITY;
  return std::ceil(-80 / std::log2(1 - 2 * rarer * (1 - rarer)));
}

}  // namespace

std::string run_and_check(Device& device, Rotation& rotation, Timer& timer) {
  const size_t ran = std::min(timer.launches(), rotation.copies());
  const double length = min_mask_length(rotation.c().drop);
  const OperandCopies* keep = nullptr;
  for (const OperandCopies& copies : rotation.operands()) {
    const Operand& operand = copies.operand;
    if (operand.name == "keep" && static_cast<double>(operand.count) >= length) keep = &copies;
  }

  // This comes first, as it overwrites outputs. Its fault is named last, as any other would cause
  // it.
  const std::string early = early_access_fault(device, rotation);

  // Dropout runs two batches. A kernel that keeps its random counter on the host repeats its masks
  // only when the graph is replayed.
  const size_t batches = keep ? 2 : 1;
  std::set<std::string> masks;
  for (size_t batch = 0; batch < batches; ++batch) {
    rotation.poison_outputs();
    timer.run_batch();
    for (size_t i = 0; keep && i < ran; ++i) {
      masks.insert(download_bytes(device, keep->slot(i), static_cast<size_t>(length)));
    }
  }

  for (const OperandCopies& copies : rotation.operands()) {
    const std::string fault = operand_fault(device, copies, ran);
    if (!fault.empty()) return fault;
  }
  if (keep && masks.size() < batches * ran) return "two launches gave the same dropout mask";
  return early;
}

}  // namespace xbench
