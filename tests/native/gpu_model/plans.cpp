// Names the kernel that a launch gets, so that a test can show that the trials reach them all.
#include "gpu/plan.h"

using namespace xbench::gpu;

namespace {

constexpr int kHeldRows = std::size(kRowTilings);
constexpr int kRows = kHeldRows + 1;
constexpr int kNarrow = std::size(kNarrowTilings);
constexpr int kTall = kRows + kNarrow + int(Keeping::kStreamed);

}  // namespace

#pragma GCC visibility push(default)

extern "C" int model_kernel_count() { return kTall + 1; }

extern "C" int model_kernel_of(const xbench_args* args) {
  Limits limits;
  current_limits(limits);
  if (args->inner == 1) {
    const RowPlan plan = plan_rows(*args, limits);
    return plan.shape.pieces ? plan.tiling : kHeldRows;
  }
  const ColumnPlan plan = plan_columns(*args, limits);
  if (plan.keeping == Keeping::kHeld && plan.pieces == kTallPieces) return kTall;
  return kRows + (plan.keeping == Keeping::kNarrow ? plan.tiling : kNarrow + int(plan.keeping) - 1);
}

#pragma GCC visibility pop
