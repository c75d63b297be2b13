#include "gpu/plan_grid.h"

#include <algorithm>

namespace xbench::gpu {

int common_misalignment(const xbench_args& args) {
  const int bytes = element_bytes(args);
  const uintptr_t mask = vector_elements(args) - 1;
  const auto misalignment = [&](const void* tensor, int size) {
    return static_cast<int>(reinterpret_cast<uintptr_t>(tensor) >> size / 2 & mask);
  };
  const int of_x = misalignment(args.x, bytes);
  const auto agrees = [&](const void* tensor, int size) {
    return !tensor || misalignment(tensor, size) == of_x;
  };
  const bool quantised = args.op <= XBENCH_LAYERNORM && args.quant != XBENCH_QUANT_NONE;
  const bool all = agrees(args.y, quantised ? 1 : bytes) && agrees(args.keep, 1) &&
                   agrees(args.residual, bytes) && agrees(args.residual_out, bytes) &&
                   agrees(args.mask, bytes) && agrees(args.scores, bytes) &&
                   agrees(args.probs, bytes);
  return all ? of_x : -1;
}

int round_threads(int64_t wanted, const Limits& limits) {
  return static_cast<int>(wanted <= limits.warp ? ceil_pow2(wanted)
                                                : ceil_div(wanted, limits.warp) * limits.warp);
}

Grid make_grid(int64_t groups, int blocks, int threads, int block_threads, const Limits& limits) {
  const int groups_per_block =
      threads <= limits.warp ? std::max(block_threads, limits.warp) / threads : 1;
  const int64_t count = ceil_div(groups, groups_per_block);
  const int64_t layers = ceil_div(count, kMaxGridSide);
  return {{unsigned(blocks), unsigned(ceil_div(count, layers)), unsigned(layers)},
          {unsigned(threads), unsigned(groups_per_block)},
          blocks > 1 ? LaunchKind::kClusters : LaunchKind::kPlain,
          0};
}

Grid plan_elementwise(int64_t threads, const Limits& limits) {
  return make_grid(threads, 1, 1, 256, limits);
}

PrefetchPlan plan_prefetch(const xbench_args& args, const Grid& grid, int prefetch_bytes,
                           const Limits& limits) {
  const int64_t total = input_bytes(args);
  const int64_t distance = int64_t{prefetch_bytes} * limits.sm_count;
  const int64_t blocks = int64_t{grid.blocks[0]} * grid.blocks[1] * grid.blocks[2];
  if (distance == 0 || distance >= total || blocks > UINT32_MAX) return {};
  const int64_t bytes = ceil_div(total, blocks * kVectorBytes) * kVectorBytes;
  return {uint32_t((total - distance) / bytes), uint32_t(bytes), uint32_t(distance)};
}

}  // namespace xbench::gpu
