// The register budget of a norm kernel's thread, which normally has 64 registers.
#pragma once

#include <primitives.h>

#include "gpu/tilings.h"

namespace xbench::gpu {

template <class Tiling, bool kServing, bool kLayerNorm, bool kResidual, bool kQuant>
class NormRegisters {
  static constexpr int V = Tiling::kVectors;
  static constexpr int N = Tiling::N;
  // With half the threads and twice the registers, a thread can have all its weight loads in flight
  // at once.
  static constexpr bool kDoubleRegisters =
      !kServing && kQuant && V > 1 && Tiling::kScope != Scope::kAny;
  // The registers for one piece's weights. Each shifted tensor needs up to one more vector,
  // including its address. A serving form leaves room for float32.
  static constexpr int kWeightRegisters =
      kServing
          ? (!kQuant || Tiling::kTakesFloat32Columns ? N : 4) * (1 + kLayerNorm)
          : 4 + 4 * kLayerNorm + N * kQuant + 4 * Tiling::kUnaligned * (1 + kLayerNorm + kQuant);
  // Two tensors of float32 weights leave no room for the scales and the second reduction.
  static constexpr bool kCrowded = kServing && kQuant && kLayerNorm && Tiling::kTakesFloat32Columns;
  // Converting the row twice leaves room to load the weights with it. Loaded later, they would wait
  // behind the other rows' loads.
  static constexpr bool kConvertsTwice =
      kServing && kQuant && kLayerNorm && !kResidual && V == 4 && Tiling::kScope == Scope::kBlock;
  static constexpr int kFreeAtFirst = Tiling::kUnaligned || kCrowded ? 16
                                      : V <= 2 || kConvertsTwice     ? 32
                                      : V <= 4 && !kResidual         ? 24
                                                                     : 0;
  // A serving form converts an unaligned vector of weights as it loads it, so it cannot load early.
  static constexpr bool kCanLoadEarly = Tiling::kInRegisters && !(kServing && Tiling::kUnaligned);

 public:
  static constexpr int kThreadsPerSm = kDoubleRegisters ? kMaxFixedScopeThreads : kMaxThreads;

  // Whether a piece keeps its floats from pass to pass, or converts them again from the loaded
  // bits.
  static constexpr bool kKeepFloats =
      Tiling::kInRegisters && !kConvertsTwice && (kResidual || kQuant || V * N <= 16);

  // Weights are loaded as soon as there are registers for them. For a short row that is together
  // with the row. Otherwise it is kPiecesAhead pieces before their use, starting while the warps
  // wait at the barrier.
  static constexpr bool kWeightsWithRow =
      kCanLoadEarly && (V == 1 || N == 1 || (kDoubleRegisters && !Tiling::kUnaligned) ||
                        V * kWeightRegisters <= kFreeAtFirst);
  static constexpr int kFreeLater =
      (kDoubleRegisters                                                             ? 72
       : (kQuant && !kServing) || kCrowded || (kLayerNorm && (kResidual || V == 8)) ? 40
                                                                                    : 48) -
      V * (kKeepFloats ? N : 4) - 8 * Tiling::kUnaligned;
  static constexpr int kPiecesAhead = kWeightsWithRow ? V
                                      : kCanLoadEarly ? kFreeLater / kWeightRegisters
                                                      : 0;

  // The number of pieces whose weight loads have been issued after `written` pieces are written. By
  // then the registers of the reduction and of those pieces are free, so the loads run further
  // ahead along the row.
  XB_DEVICE static constexpr int fetched_after(int written) {
    constexpr int kFreed = kQuant ? 0 : kKeepFloats ? N : 4;
    const int grown = (kFreeLater + (written ? 8 : 0) + written * kFreed) / kWeightRegisters;
    return written + (grown > kPiecesAhead ? grown : kPiecesAhead);
  }
};

}  // namespace xbench::gpu
