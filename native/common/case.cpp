#include "common/case.h"

#include <algorithm>
#include <tuple>

#include "common/errors.h"

namespace xbench {

bool Case::operator==(const Case& other) const {
  const auto fields = [](const Case& c) {
    return std::tie(c.op, c.batch, c.seq, c.hidden, c.reduce_seq, c.dtype, c.eps, c.divisor, c.drop,
                    c.quant, c.quant_dtype, c.group, c.residual, c.rstd, c.float32_weights,
                    c.weight_offset, c.row_stride, c.copy_bytes, c.hot, c.threads, c.seed);
  };
  return fields(*this) == fields(other);
}

size_t size_of(Element element) {
  if (element == Element::kFloat32) return 4;
  return element == Element::kFloat16 || element == Element::kBfloat16 ? 2 : 1;
}

xbench_args args_of(const Case& c) {
  const auto at_least_one = [](int64_t size) { return std::max(1.0, static_cast<double>(size)); };
  const int64_t row_span = std::max(c.hidden, c.row_stride);
  if (at_least_one(c.batch) * at_least_one(c.seq) * at_least_one(row_span) > 0x1p48) {
    throw Unsupported("the shape has over 2^48 elements, too many for memory: use a smaller one");
  }
  xbench_args args{};
  args.struct_bytes = sizeof args;
  args.op = c.op == "rmsnorm"              ? XBENCH_RMSNORM
            : c.op == "layernorm"          ? XBENCH_LAYERNORM
            : c.op == "softmax"            ? XBENCH_SOFTMAX
            : c.op == "softmax_dropout"    ? XBENCH_SOFTMAX_DROPOUT
            : c.op == "rmsnorm_backward"   ? XBENCH_RMSNORM_BACKWARD
            : c.op == "layernorm_backward" ? XBENCH_LAYERNORM_BACKWARD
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
  args.quant_dtype = c.quant_dtype;
  args.group = c.quant == XBENCH_QUANT_GROUP ? c.group : 0;
  args.float32_weights = c.float32_weights;
  args.weight_offset = c.weight_offset;
  args.row_stride = c.row_stride;
  args.workspace_bytes = c.is_backward() ? XBENCH_BACKWARD_WORKSPACE_BYTES : 0;
  return args;
}

std::vector<Operand> operands_of(const Case& c) {
  const xbench_args args = args_of(c);
  const size_t rows = args.rows, cols = args.cols, all = rows * cols * args.inner;
  const auto float_type = static_cast<Element>(c.dtype);
  const Element weight_type = c.float32_weights ? Element::kFloat32 : float_type;
  const Element code_type = c.quant_dtype == XBENCH_INT8       ? Element::kInt8
                            : c.quant_dtype == XBENCH_FP8_E4M3 ? Element::kFp8
                                                               : Element::kFp8Fnuz;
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
  } else if (c.is_backward()) {
    const bool centred = args.op == XBENCH_LAYERNORM_BACKWARD;
    if (!c.residual) XBENCH_OPERAND(x, kInput, float_type, all);
    XBENCH_OPERAND(weight, kInput, weight_type, cols);
    XBENCH_OPERAND(grad_y, kInput, float_type, all);
    if (c.residual) XBENCH_OPERAND(grad_residual_out, kInput, float_type, all);
    if (c.residual) XBENCH_OPERAND(residual_out, kInput, float_type, all);
    if (centred) XBENCH_OPERAND(mean, kInput, Element::kFloat32, rows);
    XBENCH_OPERAND(rstd, kInput, Element::kFloat32, rows);
    XBENCH_OPERAND(grad_x, kOutput, float_type, all);
    XBENCH_OPERAND(grad_weight, kOutput, weight_type, cols);
    if (centred) XBENCH_OPERAND(grad_bias, kOutput, weight_type, cols);
  } else if (args.op != XBENCH_OTHER) {
    const bool given_scale = c.quant == XBENCH_QUANT_STATIC;
    const size_t scales = args.group ? all / args.group : rows;
    XBENCH_OPERAND(x, kInput, float_type, all);
    if (args.op != XBENCH_SOFTMAX) XBENCH_OPERAND(weight, kInput, weight_type, cols);
    if (args.op == XBENCH_LAYERNORM) XBENCH_OPERAND(bias, kInput, weight_type, cols);
    if (c.residual) XBENCH_OPERAND(residual, kInput, float_type, all);
    if (c.quant == XBENCH_QUANT_SMOOTH) XBENCH_OPERAND(x_scale, kInput, Element::kFloat32, cols);
    if (given_scale) XBENCH_OPERAND(scale, kInput, Element::kFloat32, 1);
    XBENCH_OPERAND(y, kOutput, c.quant ? code_type : float_type, all);
    if (c.residual) XBENCH_OPERAND(residual_out, kOutput, float_type, all);
    if (c.rstd) XBENCH_OPERAND(rstd, kOutput, Element::kFloat32, rows);
    if (c.quant && !given_scale) XBENCH_OPERAND(y_scale, kOutput, Element::kFloat32, scales);
  }
#undef XBENCH_OPERAND
  if (c.row_stride && operands[0].name == "x") {
    operands[0].width = cols;
    operands[0].gap = c.row_stride - cols;
  }
  return operands;
}

}  // namespace xbench
