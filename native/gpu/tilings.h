// The kernels that are compiled. The plan picks one from these tables, and the launch goes by its
// place there. Each entry costs a user's build about three seconds.
#pragma once

#include <iterator>

#include "gpu/platform.h"

namespace xbench::gpu {

// How far the team that shares a row or a tile extends. Once a small problem's data has arrived,
// every branch costs time, so the common extents have kernels of their own. Those below kCluster
// also number their teams by blockIdx.x, which is up to 0.1 µs quicker than y and z.
enum class Reach {
  kLanes,  // a warp, or a power of two of its lanes
  kWarp,
  kFewWarps,
  kBlock,
  kCluster,
  kAny  // found at run time
};

// In a row's team. A tile's cluster may have a kBlock's worth in each of its blocks.
constexpr int most_warps(Reach reach) {
  return reach <= Reach::kWarp       ? 1
         : reach == Reach::kFewWarps ? 4
         : reach == Reach::kBlock    ? 16
                                     : 32;
}

// In a block, for any reach but kAny. Wide warps come to this limit first.
constexpr int kMostFixedThreads = kMaxThreads / 2;

// One bit each, so that a tiling can serve several.
enum Form {
  kSoftmax = 1,
  kSoftmaxDropout = 2,
  kPlainNorm = 4,
  kResidualNorm = 8,
  kQuantNorm = 16  // with or without a residual
};
constexpr int kFusedNorm = kResidualNorm | kQuantNorm;
constexpr int kNorms = kPlainNorm | kFusedNorm;
constexpr int kAllForms = kSoftmax | kSoftmaxDropout | kNorms;

enum class Access {
  kSingly,   // an element at a time
  kAligned,  // every row is whole vectors
  kRagged    // vectors, with single elements at the ends
};

// A row held in registers. At most, a thread takes as many pieces as fit in 64 of them.
struct RowTiling {
  Access access;
  int pieces;
  Reach reach;
  int forms;
};

// Of those that can hold a row, the first is used.
constexpr RowTiling kRowTilings[] = {
    {Access::kSingly, 1, Reach::kLanes, kAllForms},
    {Access::kSingly, 4, Reach::kWarp, kSoftmax | kNorms},
    {Access::kSingly, 4, Reach::kFewWarps, kSoftmax | kNorms},
    {Access::kAligned, 1, Reach::kLanes, kAllForms},
    {Access::kAligned, 1, Reach::kFewWarps, kAllForms},
    {Access::kAligned, 1, Reach::kCluster, kNorms},
    {Access::kAligned, 2, Reach::kWarp, kAllForms},
    {Access::kAligned, 2, Reach::kFewWarps, kSoftmax | kNorms},
    {Access::kAligned, 2, Reach::kBlock, kSoftmax | kNorms},
    {Access::kAligned, 2, Reach::kCluster, kSoftmax | kNorms},
    {Access::kAligned, 2, Reach::kAny, kAllForms},
    {Access::kAligned, 3, Reach::kWarp, kSoftmax},
    {Access::kAligned, 4, Reach::kWarp, kSoftmax | kNorms},
    {Access::kAligned, 4, Reach::kBlock, kSoftmax | kNorms},
    {Access::kAligned, 4, Reach::kCluster, kSoftmax | kNorms},
    {Access::kAligned, 4, Reach::kAny, kAllForms},
    {Access::kAligned, 6, Reach::kWarp, kSoftmax},
    {Access::kAligned, 8, Reach::kCluster, kPlainNorm},
    {Access::kAligned, 8, Reach::kAny, kSoftmax | kPlainNorm},
    {Access::kRagged, 1, Reach::kAny, kAllForms},
    {Access::kRagged, 2, Reach::kAny, kSoftmaxDropout | kFusedNorm},
    {Access::kRagged, 4, Reach::kBlock, kPlainNorm | kQuantNorm},
    {Access::kRagged, 4, Reach::kAny, kSoftmax | kPlainNorm},
    {Access::kRagged, 8, Reach::kAny, kSoftmax}};

// A softmax down an outer axis, in a narrow tile: 8 lanes along `inner`, and 4 threads to join each
// of its columns beyond the warp. A lane takes 4 bytes, or in a cluster two columns.
struct NarrowTiling {
  int pieces;
  Reach reach;
};

constexpr int kNarrowLaneBits = 3;
constexpr int kNarrowPartBits = 2;
constexpr int kNarrowTilesInBlock = 4;  // when each takes one warp

constexpr NarrowTiling kNarrowTilings[] = {
    {4, Reach::kWarp},    {4, Reach::kFewWarps}, {8, Reach::kFewWarps}, {8, Reach::kBlock},
    {4, Reach::kCluster}, {8, Reach::kCluster},  {16, Reach::kCluster}};

constexpr int narrow_columns(Reach reach, int element_bytes) {
  return reach == Reach::kCluster ? 2 : 4 / element_bytes;
}

// The pieces of a thread in any other tile, which are vectors or single elements.
constexpr int column_pieces(bool dropout, bool wide) { return !dropout ? 8 : wide ? 3 : 4; }
// Single elements down a long axis, where each is little work beside the tile's reduction.
constexpr int kTallPieces = 16;

// A parked tile moves through shared memory in batches of so many vectors a thread.
constexpr int kParkedThreads = 512;
constexpr int kParkedBatch = 2;
constexpr int kBatchesInFlight = 4;

}  // namespace xbench::gpu
