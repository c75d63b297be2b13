// What a norm's thread spends its 64 registers on.
#pragma once

#include <primitives.h>

#include "gpu/tilings.h"

namespace xbench::gpu {

template <class Tiling, bool kCenter, bool kResidual, bool kQuant>
class NormRegisters {
  static constexpr int V = Tiling::kVectors;
  static constexpr int N = Tiling::N;
  // Half the threads, with twice the registers, can have all their weights on the way at once.
  static constexpr bool kRoomy = kQuant && V > 1 && Tiling::kReach != Reach::kAny;
  // For one piece. A shifted tensor takes up to a vector more, with its address.
  static constexpr int kForWeights =
      4 + 4 * kCenter + N * kQuant + 4 * Tiling::kRagged * (1 + kCenter + kQuant);
  static constexpr int kFreeAtFirst = Tiling::kRagged        ? 16
                                      : V <= 2               ? 32
                                      : V <= 4 && !kResidual ? 24
                                                             : 0;

 public:
  static constexpr int kResident = kRoomy ? kMostFixedThreads : kMaxThreads;

  // Whether a piece keeps its floats from pass to pass, or works them out again from what it read.
  static constexpr bool kKeep = Tiling::kHeld && (kResidual || kQuant || V * N <= 16);

  // Weights are fetched as soon as there are registers for them: with the row if it is short, or
  // else kAhead pieces ahead of their use, starting while the warps wait for each other.
  static constexpr bool kEarly =
      Tiling::kHeld &&
      (V == 1 || N == 1 || (kRoomy && !Tiling::kRagged) || V * kForWeights <= kFreeAtFirst);
  static constexpr int kFreeLater = (kRoomy                                         ? 72
                                     : kQuant || (kCenter && (kResidual || V == 8)) ? 40
                                                                                    : 48) -
                                    V * (kKeep ? N : 4) - 8 * Tiling::kRagged;
  static constexpr int kAhead = kEarly ? V : Tiling::kHeld ? kFreeLater / kForWeights : 0;

  // How many pieces' weights are asked for once so many pieces are written. The reduction's
  // registers are free by then, and so are those pieces' own, so the lead grows along the row.
  XB_DEVICE static constexpr int fetched_after(int written) {
    constexpr int kFreed = kQuant ? 0 : kKeep ? N : 4;
    const int grown = (kFreeLater + (written ? 8 : 0) + written * kFreed) / kForWeights;
    return written + (grown > kAhead ? grown : kAhead);
  }
};

}  // namespace xbench::gpu
