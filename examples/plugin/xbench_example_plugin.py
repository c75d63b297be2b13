"""An op and a backend. Every command imports an op's module, so torch is imported late."""

import xbench

_EPS = 1e-6


def _l2norm(x):
    return x / (x.square().sum(-1, keepdim=True).sqrt() + _EPS)


class L2Norm(xbench.Op):
    name = "l2norm"

    def inputs(self, case):
        return {"x": self.Operand(case.shape, case.dtype)}

    def reference(self, case, rows):
        return {"y": _l2norm(rows.inputs["x"])}

    def steps(self, case):
        return lambda x: _l2norm(x.float()).to(x.dtype)


class VectorNorm(xbench.Backend):
    description: str = "l2norm by torch.linalg"
    ops: tuple[str, ...] = ("l2norm",)

    def function(self, job):
        import torch

        def l2norm(x, y):
            length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
            torch.div(x, length + _EPS, out=y)

        return l2norm
