// Returns the index of the kernel that a launch uses, so that a test can show that the cases cover
// every kernel.
#include "gpu/plan.h"

using namespace xbench::gpu;

namespace {

constexpr int kRegisterRows = std::size(kRowTilings);
constexpr int kRows = kRegisterRows + 1;
constexpr int kNarrow = std::size(kNarrowTilings);
constexpr int kTall = kRows + kNarrow + int(Storage::kStreamed);

}  // namespace

#pragma GCC visibility push(default)

extern "C" int model_kernel_count() { return kTall + 1; }

extern "C" int model_kernel_of(const xbench_args* args) {
  Limits limits;
  current_limits(limits);
  if (args->inner == 1) {
    const RowPlan plan = plan_rows(*args, limits);
    return plan.shape.pieces ? plan.tiling : kRegisterRows;
  }
  const ColumnPlan plan = plan_columns(*args, limits);
  if (plan.storage == Storage::kInRegisters && plan.pieces == kTallPieces) return kTall;
  return kRows + (plan.storage == Storage::kNarrow ? plan.tiling : kNarrow + int(plan.storage) - 1);
}

#pragma GCC visibility pop
