// A case, and the tensors that it has.
#pragma once

#include <xbench.h>

#include <cstddef>
#include <string>
#include <vector>

namespace xbench {

// Everything that the rotation's buffers and the captured batch depend on.
struct Case {
  std::string op = "rmsnorm";
  int64_t batch = 2, seq = 64, hidden = 256;
  bool reduce_seq = false;
  int dtype = XBENCH_FLOAT32;
  float eps = 1e-6f, divisor = 8, drop = 0.1f;
  int quant = XBENCH_QUANT_NONE;
  int quant_dtype = XBENCH_INT8, group = 128;
  bool residual = false, rstd = false, float32_weights = false;
  float weight_offset = 0;
  int64_t row_stride = 0;
  int64_t copy_bytes = 0;
  bool hot = false;
  int threads = 0;  // 0: the device's default
  uint64_t seed = 0;

  bool is_backward() const { return op == "rmsnorm_backward" || op == "layernorm_backward"; }
  bool operator==(const Case& other) const;
};

enum class Role {
  kInput,
  kOutput,
  kRandomOutput,  // differs from launch to launch
};

// The first three have the same values as xbench_dtype.
enum class Element { kFloat32, kFloat16, kBfloat16, kInt8, kByte, kFp8, kFp8Fnuz };

size_t size_of(Element element);

struct Operand {
  std::string name;
  Role role;
  Element element;
  size_t count;
  size_t field;  // the offset of its pointer in xbench_args
  // For an input with gaps between its rows: the elements in a row, and in a gap.
  size_t width = 0, gap = 0;

  // Of its elements alone, as in its file.
  size_t bytes() const { return count * size_of(element); }
  // From its first element to the end of its last.
  size_t span_bytes() const {
    return bytes() + (gap && count ? (count / width - 1) * gap * size_of(element) : 0);
  }
};

// Both throw Unsupported for a shape so large that sizes in bytes could overflow.
std::vector<Operand> operands_of(const Case& c);
xbench_args args_of(const Case& c);  // all but the pointers

}  // namespace xbench
