// Copies tiles between global memory, where they have their own dtype, and the unified buffer,
// where they are float32.
//
// A buffer goes back to its queue as soon as it has been converted. The next tile's copy in and the
// previous tile's copy out then both overlap with this tile's arithmetic.
#pragma once

#include "ascendc/tile.h"

namespace xbench::ascend {

using OutQueue = AscendC::TQue<AscendC::TPosition::VECOUT, 1>;

template <typename T>
__aicore__ inline AscendC::GlobalTensor<T> global_at(GM_ADDR tensor, const Tile& tile) {
  AscendC::GlobalTensor<T> global;
  global.SetGlobalBuffer((__gm__ T*)tensor + (tile.row * tile.global_stride + tile.col));
  return global;
}

// DataCopyPad moves exact bytes, where DataCopy would round a row down to whole blocks.
template <typename T>
__aicore__ inline AscendC::DataCopyExtParams copy_params(const Tile& tile, bool is_copy_in) {
  constexpr int32_t kBytes = sizeof(T);
  if (tile.rows == 1 || (tile.cols == tile.local_stride && tile.cols == tile.global_stride)) {
    return AscendC::DataCopyExtParams(1, tile.span() * kBytes, 0, 0, 0);
  }
  const uint32_t gap_bytes = (tile.global_stride - tile.cols) * kBytes;
  const uint32_t gap_blocks = (tile.local_stride - tile.cols) * kBytes / kBlockBytes;
  return AscendC::DataCopyExtParams(tile.rows, tile.cols * kBytes,
                                    is_copy_in ? gap_bytes : gap_blocks,
                                    is_copy_in ? gap_blocks : gap_bytes, 0);
}

// Copies a buffer that the vector unit has filled to global memory, and frees it.
template <typename T>
__aicore__ inline void copy_out(OutQueue& out_queue, const AscendC::LocalTensor<T>& filled,
                                GM_ADDR tensor, const Tile& tile) {
  out_queue.EnQue(filled);
  AscendC::LocalTensor<T> ready = out_queue.DeQue<T>();
  AscendC::DataCopyPad(global_at<T>(tensor, tile), ready, copy_params<T>(tile, false));
  out_queue.FreeTensor(ready);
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
  vector_barrier();
}

class TileCopier {
 public:
  __aicore__ inline void init(AscendC::TPipe& pipe, int32_t buffer_bytes) {
    buffer_bytes_ = buffer_bytes;
    pipe.InitBuffer(in_queue_, kQueueBuffers, buffer_bytes);
    pipe.InitBuffer(out_queue_, kQueueBuffers, buffer_bytes);
  }

  template <typename T>
  __aicore__ inline void load(const Floats& to, GM_ADDR tensor, const Tile& tile) {
    AscendC::LocalTensor<T> buffer = in_queue_.AllocTensor<T>();
    AscendC::DataCopyPad(buffer, global_at<T>(tensor, tile), copy_params<T>(tile, true),
                         AscendC::DataCopyPadExtParams<T>());
    in_queue_.EnQue(buffer);
    buffer = in_queue_.DeQue<T>();
    convert(to, buffer, tile.span());
    in_queue_.FreeTensor(buffer);
  }

  // Loads a tile's columns of a 1-D tensor. This may take several copies, because its dtype may be
  // wider than the queue's buffers were sized for.
  template <typename T>
  __aicore__ inline void load_columns(const Floats& to, GM_ADDR vector, const Tile& tile) {
    const int32_t limit = buffer_bytes_ / static_cast<int32_t>(sizeof(T));
    for (int32_t done = 0; done < tile.cols; done += limit) {
      const Tile piece{0, tile.col + done, 0, 1, min_of(tile.cols - done, limit), limit};
      load<T>(to[done], vector, piece);
    }
  }

  template <typename T, typename From>
  __aicore__ inline void store(GM_ADDR tensor, const AscendC::LocalTensor<From>& from,
                               const Tile& tile) {
    const AscendC::LocalTensor<T> buffer = out_queue_.AllocTensor<T>();
    convert(buffer, from, tile.span());
    copy_out(out_queue_, buffer, tensor, tile);
  }

 private:
  AscendC::TQue<AscendC::TPosition::VECIN, 1> in_queue_;
  OutQueue out_queue_;
  int32_t buffer_bytes_;
};

}  // namespace xbench::ascend
