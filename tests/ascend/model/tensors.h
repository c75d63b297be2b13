// Ascend C's tensors, buffers and queues. Include kernel_operator.h instead.
#pragma once

namespace AscendC {

enum class TPosition { VECIN, VECOUT, VECCALC };

template <typename T>
struct LocalTensor {
  LocalTensor operator[](uint32_t elements) const {
    return {model::core().slice(place, int64_t{elements} * int64_t{sizeof(T)})};
  }
  template <typename U>
  LocalTensor<U> ReinterpretCast() const {
    return {place};
  }

  model::Place place;
};

template <typename T>
struct GlobalTensor {
  void SetGlobalBuffer(T* start) { data = start; }
  GlobalTensor operator[](uint64_t elements) const { return {data + elements}; }
  void SetValue(uint64_t index, T value) {
    model::require_device_memory(data + index, sizeof(T));
    model::claim_cache_line(data + index);
    data[index] = value;
  }

  T* data = nullptr;
};

template <TPosition kFrom, TPosition kTo, int32_t kDepth>
struct TQueBind {
  template <typename T>
  LocalTensor<T> AllocTensor() {
    return {model::core().allocate(queue)};
  }
  template <typename T>
  void EnQue(const LocalTensor<T>& tensor) {
    model::core().enqueue(queue, tensor.place);
  }
  template <typename T>
  LocalTensor<T> DeQue() {
    return {model::core().dequeue(queue)};
  }
  template <typename T>
  void FreeTensor(LocalTensor<T>& tensor) {
    model::core().release(queue, tensor.place);
  }

  int queue = -1;
};

template <TPosition kPosition, int32_t kDepth>
struct TQue : TQueBind<kPosition, kPosition, kDepth> {};

template <TPosition kPosition>
struct TBuf {
  template <typename T>
  LocalTensor<T> Get() {
    return {place};
  }

  model::Place place;
};

struct TPipe {
  TPipe() {}
  TPipe(const TPipe&) = delete;

  template <TPosition kFrom, TPosition kTo, int32_t kDepth>
  void InitBuffer(TQueBind<kFrom, kTo, kDepth>& queue, uint8_t buffers, uint32_t bytes) {
    static_assert(kFrom != TPosition::VECCALC && kTo != TPosition::VECCALC);
    const model::Pipe producer = kFrom == TPosition::VECIN ? model::kCopyIn : model::kVector;
    const model::Pipe consumer = kTo == TPosition::VECOUT ? model::kCopyOut : model::kVector;
    queue.queue = model::core().make_queue(static_cast<int>(kFrom), producer, consumer, kDepth,
                                           buffers, bytes);
  }
  template <TPosition kPosition>
  void InitBuffer(TBuf<kPosition>& buffer, uint32_t bytes) {
    buffer.place = model::core().reserve(bytes);
  }
};

}  // namespace AscendC
