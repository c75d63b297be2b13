#include "instructions.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace model {
namespace {

constexpr int64_t kBlockFloats = 8, kRepeatFloats = 64, kMaxBursts = 4095;

int64_t size_of(Type type) { return type == Type::kFloat ? 4 : type == Type::kInt8 ? 1 : 2; }

void begin_arithmetic(const Operand& to) {
  require(to.type != Type::kBfloat16, "there is no bfloat16 arithmetic");
  require(to.type == Type::kFloat, "only float arithmetic is modelled");
  core().begin_instruction(kVector);
}

void require_repeats(int64_t lanes, int64_t repeats) {
  require(repeats >= 1 && repeats <= kMaxRepeats, "an instruction repeats 1 to 255 times");
  require(lanes >= 1 && lanes <= kRepeatFloats, "a mask covers 1 to 64 floats");
}

void require_same_or_apart(const Place& a, int64_t a_bytes, const Place& b, int64_t b_bytes) {
  const bool same = a.offset == b.offset && a_bytes == b_bytes;
  require(same || a.offset + a_bytes <= b.offset || b.offset + b_bytes <= a.offset,
          "a destination overlaps a source in part");
}

const float* floats_to_read(const Operand& operand, int64_t from, int64_t count,
                            bool carried = false) {
  return reinterpret_cast<const float*>(core().read(operand.place, from, count * 4, carried));
}

float* floats_to_write(const Operand& operand, int64_t from, int64_t count) {
  return reinterpret_cast<float*>(core().write(operand.place, from, count * 4));
}

int64_t block_offset(const Operand& operand, int64_t repeat, int64_t block) {
  return (repeat * operand.repeat_stride + block * operand.block_stride) * kBlockBytes;
}

float apply(Operation op, float a, float b) {
  switch (op) {
    case Operation::kAdd:
      return a + b;
    case Operation::kSub:
      return a - b;
    case Operation::kMul:
      return a * b;
    case Operation::kDiv:
      return a / b;
    case Operation::kMax:
      // NaN propagates, so that poison is never lost.
      return a != a || a > b ? a : b;
    case Operation::kAbs:
      return std::fabs(a);
    case Operation::kExp:
      return std::exp(a);
    case Operation::kSqrt:
      return std::sqrt(a);
    case Operation::kRsqrt:
      fault("Rsqrt is imprecise: use Sqrt and Div");
    default:
      return b;
  }
}

// Converts from the definition of each format, so that it is independent of any kernel's own
// conversion.
struct Format {
  int fraction_bits, min_exponent;
  uint16_t infinity;
};

Format format_of(Type type) {
  return type == Type::kHalf ? Format{10, -14, 0x7C00} : Format{7, -126, 0x7F80};
}

float widen(Format format, uint16_t bits) {
  const int size = bits & 0x7FFF, steps = std::max((size >> format.fraction_bits) - 1, 0);
  float value = size == format.infinity ? INFINITY : NAN;
  if (size < format.infinity) {
    value = std::ldexp(static_cast<float>(size - (steps << format.fraction_bits)),
                       steps + format.min_exponent - format.fraction_bits);
  }
  return bits & 0x8000 ? -value : value;
}

uint16_t narrow(Format format, float value) {
  int size = format.infinity | (value != value ? 1 : 0);
  if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), format.min_exponent);
    const float units =
        std::nearbyint(std::ldexp(std::fabs(value), format.fraction_bits - exponent));
    const int steps = exponent - format.min_exponent;
    size = std::min(size, (steps << format.fraction_bits) + static_cast<int>(units));
  }
  return static_cast<uint16_t>(size | (std::signbit(value) ? 0x8000 : 0));
}

float get(Type type, const char* data, int64_t i) {
  if (type == Type::kFloat) return reinterpret_cast<const float*>(data)[i];
  return widen(format_of(type), reinterpret_cast<const uint16_t*>(data)[i]);
}

void put(Type type, char* data, int64_t i, float value) {
  if (type == Type::kFloat) {
    reinterpret_cast<float*>(data)[i] = value;
  } else if (type == Type::kInt8) {
    // Poison becomes -128, which quantisation never gives.
    const float code = value != value ? -128 : std::clamp(std::nearbyint(value), -128.0f, 127.0f);
    reinterpret_cast<int8_t*>(data)[i] = static_cast<int8_t>(code);
  } else {
    reinterpret_cast<uint16_t*>(data)[i] = narrow(format_of(type), value);
  }
}

// The part of the Atlas A2's table of casts that is between these types.
bool castable(Type to, Type from, Rounding rounding) {
  const bool rounds = rounding == Rounding::CAST_RINT;
  if (from == Type::kFloat) {
    return to == Type::kHalf || (rounds && (to == Type::kBfloat16 || to == Type::kFloat));
  }
  if (from == Type::kHalf && to == Type::kInt8) return true;
  return (from == Type::kHalf || from == Type::kBfloat16) && to == Type::kFloat && !rounds;
}

