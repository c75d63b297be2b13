// The 16-bit floats on a host, by integer arithmetic: not every compiler has types for them.
// Without branches, so that loops over them vectorise. Narrowing rounds to nearest even.
#pragma once

#include <cstdint>
#include <cstring>

namespace xbench {

inline uint32_t bits_of(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline float float_of(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline uint16_t to_bfloat16(float value) {
  const uint32_t bits = bits_of(value);
  return value != value ? 0x7FC0 : static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

inline uint16_t to_float16(float value) {
  const uint32_t bits = bits_of(value), size = bits & 0x7FFFFFFF;
  // Adding 0.5 lines a subnormal's last place up with the float's, so the addition rounds it.
  const uint32_t subnormal = bits_of(float_of(size) + 0.5f) - 0x3F000000;
  const uint32_t normal = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
  const uint32_t special = size > 0x7F800000 ? 0x7E00 : 0x7C00;
  const uint32_t result = size >= 0x47800000 ? special : size < 0x38800000 ? subnormal : normal;
  return static_cast<uint16_t>(result | (bits >> 16 & 0x8000));
}

}  // namespace xbench
