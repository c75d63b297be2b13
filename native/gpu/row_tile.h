// How a row is dealt out to its team. A kernel describes a Piece<N>, which is N neighbouring
// elements of each operand, and makes passes over the row with each(). A Held row reads its pieces
// once into registers; a Streamed one reads them again in every pass.
#pragma once

#include "gpu/dispatch.h"
#include "gpu/plan.h"
#include "gpu/row_team.h"

namespace xbench::gpu {

// Where a piece lies. `slot` is known at compile time, so its offset becomes part of an
// instruction.
template <class Index, int N>
struct Place {
  int64_t row_start;
  Index col;
  int slot;
  bool valid;

  XB_DEVICE int step() const { return slot * warp_width() * N; }
  XB_DEVICE int64_t element() const { return row_start + col + step(); }

  template <class T>
  XB_DEVICE T* in(T* tensor) const {
    return tensor + (row_start + col) + step();
  }

  // For a tensor with one value a column.
  template <class T>
  XB_DEVICE T* along(T* tensor) const {
    return tensor + col + step();
  }
};

// A row is a head, a body of aligned vectors, and a tail. Head and tail together are its edges.
template <class T, int N, class Index, class RowIndex>
struct RowSpan {
  RowIndex row;
  int rank;  // of the thread in its team
  bool exists;
  int64_t start;
  Index head = 0;
  Index vectors = 0;
  Index edges = 0;

  XB_DEVICE RowSpan(const T* x, const RowShape& shape, RowIndex own_row, int own_rank, bool ragged)
      : row(own_row),
        rank(own_rank),
        exists(row < RowIndex(shape.rows)),
        start(uint64_t(row) * std::make_unsigned_t<Index>(shape.cols)) {
    const Index cols = exists ? Index(shape.cols) : 0;
    if (!ragged) {
      vectors = std::make_unsigned_t<Index>(cols) / N;
      return;
    }
    // The body keeps away from either end, so that load_shifted stays inside a weight.
    const unsigned phase = reinterpret_cast<uintptr_t>(x + start) / sizeof(T) % N;
    head = N - 1 + (N + 1 - phase) % N;
    if (shape.congruent && cols > head + N) vectors = (cols - head - N) / N;
    edges = cols - vectors * N;
  }

  XB_DEVICE Place<Index, N> vector(Index i) const { return {start, head + i * N, 0, i < vectors}; }
  XB_DEVICE Place<Index, N> edge(Index i) const {
    return {start, i < head ? i : i + vectors * N, 0, i < edges};
  }
};

struct NoLead {
  static constexpr int kAhead = 0;
};

// V vectors a thread, and in a ragged row one edge element too. Each warp takes one stretch of the
// row, so a thread needs one address for each tensor. A team of less than a warp has V = 1.
template <class T, Access kAccess, int V, Reach kTeam>
struct Held {
  static constexpr Reach kReach = kTeam;
  static constexpr int N = kAccess == Access::kSingly ? 1 : kVector<T>;
  static constexpr bool kRagged = kAccess == Access::kRagged;
  static constexpr bool kHeld = true;
  static constexpr int kVectors = V;
  using Span = RowSpan<T, N, int, uint32_t>;

  template <template <int> class Piece, class Params>
  class Row {
   public:
    XB_DEVICE explicit Row(const Params& params)
        : span_(params.x, params.shape, held_row<kReach>(params.shape),
                rank_in_row<kReach>(params.shape), kRagged) {
      const int rank = span_.rank;
      const int lane = unsigned(rank) % warp_width();
      const int used = kRagged && V > 1 ? params.shape.pieces : V;
      first_ = (rank - lane) * used + lane;
      left_ = span_.vectors - first_;
      if (kRagged && left_ > used * warp_width()) left_ = used * warp_width();
      each([&](auto& piece, auto place) { piece.read(params, place); });
    }

    XB_DEVICE const auto& span() const { return span_; }

    template <class Visit>
    XB_DEVICE void each(Visit visit) {
      each_ahead<NoLead>([](auto&, auto) {}, visit);
    }

    // The same, with fetch() as far ahead of visit() as Lead says. The caller has already fetched
    // for those whose slot is below its kAhead, and an edge's slot is 0.
    template <class Lead, class Fetch, class Visit>
    XB_DEVICE void each_ahead(Fetch fetch, Visit visit) {
      constexpr int kAhead = Lead::kAhead;
      XB_UNROLL
      for (int i = 0; i < V; ++i) {
        if (kAhead == 0) fetch(body_[i], place(i));
        visit(body_[i], place(i));
        if constexpr (kAhead > 0) {
          XB_UNROLL
          for (int next = 0; next < V; ++next) {
            if (next >= Lead::fetched_after(i) && next < Lead::fetched_after(i + 1)) {
              fetch(body_[next], place(next));
            }
          }
        }
      }
      if constexpr (kRagged) {
        // The edges are the first warp's.
        if (V > 1 && span_.rank >= warp_width()) return;
        if (kAhead == 0) fetch(edge_, span_.edge(span_.rank));
        visit(edge_, span_.edge(span_.rank));
      }
    }

   private:
    XB_DEVICE Place<int, N> place(int slot) const {
      return {span_.start, span_.vector(first_).col, slot, slot * warp_width() < left_};
    }

    Span span_;
    int first_;
    int left_;
    Piece<N> body_[V];
    Piece<1> edge_;
  };
};

template <class T, int kBatch>
struct Streamed {
  static constexpr Reach kReach = Reach::kAny;
  static constexpr int N = kVector<T>;
  static constexpr bool kRagged = true;
  static constexpr bool kHeld = false;
  static constexpr int kVectors = kBatch;

  template <template <int> class Piece, class Params>
  class Row {
   public:
    XB_DEVICE explicit Row(const Params& params)
        : params_(params), span_(params.x, params.shape, team_index(), team_rank(), true) {}

    template <class Lead, class Fetch, class Visit>
    XB_DEVICE void each_ahead(Fetch fetch, Visit visit) {
      static_assert(Lead::kAhead == 0);
      each([&](auto& piece, auto place) {
        fetch(piece, place);
        visit(piece, place);
      });
    }

    XB_DEVICE const auto& span() const { return span_; }

    template <class Visit>
    XB_DEVICE void each(Visit visit) {
      const int size = team_size();
      XB_ROLLED
      for (int64_t first = span_.rank; first < span_.vectors; first += kVectors * size) {
        Piece<N> body[kVectors];
        XB_UNROLL
        for (int i = 0; i < kVectors; ++i) body[i].read(params_, span_.vector(first + i * size));
        XB_UNROLL
        for (int i = 0; i < kVectors; ++i) visit(body[i], span_.vector(first + i * size));
      }
      XB_ROLLED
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
    return use(Streamed<T, kForm&(kFusedNorm | kSoftmaxDropout) ? 1 : 2>{});
  return with_index<std::size(kRowTilings)>(plan.tiling, [&](auto index) -> int {
    constexpr RowTiling kTiling = kRowTilings[decltype(index)::value];
    if constexpr ((kTiling.forms & kForm) != 0 && is_compiled(kTiling.reach)) {
      return use(Held<T, kTiling.access, kTiling.pieces, kTiling.reach>{});
    }
    return XBENCH_UNSUPPORTED;
  });
}

}  // namespace xbench::gpu