// Calls `move` with each burst's offsets in the unified buffer and in global memory.
template <typename Move>
void each_burst(Pipe pipe, const void* global, const Bursts& bursts, Move move) {
  require(bursts.count >= 1 && bursts.count <= kMaxBursts, "a copy has 1 to 4095 blocks");
  require(bursts.bytes >= 1, "a copy is empty");
  const int64_t padded = (bursts.bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes;
  const int64_t global_step = bursts.bytes + bursts.global_gap_bytes;
  require_device_memory(global, (bursts.count - 1) * global_step + bursts.bytes);
  core().begin_instruction(pipe);
  for (int64_t i = 0; i < bursts.count; ++i) {
    move(i * (padded + bursts.local_gap_blocks * kBlockBytes), i * global_step, padded);
  }
}

}  // namespace

void over_count(Operation op, const Operand& to, const Operand* a, const Operand* b, float scalar,
                int64_t count) {
  begin_arithmetic(to);
  require(count >= 1, "an instruction has no elements");
  const auto source = [&](const Operand* operand) -> const float* {
    if (!operand) return nullptr;
    require_same_or_apart(to.place, count * 4, operand->place, count * 4);
    return floats_to_read(*operand, 0, count);
  };
  const float *left = source(a), *right = source(b);
  float* out = floats_to_write(to, 0, count);
  for (int64_t i = 0; i < count; ++i)
    out[i] = apply(op, left ? left[i] : 0, right ? right[i] : scalar);
}

void over_repeats(Operation op, const Operand& to, const Operand& a, const Operand& b,
                  int64_t lanes, int64_t repeats) {
  begin_arithmetic(to);
  require_repeats(lanes, repeats);
  for (const Operand* source : {&a, &b}) {
    if (source->block_stride != 1 || to.block_stride != 1) continue;
    require_same_or_apart(to.place, lanes * 4, source->place, lanes * 4);
  }
  // The one way in which a repeat may use an earlier one's result.
  const bool carried = op != Operation::kDiv && (to.repeat_stride == 0 || b.repeat_stride == 0);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    for (int64_t block = 0; block * kBlockFloats < lanes; ++block) {
      const int64_t count = std::min(kBlockFloats, lanes - block * kBlockFloats);
      const float* left = floats_to_read(a, block_offset(a, repeat, block), count);
      const float* right = floats_to_read(b, block_offset(b, repeat, block), count, carried);
      float* out = floats_to_write(to, block_offset(to, repeat, block), count);
      for (int64_t i = 0; i < count; ++i) out[i] = apply(op, left[i], right[i]);
    }
  }
}

void reduce_repeats(Operation op, const Operand& to, const Operand& from, int64_t lanes,
                    int64_t repeats) {
  begin_arithmetic(to);
  require_repeats(lanes, repeats);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    float values[kRepeatFloats];
    for (int64_t lane = 0; lane < lanes; lane += kBlockFloats) {
      const int64_t count = std::min(kBlockFloats, lanes - lane);
      const int64_t offset = block_offset(from, repeat, lane / kBlockFloats);
      std::memcpy(values + lane, floats_to_read(from, offset, count), count * 4);
    }
    // Neighbours first, as the hardware's tree does.
    for (int64_t step = 1; step < lanes; step *= 2) {
      for (int64_t i = 0; i + step < lanes; i += 2 * step) {
        values[i] = apply(op, values[i], values[i + step]);
      }
    }
    *floats_to_write(to, repeat * to.repeat_stride * 4, 1) = values[0];
  }
}

void broadcast_to_blocks(const Operand& to, const Operand& from, int64_t repeats) {
  begin_arithmetic(to);
  require_repeats(kRepeatFloats, repeats);
  require(to.place.buffer != from.place.buffer, "Brcb cannot work in place");
  const float* values = floats_to_read(from, 0, repeats * kBlockFloats);
  for (int64_t i = 0; i < repeats * kBlockFloats; ++i) {
    const int64_t offset = block_offset(to, i / kBlockFloats, i % kBlockFloats);
    std::fill_n(floats_to_write(to, offset, kBlockFloats), kBlockFloats, values[i]);
  }
}

void cast(const Operand& to, const Operand& from, Rounding rounding, int64_t count) {
  require(castable(to.type, from.type, rounding), "there is no such cast, or not in this mode");
  require(count >= 1, "an instruction has no elements");
  core().begin_instruction(kVector);
  const int64_t to_bytes = count * size_of(to.type), from_bytes = count * size_of(from.type);
  require_same_or_apart(to.place, to_bytes, from.place, from_bytes);
  const char* in = core().read(from.place, 0, from_bytes);
  char* out = core().write(to.place, 0, to_bytes);
  for (int64_t i = 0; i < count; ++i) {
    const float value = get(from.type, in, i);
    put(to.type, out, i, to.type == from.type ? std::nearbyint(value) : value);
  }
}

void copy_in(const Place& to, const void* from, const Bursts& bursts) {
  each_burst(kCopyIn, from, bursts, [&](int64_t local, int64_t global, int64_t padded) {
    char* out = core().write(to, local, padded);
    std::memcpy(out, static_cast<const char*>(from) + global, bursts.bytes);
    std::memset(out + bursts.bytes, 0xFF, padded - bursts.bytes);
  });
}

void copy_out(void* to, const Place& from, const Bursts& bursts) {
  each_burst(kCopyOut, to, bursts, [&](int64_t local, int64_t global, int64_t padded) {
    std::memcpy(static_cast<char*>(to) + global, core().read(from, local, padded), bursts.bytes);
  });
}

}  // namespace model
