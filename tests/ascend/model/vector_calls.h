// Ascend C's vector arithmetic. Include kernel_operator.h instead.
#pragma once

namespace model {

template <typename T>
Operand operand(const AscendC::LocalTensor<T>& tensor, int64_t block_stride = 1,
                int64_t repeat_stride = 8) {
  return {tensor.place, kTypeOf<T>, block_stride, repeat_stride};
}

template <typename T>
void elementwise(Operation op, const AscendC::LocalTensor<T>& to, const AscendC::LocalTensor<T>& a,
                 const AscendC::LocalTensor<T>* b, float scalar, int64_t count) {
  const Operand left = operand(a), right = b ? operand(*b) : left;
  over_count(op, operand(to), &left, b ? &right : nullptr, scalar, count);
}

}  // namespace model

namespace AscendC {

using RoundMode = model::Rounding;
// The default order puts an index beside each value, which is not modelled.
enum class ReduceOrder { ORDER_ONLY_VALUE };

struct BinaryRepeatParams {
  BinaryRepeatParams() = default;
  BinaryRepeatParams(int64_t to_block, int64_t a_block, int64_t b_block, int64_t to_repeat,
                     int64_t a_repeat, int64_t b_repeat)
      : block{to_block, a_block, b_block}, repeat{to_repeat, a_repeat, b_repeat} {}

  template <typename T>
  model::Operand of(int which, const LocalTensor<T>& tensor) const {
    return model::operand(tensor, model::fitted<uint8_t>(block[which]),
                          model::fitted<uint8_t>(repeat[which]));
  }

  int64_t block[3] = {1, 1, 1}, repeat[3] = {8, 8, 8};
};

struct BrcbRepeatParams {
  BrcbRepeatParams(uint16_t block, uint16_t repeat) : dstBlkStride(block), dstRepStride(repeat) {}
  uint16_t dstBlkStride, dstRepStride;
};

#define MODEL_BINARY(Name)                                                              \
  template <typename T>                                                                 \
  void Name(const LocalTensor<T>& to, const LocalTensor<T>& a, const LocalTensor<T>& b, \
            int32_t count) {                                                            \
    model::elementwise(model::Operation::k##Name, to, a, &b, 0, count);                 \
  }                                                                                     \
  template <typename T, bool kSetsMask = true, typename Count>                          \
  void Name(const LocalTensor<T>& to, const LocalTensor<T>& a, const LocalTensor<T>& b, \
            uint64_t lanes, Count repeats, const BinaryRepeatParams& strides) {         \
    static_assert(kSetsMask);                                                           \
    model::over_repeats(model::Operation::k##Name, strides.of(0, to), strides.of(1, a), \
                        strides.of(2, b), lanes, model::repeats(repeats));              \
  }

#define MODEL_WITH_SCALAR(Name)                                                      \
  template <typename T, bool kSetsMask = true>                                       \
  void Name##s(const LocalTensor<T>& to, const LocalTensor<T>& a, const T& scalar,   \
               int32_t count) {                                                      \
    static_assert(kSetsMask);                                                        \
    model::elementwise<T>(model::Operation::k##Name, to, a, nullptr, scalar, count); \
  }

#define MODEL_UNARY(Name)                                                       \
  template <typename T>                                                         \
  void Name(const LocalTensor<T>& to, const LocalTensor<T>& a, int32_t count) { \
    model::elementwise<T>(model::Operation::k##Name, to, a, nullptr, 0, count); \
  }

MODEL_BINARY(Add)
MODEL_BINARY(Sub)
MODEL_BINARY(Mul)
MODEL_BINARY(Div)
MODEL_BINARY(Max)
MODEL_WITH_SCALAR(Add)
MODEL_WITH_SCALAR(Mul)
MODEL_WITH_SCALAR(Max)
MODEL_UNARY(Abs)
MODEL_UNARY(Exp)
MODEL_UNARY(Sqrt)
MODEL_UNARY(Rsqrt)

template <typename T>
void Duplicate(const LocalTensor<T>& to, const T& scalar, int32_t count) {
  model::over_count(model::Operation::kFill, model::operand(to), nullptr, nullptr, scalar, count);
}

template <typename To, typename From>
void Cast(const LocalTensor<To>& to, const LocalTensor<From>& from, RoundMode mode,
          uint32_t count) {
  model::cast(model::operand(to), model::operand(from), mode, count);
}

template <typename T, typename Count>
void Brcb(const LocalTensor<T>& to, const LocalTensor<T>& from, Count repeats,
          const BrcbRepeatParams& strides) {
  model::broadcast_to_blocks(model::operand(to, strides.dstBlkStride, strides.dstRepStride),
                             model::operand(from), model::repeats(repeats));
}

template <typename T>
void WholeReduceSum(const LocalTensor<T>& to, const LocalTensor<T>& from, int32_t lanes,
                    int32_t repeats, int32_t to_stride, int32_t block_stride,
                    int32_t repeat_stride) {
  model::reduce_repeats(model::Operation::kAdd, model::operand(to, 1, to_stride),
                        model::operand(from, block_stride, repeat_stride), lanes, repeats);
}

template <typename T>
void WholeReduceMax(const LocalTensor<T>& to, const LocalTensor<T>& from, int32_t lanes,
                    int32_t repeats, int32_t to_stride, int32_t block_stride, int32_t repeat_stride,
                    ReduceOrder) {
  model::reduce_repeats(model::Operation::kMax, model::operand(to, 1, to_stride),
                        model::operand(from, block_stride, repeat_stride), lanes, repeats);
}

}  // namespace AscendC
