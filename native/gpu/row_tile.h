// How a row is divided among the threads of its group. A kernel defines a Piece<N>, which is N
// neighbouring elements of each operand, and makes passes over the row with each(). An InRegisters
// row reads its pieces once. A Streamed row reads them again in every pass.
#pragma once

#include "gpu/dispatch.h"
#include "gpu/plan.h"
#include "gpu/row_group.h"

namespace xbench::gpu {

// The position of a piece. `slot` is known at compile time, so its offset becomes an immediate in
// the instruction.
template <class Index, int N>
struct Position {
  int64_t row_start;
  Index col;
  int slot;
  bool valid;
  int lanes = warp_width();  // pieces from one slot to the next

  XB_DEVICE int step() const { return slot * lanes * N; }
  XB_DEVICE int64_t element() const { return row_start + col + step(); }

  template <class T>
  XB_DEVICE T* in(T* tensor) const {
    return tensor + (row_start + col) + step();
  }

  // For a tensor with one value per column.
  template <class T>
  XB_DEVICE T* along(T* tensor) const {
    return tensor + col + step();
  }
};

// A row is a head, a body of aligned vectors, and a tail. Head and tail together are its edges.
template <class T, int N, class Index, class RowIndex>
struct RowSpan {
  RowIndex row;
  int rank;  // of the thread in its group
  bool exists;
  int64_t start;
  Index head = 0;
  Index vectors = 0;
  Index edges = 0;

  XB_DEVICE RowSpan(const T* x, const RowShape& shape, RowIndex own_row, int own_rank,
                    bool unaligned)
      : row(own_row),
        rank(own_rank),
        exists(row < RowIndex(shape.rows)),
        start(uint64_t(row) * std::make_unsigned_t<Index>(shape.cols)) {
    const Index cols = exists ? Index(shape.cols) : 0;
    if (!unaligned) {
      vectors = std::make_unsigned_t<Index>(cols) / N;
      return;
    }
    // The body stays away from both ends of the row, so that load_shifted never reads outside the
    // weights.
    const unsigned misalignment = reinterpret_cast<uintptr_t>(x + start) / sizeof(T) % N;
    head = N - 1 + (N + 1 - misalignment) % N;
    if (shape.same_alignment && cols > head + N) vectors = (cols - head - N) / N;
    edges = cols - vectors * N;
  }

  XB_DEVICE Position<Index, N> vector(Index i) const {
    return {start, head + i * N, 0, i < vectors};
  }
  XB_DEVICE Position<Index, N> edge(Index i) const {
    return {start, i < head ? i : i + vectors * N, 0, i < edges};
  }
};

struct NoEarlyLoads {
  static constexpr int kPiecesAhead = 0;
};

// V vectors per thread, plus one edge element in an unaligned row. Each warp takes one contiguous
// part of the row, so a thread needs only one address for each tensor. With Scope::kLanes and V >
// 1, the parameters must have the group's `lanes`.
template <class T, Access kAccess, int V, Scope kGroupScope>
struct InRegisters {
  static constexpr Scope kScope = kGroupScope;
  static constexpr int N = kAccess == Access::kScalar ? 1 : kVector<T>;
  static constexpr bool kUnaligned = kAccess == Access::kUnaligned;
  static constexpr bool kInRegisters = true;
  static constexpr int kVectors = V;
  static constexpr bool kTakesFloat32Columns = takes_float32_columns(kAccess, kScope);
  using Span = RowSpan<T, N, int, uint32_t>;

  XB_DEVICE static uint32_t row_index(const RowShape& shape) {
    return register_row_index<kScope>(shape);
  }

  template <template <int> class Piece, class Params>
  class Row {
   public:
    XB_DEVICE explicit Row(const Params& params) : Row(params, params.x) {}

    // The row's vectors are those that are aligned in `aligned_like`, which is not read.
    XB_DEVICE Row(const Params& params, const T* aligned_like)
        : span_(aligned_like, params.shape, row_index(params.shape),
                rank_in_row<kScope>(params.shape), kUnaligned) {
      if constexpr (kScope == Scope::kLanes && V > 1) lanes_ = params.lanes;
      const int rank = span_.rank;
      const int lane = unsigned(rank) % warp_width();
      const int used = kUnaligned && V > 1 ? params.shape.pieces : V;
      first_ = (rank - lane) * used + lane;
      left_ = span_.vectors - first_;
      if (kUnaligned && left_ > used * warp_width()) left_ = used * warp_width();
      each([&](auto& piece, auto position) { piece.read(params, position); });
    }

