// The kernels that are compiled. The plan picks an entry of these tables, and the launch selects
// the kernel by that index. Each entry adds about three seconds to a user's build.
#pragma once

#include <iterator>

#include "gpu/platform.h"

namespace xbench::gpu {

// The size of the group of threads that works on one row or tile. In a small problem, every branch
// after the data has arrived adds to the time, so the common sizes have their own kernels. The
// scopes below kCluster also number their groups by blockIdx.x, which is up to 0.1 µs faster than y
// and z.
enum class Scope {
  kLanes,  // a warp, or a power of two of its lanes
  kWarp,
  kFewWarps,
  kBlock,
  kCluster,
  kAny  // found at run time
};

// The most warps in a row's group. A tile's cluster may have max_warps(kBlock) warps in each of its
// blocks.
constexpr int max_warps(Scope scope) {
  return scope <= Scope::kWarp       ? 1
         : scope == Scope::kFewWarps ? 4
         : scope == Scope::kBlock    ? 16
                                     : 32;
}

// The most threads in a block, for any scope but kAny. 64-wide warps reach this limit before
// max_warps().
constexpr int kMaxFixedScopeThreads = kMaxThreads / 2;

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
  kScalar,    // an element at a time
  kAligned,   // every row is whole vectors
  kUnaligned  // vectors, with single elements at the ends
};

// A row in registers. A thread takes at most as many pieces as fit in 64 registers.
struct RowTiling {
  Access access;
  int pieces;
  Scope scope;
  int forms;
};

// The first entry that fits a row is used.
constexpr RowTiling kRowTilings[] = {
    {Access::kScalar, 1, Scope::kLanes, kAllForms},
    {Access::kScalar, 4, Scope::kWarp, kSoftmax | kNorms},
    {Access::kScalar, 4, Scope::kFewWarps, kSoftmax | kNorms},
    {Access::kAligned, 1, Scope::kLanes, kAllForms},
    {Access::kAligned, 1, Scope::kFewWarps, kAllForms},
    {Access::kAligned, 1, Scope::kCluster, kNorms},
    {Access::kAligned, 2, Scope::kWarp, kAllForms},
    {Access::kAligned, 2, Scope::kFewWarps, kSoftmax | kNorms},
    {Access::kAligned, 2, Scope::kBlock, kSoftmax | kNorms},
    {Access::kAligned, 2, Scope::kCluster, kSoftmax | kNorms},
    {Access::kAligned, 2, Scope::kAny, kAllForms},
    {Access::kAligned, 3, Scope::kWarp, kSoftmax},
    {Access::kAligned, 4, Scope::kWarp, kSoftmax | kNorms},
    {Access::kAligned, 4, Scope::kBlock, kSoftmax | kNorms},
    {Access::kAligned, 4, Scope::kCluster, kSoftmax | kNorms},
    {Access::kAligned, 4, Scope::kAny, kAllForms},
    {Access::kAligned, 6, Scope::kWarp, kSoftmax},
    {Access::kAligned, 8, Scope::kCluster, kPlainNorm},
    {Access::kAligned, 8, Scope::kAny, kSoftmax | kPlainNorm},
    {Access::kUnaligned, 1, Scope::kAny, kAllForms},
    {Access::kUnaligned, 2, Scope::kAny, kSoftmaxDropout | kFusedNorm},
    {Access::kUnaligned, 4, Scope::kBlock, kPlainNorm | kQuantNorm},
    {Access::kUnaligned, 4, Scope::kAny, kSoftmax | kPlainNorm},
    {Access::kUnaligned, 8, Scope::kAny, kSoftmax}};

// A narrow tile, for a softmax over an axis other than the last. It has 8 lanes along `inner`, and
// 4 threads per column for the reduction across warps. A lane loads 4 bytes, or two columns in a
// cluster.
struct NarrowTiling {
  int pieces;
  Scope scope;
};

constexpr int kNarrowLanesLog2 = 3;
constexpr int kNarrowPartsLog2 = 2;
constexpr int kNarrowTilesInBlock = 4;  // when each takes one warp

constexpr NarrowTiling kNarrowTilings[] = {
    {4, Scope::kWarp},    {4, Scope::kFewWarps}, {8, Scope::kFewWarps}, {8, Scope::kBlock},
    {4, Scope::kCluster}, {8, Scope::kCluster},  {16, Scope::kCluster}};

constexpr int narrow_columns(Scope scope, int element_bytes) {
  return scope == Scope::kCluster ? 2 : 4 / element_bytes;
}

// The pieces per thread in any other tile. They are vectors if `wide`, and otherwise single
// elements.
constexpr int column_pieces(bool dropout, bool wide) { return !dropout ? 8 : wide ? 3 : 4; }
// The pieces per thread for single elements along a long axis. More are needed there, because each
// is little work compared with the tile's reduction.
constexpr int kTallPieces = 16;

// The shared-memory kernel copies a tile in batches of kRingBatch vectors per thread.
constexpr int kRingThreads = 512;
constexpr int kRingBatch = 2;
constexpr int kBatchesInFlight = 4;

}  // namespace xbench::gpu
