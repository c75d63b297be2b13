// Says which kernels a backward uses, so that a test can show that the cases cover them all.
#include "gpu/backward_plan.h"

using namespace xbench::gpu;

#pragma GCC visibility push(default)

extern "C" int model_backward_tiling_count() { return std::size(kBackwardTilings); }

// The persistent kernel's tiling or -1, whether it has clusters, and whether pieces are vectors.
extern "C" void model_backward_kernels(const xbench_args* args, int* found) {
  Limits limits;
  current_limits(limits);
  const BackwardPlan plan = plan_backward(*args, limits);
  const auto* persistent = std::get_if<PersistentPlan>(&plan);
  found[0] = persistent ? int(persistent->tiling) : -1;
  found[1] = persistent && persistent->shape.group.blocks > 1;
  found[2] = persistent ? kBackwardTilings[persistent->tiling].access != Access::kScalar
                        : std::get<SplitPlan>(plan).vectors;
}

#pragma GCC visibility pop
