// The part of Norm that quantises a serving form: int8 or fp8 codes, with a static scale, one for
// each row or one for each group of columns. The choices are branches that all threads take alike.
#pragma once

#include "gpu/codes.h"
#include "gpu/row_tile.h"

namespace xbench::gpu {

template <class Norm, class Tiling, bool kLayerNorm>
class ServingCodes {
  using Params = typename Norm::Params;
  using Group = typename Norm::Group;
  using Row = typename Norm::Row;
  using Scale = typename Norm::Scale;
  static constexpr int V = Tiling::kVectors;
  static constexpr int N = Tiling::N;

  // rmsnorm's rstd is a factor of the whole row, so its results leave it out until they are
  // written. One reduction then gives both rstd and the largest result.
  struct Results {
    Scale scale{0, 1, 0};
    float rstd = 1;
    float largest[V] = {};  // in each of the thread's slots
    Maximum largest_in_row;

    XB_DEVICE float factor() const { return rstd * (1 / Norm::kWeightGain); }

    XB_DEVICE float to_code(float y_scale) const { return factor() * reciprocal(y_scale); }

    template <int kCount>
    XB_DEVICE void note(const Floats<kCount>& values, int slot) {
      XB_UNROLL
      for (int i = 0; i < kCount; ++i)
        largest[slot] = larger_magnitude(largest[slot], values.at[i]);
    }

    XB_DEVICE Maximum largest_in_thread() const {
      float all = largest[0];
      XB_UNROLL
      for (int i = 1; i < V; ++i) all = larger_magnitude(all, largest[i]);
      return reducible(all);
    }
  };

  XB_DEVICE static Results find_results(const Params& p, const Group& group, Row& row,
                                        float pivot) {
    Results results;
    if constexpr (kLayerNorm) {
      results.scale = Norm::find_scale(p, group, row, pivot);
      Norm::each_result(p, row, results.scale,
                        [&](const auto& values, auto at) { results.note(values, at.slot); });
      if (!p.scale && !p.group_log2) {
        results.largest_in_row = group.reduce_across_warps(
            Group::reduce_in_warp(results.largest_in_thread()), Norm::kQuantRound);
      }
    } else {
      Sum squares;
      row.template each_ahead<typename Norm::Registers>(
          [&](auto& piece, auto at) { piece.read_weights(p, at); },
          [&](auto& piece, auto at) {
            piece.floats = piece.template h<false>();
            piece.write_h(p, at, piece.floats);
            Sum part;
            XB_UNROLL
            for (float v : piece.floats.at) part.value = fmaf(v, v, part.value);
            squares.merge(part);
            results.note(piece.floats = piece.result(p, at, results.scale), at.slot);
          });
      const auto total = group.reduce_across_warps(
          Group::reduce_in_warp(SquaresAndLargest{squares, results.largest_in_thread()}), 0);
      results.rstd = Norm::rstd_of(p, total.squares);
      results.largest_in_row = total.largest;
    }
    return results;
  }

  XB_DEVICE static float scale_of(const Params& p, const Results& results, Maximum largest) {
    // The least scale is one by which the factor can be divided.
    return scale_for(largest.value * results.factor(), p.largest_code, p.inverse_largest_code,
                     FLT_MIN * fmaxf(results.factor(), 1));
  }

  template <int kCount, class At>
  XB_DEVICE static void store_codes(const Params& p, At at, Floats<kCount> values, float to_code,
                                    bool fp8) {
    XB_UNROLL
    for (float& v : values.at) v *= to_code;
    store(at.in(static_cast<uint8_t*>(p.y)), at.valid,
          fp8 ? fp8_codes(values) : saturated_int8_codes(values));
  }

