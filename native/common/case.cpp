#include "common/case.h"

#include <algorithm>
#include <tuple>

#include "common/errors.h"

namespace xbench {

bool Case::operator==(const Case& other) const {
  const auto fields = [](const Case& c) {
    return std::tie(c.op, c.batch, c.seq, c.hidden, c.reduce_seq, c.dtype, c.eps, c.divisor, c.drop,
                    c.quant, c.residual, c.rstd, c.copy_bytes, c.hot, c.threads, c.seed);
  };
  return fields(*this) == fields(other);
}

size_t size_of(Element element) {
  if (element == Element::kFloat32) return 4;
  return element == Element::kInt8 || element == Element::kByte ? 1 : 2;
}

xbench_args args_of(const Case& c) {
  const auto at_least_one = [](int64_t size) { return std::max(1.0, static_cast<double>(size)); };
  if (at_least_one(c.batch) * at_least_one(c.seq) * at_least_one(c.hidden) > 0x1p48) {
    throw Unsupported("the shape has over 2^48 elements, too many for memory: use a smaller one");
  }
  xbench_args args{};
  args.struct_bytes = sizeof args;
  args.op = c.op == "rmsnorm"           ? XBENCH_RMSNORM
            : c.op == "layernorm"       ? XBENCH_LAYERNORM
            : c.op == "softmax"         ? XBENCH_SOFTMAX
            : c.op == "softmax_dropout" ? XBENCH_SOFTMAX_DROPOUT
                                        : XBENCH_OTHER;
  args.op_name = c.op.c_str();
  args.dtype = c.dtype;
  args.quant = c.quant;
  args.rows = c.reduce_seq ? c.batch : c.batch * c.seq;
  args.cols = c.reduce_seq ? c.seq : c.hidden;
  args.inner = c.reduce_seq ? c.hidden : 1;
  args.eps = c.eps;
  args.divisor = c.divisor;
  args.drop = c.drop;
  args.threads = c.threads;
  args.seed = c.seed;
  return args;
}

std::vector<Operand> operands_of(const Case& c) {
  const xbench_args args = args_of(c);
  const size_t rows = args.rows, cols = args.cols, all = rows * cols * args.inner;
  const auto float_type = static_cast<Element>(c.dtype);
  std::vector<Operand> operands;
#define XBENCH_OPERAND(name, role, element, count) \
  operands.push_back({#name, Role::role, element, count, offsetof(xbench_args, name)})
  if (c.op == "copy") {
    const size_t half = (c.copy_bytes + 1) / 2;
    XBENCH_OPERAND(x, kInput, Element::kByte, half);
    XBENCH_OPERAND(y, kOutput, Element::kByte, half);
  } else if (args.op == XBENCH_SOFTMAX_DROPOUT) {
    XBENCH_OPERAND(x, kInput, float_type, all);
    XBENCH_OPERAND(mask, kInput, float_type, all);
    XBENCH_OPERAND(y, kRandomOutput, float_type, all);
    XBENCH_OPERAND(scores, kOutput, float_type, all);
    XBENCH_OPERAND(probs, kOutput, float_type, all);
    XBENCH_OPERAND(keep, kRandomOutput, Element::kByte, all);
  } else if (args.op != XBENCH_OTHER) {
    XBENCH_OPERAND(x, kInput, float_type, all);
    if (args.op != XBENCH_SOFTMAX) XBENCH_OPERAND(weight, kInput, float_type, cols);
    if (args.op == XBENCH_LAYERNORM) XBENCH_OPERAND(bias, kInput, float_type, cols);
    if (c.residual) XBENCH_OPERAND(residual, kInput, float_type, all);
    if (c.quant == XBENCH_QUANT_SMOOTH) XBENCH_OPERAND(x_scale, kInput, Element::kFloat32, cols);
    XBENCH_OPERAND(y, kOutput, c.quant ? Element::kInt8 : float_type, all);
    if (c.residual) XBENCH_OPERAND(residual_out, kOutput, float_type, all);
    if (c.rstd) XBENCH_OPERAND(rstd, kOutput, Element::kFloat32, rows);
    if (c.quant) XBENCH_OPERAND(y_scale, kOutput, Element::kFloat32, rows);
  }
#undef XBENCH_OPERAND
  return operands;
}

}  // namespace xbench
