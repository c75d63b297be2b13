// Moving tiles between global memory, in their own type, and float32 in the unified buffer.
//
// A buffer goes back to its queue as soon as it has been converted, so the next tile's copy in and
// the last tile's copy out both run under this tile's arithmetic.
#pragma once

#include "ascendc/tile.h"

namespace xbench::ascend {

using Outbox = AscendC::TQue<AscendC::TPosition::VECOUT, 1>;

template <typename T>
__aicore__ inline AscendC::GlobalTensor<T> global_at(GM_ADDR tensor, const Tile& tile) {
  AscendC::GlobalTensor<T> global;
  global.SetGlobalBuffer((__gm__ T*)tensor + (tile.row * tile.stride + tile.col));
  return global;
}

// DataCopyPad moves exact bytes, where DataCopy would round a row down to whole blocks.
template <typename T>
__aicore__ inline AscendC::DataCopyExtParams bursts(const Tile& tile, bool inward) {
  constexpr int32_t kBytes = sizeof(T);
  if (tile.rows == 1 || (tile.cols == tile.pitch && tile.cols == tile.stride)) {
    return AscendC::DataCopyExtParams(1, tile.span() * kBytes, 0, 0, 0);
  }
  const uint32_t gap_bytes = (tile.stride - tile.cols) * kBytes;
  const uint32_t gap_blocks = (tile.pitch - tile.cols) * kBytes / kBlockBytes;
  return AscendC::DataCopyExtParams(tile.rows, tile.cols * kBytes, inward ? gap_bytes : gap_blocks,
                                    inward ? gap_blocks : gap_bytes, 0);
}

// Copies out, and gives back, a buffer that the vector unit has filled.
template <typename T>
__aicore__ inline void send(Outbox& outbox, const AscendC::LocalTensor<T>& filled, GM_ADDR tensor,
                            const Tile& tile) {
  outbox.EnQue(filled);
  AscendC::LocalTensor<T> ready = outbox.DeQue<T>();
  AscendC::DataCopyPad(global_at<T>(tensor, tile), ready, bursts<T>(tile, false));
  outbox.FreeTensor(ready);
}

template <typename To, typename From>
__aicore__ inline void convert(const AscendC::LocalTensor<To>& to,
                               const AscendC::LocalTensor<From>& from, int32_t count) {
  if constexpr (sizeof(To) == sizeof(From)) {
    // A cast from float to float would round to whole numbers.
    AscendC::Muls(to, from, 1.0f, count);
  } else if constexpr (sizeof(To) > sizeof(From)) {
    AscendC::Cast(to, from, AscendC::RoundMode::CAST_NONE, count);
  } else {
    AscendC::Cast(to, from, AscendC::RoundMode::CAST_RINT, count);
  }
  settle();
}

class Mover {
 public:
  __aicore__ inline void init(AscendC::TPipe& pipe, int32_t buffer_bytes) {
    buffer_bytes_ = buffer_bytes;
    pipe.InitBuffer(inbox_, kQueueBuffers, buffer_bytes);
    pipe.InitBuffer(outbox_, kQueueBuffers, buffer_bytes);
  }

  template <typename T>
  __aicore__ inline void load(const Floats& to, GM_ADDR tensor, const Tile& tile) {
    AscendC::LocalTensor<T> buffer = inbox_.AllocTensor<T>();
    AscendC::DataCopyPad(buffer, global_at<T>(tensor, tile), bursts<T>(tile, true),
                         AscendC::DataCopyPadExtParams<T>());
    inbox_.EnQue(buffer);
    buffer = inbox_.DeQue<T>();
    convert(to, buffer, tile.span());
    inbox_.FreeTensor(buffer);
  }

  // A tile's columns of a vector, whose type may be too wide for it to pass in one piece.
  template <typename T>
  __aicore__ inline void load_columns(const Floats& to, GM_ADDR vector, const Tile& tile) {
    const int32_t most = buffer_bytes_ / static_cast<int32_t>(sizeof(T));
    for (int32_t done = 0; done < tile.cols; done += most) {
      const Tile piece{0, tile.col + done, 0, 1, at_most(tile.cols - done, most), most};
      load<T>(to[done], vector, piece);
    }
  }

  template <typename T, typename From>
  __aicore__ inline void store(GM_ADDR tensor, const AscendC::LocalTensor<From>& from,
                               const Tile& tile) {
    const AscendC::LocalTensor<T> buffer = outbox_.AllocTensor<T>();
    convert(buffer, from, tile.span());
    send(outbox_, buffer, tensor, tile);
  }

 private:
  AscendC::TQue<AscendC::TPosition::VECIN, 1> inbox_;
  Outbox outbox_;
  int32_t buffer_bytes_;
};

}  // namespace xbench::ascend
