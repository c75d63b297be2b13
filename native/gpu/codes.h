// From float32 values to one-byte codes, and the scale between them.
#pragma once

#include "gpu/statistics.h"

namespace xbench::gpu {

// A reduction would drop a NaN. It passes on an infinity, which scale_for() turns into NaN.
XB_DEVICE Maximum reducible(float largest) { return {fminf(largest, INFINITY)}; }

// Divides with one correction step, which is much faster than a division and almost always
// correctly rounded. The correction is needed because a largest value that equals the largest code
// must give a scale of exactly 1.
XB_DEVICE float scale_for(float largest, float largest_code, float inverse_largest_code,
                          float least = FLT_MIN) {
  const float rough = largest * inverse_largest_code;
  const float error = fmaf(-largest_code, rough, largest);
  return larger_magnitude(least, fmaf(error, inverse_largest_code, rough));
}

// The products must be within the range of the codes.
template <int N>
XB_DEVICE Pack<uint8_t, N> int8_codes(const Floats<N>& v, float inverse_scale) {
  // Adding 1.5 * 2^23 rounds to the nearest integer, ties to even, and leaves it in the low bits.
  uint32_t codes[N];
  XB_UNROLL
  for (int i = 0; i < N; ++i) codes[i] = as_bits(fmaf(v.at[i], inverse_scale, 12582912.f));
  return low_bytes(codes);
}

template <int N>
XB_DEVICE Pack<uint8_t, N> saturated_int8_codes(Floats<N> v) {
  XB_UNROLL
  for (float& value : v.at) value = fminf(fmaxf(value, -127.f), 127.f);
  return int8_codes(v, 1.f);
}

// e4m3fn without the hardware's conversion. The code is in the low byte.
XB_DEVICE uint32_t e4m3_code(float value) {
  constexpr uint32_t kSmallestNormal = (127 - 6) << 23;
  const float size = fminf(fabsf(value), 448.f);
  const uint32_t power = as_bits(fmaxf(size, as_float(kSmallestNormal))) & 0x7f800000u;
  // Adding 2^20 times that power of two rounds to eighths of it, and leaves their number in the low
  // bits. A normal number has 8 to 16, which carries into the exponent as it should.
  const uint32_t eighths = as_bits(fmaf(as_float(power), 1048576.f, size));
  const uint32_t code = eighths + ((power - kSmallestNormal) >> 20);
  return (value != value ? 0x7f : code) | (as_bits(value) >> 24 & 0x80);
}

// In the device's own fp8 dtype. Rounds to nearest even and saturates, and a NaN stays NaN.
template <int N>
XB_DEVICE Pack<uint8_t, N> fp8_codes(const Floats<N>& v) {
  if constexpr (kConvertsToFp8) {
    Pack<uint8_t, N> pack;
    XB_UNROLL
    for (int i = 0; i < N; i += 4) {
      pack.word[i / 4] =
          convert_to_fp8(v.at[i], v.at[(i + 1) % N], v.at[(i + 2) % N], v.at[(i + 3) % N]);
    }
    return pack;
  } else {
    uint32_t codes[N];
    XB_UNROLL
    for (int i = 0; i < N; ++i) codes[i] = e4m3_code(v.at[i]);
    return low_bytes(codes);
  }
}

}  // namespace xbench::gpu
