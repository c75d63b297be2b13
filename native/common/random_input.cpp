#include "common/random_input.h"

#include <algorithm>
#include <cstring>

namespace xbench {
namespace {

// SplitMix64's finaliser.
uint64_t mix64(uint64_t z) {
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

// Truncates, which is as good as rounding for random data. `value` is in float16's range.
uint32_t encode(float value, Element element) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  if (element == Element::kBfloat16) return bits >> 16;
  if (element != Element::kFloat16) return bits;
  const uint32_t size = bits & 0x7FFFFFFF;
  return size < 0x38800000 ? 0 : (bits >> 16 & 0x8000) | (size - 0x38000000) >> 13;
}

}  // namespace

std::vector<unsigned char> random_input(const Operand& operand, uint64_t seed) {
  // The data repeats after a prime number of aligned blocks, so that the repeats do not line up
  // with rows.
  constexpr size_t kMaxElements = 509 * 512;
  const std::string& name = operand.name;
  const bool is_mask = name == "mask";
  const auto [low, high] = name == "weight" || name == "x_scale" || name == "rstd"
                               ? std::pair(0.5f, 1.5f)
                           : name == "scale" ? std::pair(0.03f, 0.06f)
                           : name == "mean"  ? std::pair(-0.1f, 0.1f)
                                             : std::pair(-2.0f, 2.0f);
  const size_t count = std::min(operand.count, kMaxElements), size = size_of(operand.element);
  const uint64_t key = mix64(mix64(seed) + operand.field);
  std::vector<unsigned char> data(count * size);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t random = mix64(key + i * 0x9E3779B97F4A7C15);
    const float unit = static_cast<float>(random >> 40) * 0x1p-24f;
    const float value = is_mask ? (unit < 0.1f ? -16 : 0) : low + (high - low) * unit;
    const uint64_t bits = size == 1 ? random : encode(value, operand.element);
    for (size_t byte = 0; byte < size; ++byte) data[i * size + byte] = bits >> 8 * byte & 0xFF;
  }
  return data;
}

}  // namespace xbench
