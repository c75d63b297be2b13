// A strict host model of the Atlas A2's Ascend C calls that our kernels use: docs/kernels.md.
//
// A call that is not here does not compile. Counts and strides are taken as wide integers, so that
// one which the real parameter would silently truncate is refused instead.
#pragma once

#include <cstdint>
#include <functional>
#include <type_traits>

#include "instructions.h"

#ifndef __aicore__
#define __aicore__
#endif
#define __vector__ __aicore__
#define __global__
#define __gm__
#define GM_ADDR __gm__ uint8_t*
#define XBENCH_LAUNCH(kernel, cores, stream, ...) \
  ::model::launch(cores, stream, std::bind(kernel, __VA_ARGS__))

// Storage only, so that scalar arithmetic on them does not compile.
struct half {
  half() = default;
  half(double zero) { model::require(zero == 0, "only zero is modelled as a half scalar"); }
  uint16_t bits = 0;
};
struct bfloat16_t {
  uint16_t bits = 0;
};

enum pipe_t { PIPE_V = model::kVector };

// pyasc starts every kernel with this, for signals between cores.
inline void set_ffts_base_addr(uint64_t) {}

namespace model {

template <typename T>
constexpr Type kTypeOf = std::is_same_v<T, float>        ? Type::kFloat
                         : std::is_same_v<T, half>       ? Type::kHalf
                         : std::is_same_v<T, bfloat16_t> ? Type::kBfloat16
                         : std::is_same_v<T, int8_t>     ? Type::kInt8
                                                         : Type::kOther;

template <typename Real>
int64_t fitted(int64_t value) {
  require(value == static_cast<Real>(value), "a count or a stride does not fit its parameter");
  return value;
}

// The real parameter is 8 bits, and pyasc passes it signed.
template <typename Count>
int64_t repeats(Count count) {
  return sizeof(Count) == 1 ? static_cast<uint8_t>(count) : count;
}

}  // namespace model

#include "tensors.h"
#include "vector_calls.h"

namespace AscendC {

inline int64_t GetBlockIdx() { return model::core().index; }
inline int64_t GetBlockNum() { return model::core().count; }
inline int64_t GetSystemCycle() { return model::read_cycle_counter(); }

template <pipe_t kPipe>
void PipeBarrier() {
  model::core().barrier(static_cast<model::Pipe>(kPipe));
}

struct DataCopyExtParams {
  DataCopyExtParams(int64_t count, int64_t bytes, int64_t src_stride, int64_t dst_stride, uint32_t)
      : blockCount(count),
        blockLen(model::fitted<uint32_t>(bytes)),
        srcStride(model::fitted<uint32_t>(src_stride)),
        dstStride(model::fitted<uint32_t>(dst_stride)) {}
  int64_t blockCount, blockLen, srcStride, dstStride;
};

template <typename T>
struct DataCopyPadExtParams {
  DataCopyPadExtParams() = default;
  DataCopyPadExtParams(bool pads, uint8_t left, uint8_t right, T) {
    model::require(!pads && left == 0 && right == 0, "chosen padding is not modelled");
  }
};

template <typename T>
void DataCopyPad(const LocalTensor<T>& to, const GlobalTensor<T>& from,
                 const DataCopyExtParams& how, const DataCopyPadExtParams<T>&) {
  model::require(how.blockLen % sizeof(T) == 0, "a copy in ends inside an element");
  model::copy_in(to.place, from.data, {how.blockCount, how.blockLen, how.srcStride, how.dstStride});
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& to, const LocalTensor<T>& from,
                 const DataCopyExtParams& how) {
  model::copy_out(to.data, from.place,
                  {how.blockCount, how.blockLen, how.dstStride, how.srcStride});
}

template <typename T>
void DataCopy(const LocalTensor<T>& to, const GlobalTensor<T>& from, uint32_t count) {
  const int64_t bytes = int64_t{count} * sizeof(T);
  model::require(bytes % model::kBlockBytes == 0, "DataCopy would round down to 32 bytes");
  model::copy_in(to.place, from.data, {1, bytes, 0, 0});
}

}  // namespace AscendC
