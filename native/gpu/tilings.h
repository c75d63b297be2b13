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
  kQuantNorm = 16,  // int8 with a scale for each row, with or without a residual
  // The serving forms of norm_forms.h. Their kernels read most options at run time and have fewer
  // tilings, so that the build stays short.
  kServingNorm = 32,
  kServingQuantNorm = 64,
  kServingResidualNorm = 128,  // quantised or not
  kServingFloat32Norm = 256    // any of the three, on rows of float32
};
constexpr int kServing16Bit = kServingNorm | kServingQuantNorm | kServingResidualNorm;
constexpr int kServingForms = kServing16Bit | kServingFloat32Norm;
constexpr int kFusedNorm = kResidualNorm | kQuantNorm;
constexpr int kNorms = kPlainNorm | kFusedNorm;
constexpr int kAllForms = kSoftmax | kSoftmaxDropout | kNorms;

constexpr Form norm_form(bool serving, bool float32, bool residual, bool quant) {
  if (serving && float32) return kServingFloat32Norm;
  if (serving) return residual ? kServingResidualNorm : quant ? kServingQuantNorm : kServingNorm;
  return quant ? kQuantNorm : residual ? kResidualNorm : kPlainNorm;
}

enum class Access {
  kScalar,    // an element at a time
  kAligned,   // every row is whole vectors
  kUnaligned  // vectors, with single elements at the ends
};

// Whether a quantised serving form's kernel takes smoothing, and float32 weights beside 16-bit
// rows. They are rare and need registers, so only the general tilings do.
constexpr bool takes_float32_columns(Access access, Scope scope) {
  return access == Access::kScalar || scope == Scope::kAny;
}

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
    {Access::kUnaligned, 8, Scope::kAny, kSoftmax},
    {Access::kScalar, 4, Scope::kLanes, kServing16Bit},
    {Access::kAligned, 1, Scope::kFewWarps, kServing16Bit},
    {Access::kAligned, 1, Scope::kCluster, kServing16Bit},
    {Access::kAligned, 2, Scope::kLanes, kServingForms},
    {Access::kAligned, 2, Scope::kBlock, kServingForms},
    {Access::kAligned, 2, Scope::kCluster, kServing16Bit},
    {Access::kAligned, 2, Scope::kAny, kServingForms},
    {Access::kAligned, 4, Scope::kLanes, kServingQuantNorm},
    {Access::kAligned, 4, Scope::kBlock, kServingNorm | kServingQuantNorm},
    {Access::kUnaligned, 2, Scope::kAny, kServingForms}};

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
