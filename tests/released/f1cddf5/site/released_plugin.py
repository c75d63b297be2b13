"""An op and backends of an installed package, with every documented member."""

import xbench


def _unit_rows(x, length):
    return length * x / (x.square().sum(-1, keepdim=True).sqrt() + 1e-6)


class UnitRows(xbench.Op):
    name = "unit_rows"

    class Parameters(xbench.Op.Parameters):
        length: float = 1.0

    def inputs(self, case):
        return {"x": self.Operand(case.shape, case.dtype)}

    def reference(self, case, rows):
        return {"y": _unit_rows(rows.inputs["x"], case.params["length"])}

    def steps(self, case):
        return lambda x: _unit_rows(x.float(), case.params["length"]).to(x.dtype)


class ByNorm(xbench.Backend):
    description: str = "unit_rows by torch.linalg"
    ops: tuple[str, ...] = ("unit_rows",)
    vendors: tuple[str, ...] = ("cpu",)
    module: str = "torch"
    package: str = "torch"

    def function(self, job):
        import torch

        length = job.case.params["length"]

        def unit_rows(x, y):
            norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
            torch.div(length * x, norm + 1e-6, out=y)

        return unit_rows


class NeedsLibrary(ByNorm):
    module: str = "released_missing_module"
    package: str = "released-missing-package"


BY_INSTANCE = ByNorm(name="by_instance", description="an instance")