    XB_DEVICE const auto& span() const { return span_; }
    XB_DEVICE int lanes() const { return lanes_; }

    template <class Visit>
    XB_DEVICE void each(Visit visit) {
      each_ahead<NoEarlyLoads>([](auto&, auto) {}, visit);
    }

    // Like each(), but calls fetch() on a piece before visit(), as early as Schedule says. The
    // caller has already fetched the pieces whose slot is below Schedule::kPiecesAhead. An edge has
    // slot 0.
    template <class Schedule, class Fetch, class Visit>
    XB_DEVICE void each_ahead(Fetch fetch, Visit visit) {
      constexpr int kPiecesAhead = Schedule::kPiecesAhead;
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        if (kPiecesAhead == 0) fetch(body_[i], position(i));
        visit(body_[i], position(i));
        if constexpr (kPiecesAhead > 0) {
          XB_UNROLL
          for (int next = 0; next < V; ++next) {
            if (next >= Schedule::fetched_after(i) && next < Schedule::fetched_after(i + 1)) {
              fetch(body_[next], position(next));
            }
          }
        }
      }
      if constexpr (kUnaligned) {
        // Only the first warp handles the edges.
        if (V > 1 && span_.rank >= warp_width()) return;
        if (kPiecesAhead == 0) fetch(edge_, span_.edge(span_.rank));
        visit(edge_, span_.edge(span_.rank));
      }
    }

   private:
    XB_DEVICE Position<int, N> position(int slot) const {
      return {span_.start, span_.vector(first_).col, slot, slot * lanes_ < left_, lanes_};
    }

    Span span_;
    int first_;
    int left_;
    int lanes_ = warp_width();
    Piece<N> body_[V];
    Piece<1> edge_;
  };
};

template <class T, int kBatch>
struct Streamed {
  static constexpr Scope kScope = Scope::kAny;
  static constexpr int N = kVector<T>;
  static constexpr bool kUnaligned = true;
  static constexpr bool kInRegisters = false;
  static constexpr int kVectors = kBatch;
  static constexpr bool kTakesFloat32Columns = true;

  XB_DEVICE static int64_t row_index(const RowShape&) { return group_index(); }

  template <template <int> class Piece, class Params>
  class Row {
   public:
    XB_DEVICE explicit Row(const Params& params) : Row(params, params.x) {}

    XB_DEVICE Row(const Params& params, const T* aligned_like)
        : params_(params),
          span_(aligned_like, params.shape, group_index(), rank_in_group(), true) {}

    template <class Schedule, class Fetch, class Visit>
    XB_DEVICE void each_ahead(Fetch fetch, Visit visit) {
      static_assert(Schedule::kPiecesAhead == 0);
      each([&](auto& piece, auto position) {
        fetch(piece, position);
        visit(piece, position);
      });
    }

    XB_DEVICE const auto& span() const { return span_; }

    template <class Visit>
    XB_DEVICE void each(Visit visit) {
      const int size = group_size();
      XB_NO_UNROLL
      for (int64_t first = span_.rank; first < span_.vectors; first += kVectors * size) {
        Piece<N> body[kVectors];
        XB_UNROLL
        for (int i = 0; i < kVectors; ++i) body[i].read(params_, span_.vector(first + i * size));
        XB_UNROLL
        for (int i = 0; i < kVectors; ++i) visit(body[i], span_.vector(first + i * size));
      }
      XB_NO_UNROLL
      for (int64_t i = span_.rank; i < span_.edges; i += size) {
        Piece<1> edge;
        edge.read(params_, span_.edge(i));
        visit(edge, span_.edge(i));
      }
    }

   private:
    const Params& params_;
    RowSpan<T, N, int64_t, int64_t> span_;
  };
};

// Calls `use` with the tiling that the plan names.
template <class T, Form kForm, class Use>
int with_tiling(const RowPlan& plan, Use use) {
  if (plan.shape.pieces == 0)
    return use(Streamed<T, kForm&(kFusedNorm | kServingForms | kSoftmaxDropout) ? 1 : 2>{});
  return with_index<std::size(kRowTilings)>(plan.tiling, [&](auto index) -> int {
    constexpr RowTiling kTiling = kRowTilings[decltype(index)::value];
    if constexpr ((kTiling.forms & kForm) != 0 && is_compiled(kTiling.scope)) {
      return use(InRegisters<T, kTiling.access, kTiling.pieces, kTiling.scope>{});
    }
    return XBENCH_UNSUPPORTED;
  });
}

}  // namespace xbench::gpu
