// The instructions of a vector core. An operand's dtype is a run-time value.
#pragma once

#include "core.h"

namespace model {

enum class Type { kFloat, kHalf, kBfloat16, kInt8, kOther };
enum class Operation { kAdd, kSub, kMul, kDiv, kMax, kAbs, kExp, kSqrt, kRsqrt, kFill };
enum class Rounding { CAST_NONE, CAST_RINT };

struct Operand {
  Place place;
  Type type;
  // In blocks, for an instruction that repeats.
  int64_t block_stride = 1, repeat_stride = 8;
};

struct Bursts {
  int64_t count, bytes, global_gap_bytes, local_gap_blocks;
};

// to = a op b over the first `count` elements. Without `b`, `scalar` stands for it.
void over_count(Operation op, const Operand& to, const Operand* a, const Operand* b, float scalar,
                int64_t count);
void over_repeats(Operation op, const Operand& to, const Operand& a, const Operand& b,
                  int64_t lanes, int64_t repeats);
// One value from each repeat, `to.repeat_stride` elements apart.
void reduce_repeats(Operation op, const Operand& to, const Operand& from, int64_t lanes,
                    int64_t repeats);
void broadcast_to_blocks(const Operand& to, const Operand& from, int64_t repeats);
void cast(const Operand& to, const Operand& from, Rounding rounding, int64_t count);
void copy_in(const Place& to, const void* from, const Bursts& bursts);
void copy_out(void* to, const Place& from, const Bursts& bursts);

}  // namespace model
