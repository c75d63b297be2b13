#include "common/check.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace xbench {
namespace {

std::string download_bytes(Device& device, const char* from, size_t bytes) {
  std::string data(bytes, 0);
  device.download(data.data(), from, bytes);
  return data;
}

// Looks at the bands around the first `slots` slots.
std::string broken_band(Device& device, const Copies& copies, size_t slots) {
  for (size_t i = 0; i <= slots; ++i) {
    const std::string band = download_bytes(device, copies.band(i), copies.band_bytes(i));
    const size_t at = band.find_first_not_of(static_cast<char>(copies.band_value()));
    if (at == band.npos) continue;
    // A band between two copies is named for the nearer one.
    const bool before = i == 0 || (i < slots && at > band.size() / 2);
    return "wrote out of bounds, into the guard band " +
           std::string(before ? "before " : "after ") + copies.operand.name;
  }
  return "";
}

std::string operand_fault(Device& device, const Copies& copies, size_t ran) {
  const Role role = copies.operand.role;
  const size_t slots = role == Role::kInput ? copies.slots : ran;
  // Against itself shifted by one slot, the allocation compares every copy and band with the next.
  const bool alike =
      role != Role::kRandomOutput &&
      (slots == 1 || device.equal(copies.slot(0), copies.slot(1), (slots - 1) * copies.pitch));
  const std::string band = broken_band(device, copies, alike ? 1 : slots);
  if (!band.empty() || alike || role == Role::kRandomOutput) return band;
  if (role == Role::kInput) return "changed its input " + copies.operand.name;
  return "launches on the same inputs disagree on " + copies.operand.name;
}

// How many elements two sound masks cannot share, but for a chance of 2^-80.
double telling_length(float drop) {
  // A kernel may resolve drop no finer than 2^-16.
  const double rarer = std::min<double>(drop, 1 - drop) - 0x1p-16;
  if (rarer <= 0) return INFINITY;
  return std::ceil(-80 / std::log2(1 - 2 * rarer * (1 - rarer)));
}

}  // namespace

std::string run_and_check(Device& device, Rotation& rotation, Timer& timer) {
  const size_t ran = std::min(timer.launches(), rotation.copies());
  const double length = telling_length(rotation.c().drop);
  const Copies* keep = nullptr;
  for (const Copies& copies : rotation.operands()) {
    const Operand& operand = copies.operand;
    if (operand.name == "keep" && static_cast<double>(operand.count) >= length) keep = &copies;
  }

  // Dropout runs twice, since a counter kept on the host would repeat only when a graph does.
  const size_t batches = keep ? 2 : 1;
  std::set<std::string> masks;
  for (size_t batch = 0; batch < batches; ++batch) {
    rotation.poison_outputs();
    timer.run_batch();
    for (size_t i = 0; keep && i < ran; ++i) {
      masks.insert(download_bytes(device, keep->slot(i), static_cast<size_t>(length)));
    }
  }

  for (const Copies& copies : rotation.operands()) {
    const std::string fault = operand_fault(device, copies, ran);
    if (!fault.empty()) return fault;
  }
  if (keep && masks.size() < batches * ran) return "two launches gave the same dropout mask";
  return "";
}

}  // namespace xbench