  // The plan puts each group of columns in one warp: in neighbouring lanes, and in neighbouring
  // slots if it is wider than one slot.
  XB_DEVICE static void write_group_scales(const Params& p, Row& row, const Results& results,
                                           float (&to_codes)[V]) {
    const int vectors = (1u << p.group_log2) / N;
    Maximum largest[V];
    XB_UNROLL
    for (int i = 0; i < V; ++i) largest[i] = reducible(results.largest[i]);
    XB_NO_UNROLL
    for (int bit = 1; bit < vectors && bit < row.lanes(); bit *= 2) {
      XB_UNROLL
      for (Maximum& each : largest) each.merge(each.from_lane(bit));
    }
    XB_UNROLL
    for (int bit = 1; bit < V; bit *= 2) {
      if (bit * row.lanes() >= vectors) break;
      XB_UNROLL
      for (int i = 0; i < V; ++i) largest[i].merge(largest[i ^ bit]);
    }
    float* row_scales = p.y_scale + (row.span().start >> p.group_log2);
    row.each([&](auto&, auto at) {
      const float y_scale = scale_of(p, results, largest[at.slot]);
      // All the group's lanes store the same value, which costs less than choosing one of them.
      float* to = row_scales + (unsigned(at.col + at.step()) >> p.group_log2);
      if (at.valid) *to = y_scale;
      to_codes[at.slot] = results.to_code(y_scale);
    });
  }

  // For the groups that no tiling in registers can take. A warp takes one group at a time, or
  // several if they are narrower than it, and reads them twice as scalars.
  XB_DEVICE static void write_streamed_groups(const Params& p, const Row& row,
                                              const Results& results) {
    const int columns = 1 << p.group_log2;
    const int lanes = columns < warp_width() ? columns : warp_width();
    const int slots = columns / lanes;
    const int lane = lane_in_warp();
    XB_NO_UNROLL
    for (int64_t first = (row.span().rank - lane) * slots; first < p.shape.cols;
         first += group_size() * slots) {
      const bool valid = row.span().exists && first + lane < p.shape.cols;
      const auto each_result = [&](auto use) {
        XB_NO_UNROLL
        for (int slot = 0; slot < slots; ++slot) {
          const Position<int64_t, 1> at{row.span().start, first + lane, slot, valid};
          typename Norm::template Piece<1> piece;
          piece.read(p, at);
          piece.read_weights(p, at);
          use(piece.result(p, at, results.scale), at);
        }
      };
      float own = 0;
      each_result([&](Floats<1> value, auto) { own = larger_magnitude(own, value.at[0]); });
      Maximum largest = reducible(own);
      lanes_reduce(largest, lanes);
      const float y_scale = scale_of(p, results, largest);
      if (valid && lane % lanes == 0) {
        p.y_scale[(row.span().start + first + lane) >> p.group_log2] = y_scale;
      }
      each_result([&](Floats<1> value, auto at) {
        store_codes(p, at, value, results.to_code(y_scale), p.fp8);
      });
    }
  }

 public:
  // Returns rmsnorm's rstd.
  XB_DEVICE static float write(const Params& p, const Group& group, Row& row, float pivot,
                               float static_scale) {
    const Results results = find_results(p, group, row, pivot);
    const float y_scale = p.scale ? static_scale : scale_of(p, results, results.largest_in_row);
    float to_codes[V];
    XB_UNROLL
    for (float& each : to_codes) each = results.to_code(y_scale);
    if (!p.group_log2) {
      if (!p.scale && Norm::is_first_thread(row)) p.y_scale[row.span().row] = y_scale;
    } else if constexpr (!Tiling::kInRegisters) {
      write_streamed_groups(p, row, results);
      return results.rstd;
    } else if constexpr (!Tiling::kUnaligned && N > 1) {
      write_group_scales(p, row, results, to_codes);
    }

    const auto write_all = [&](bool fp8) {
      const auto write_one = [&](const auto& values, auto at) {
        store_codes(p, at, values, to_codes[at.slot], fp8);
      };
      if constexpr (Tiling::kInRegisters) {
        row.each([&](auto& piece, auto at) { write_one(piece.floats, at); });
      } else {
        Norm::each_result(p, row, results.scale, write_one);
      }
    };
    if constexpr (Tiling::kInRegisters) {
      p.fp8 ? write_all(true) : write_all(false);
    } else {
      write_all(p.fp8);
    }
    return results.rstd;
  }
};

}  // namespace xbench::gpu
