"""A new op in one file: y = x · sigmoid(beta · x) · up.

xbench compare examples/swiglu.py --backends torch,torch_eager,examples/swiglu.py:my_swiglu
xbench check examples/swiglu.py --beta 1.702 --backends examples/swiglu.py:my_swiglu
"""

import torch

import xbench


class SwiGLU(xbench.Op):
    name = "swiglu"

    class Parameters(xbench.Op.Parameters):
        beta: float = 1.0

    def inputs(self, case):
        return {name: self.Operand(case.shape, case.dtype) for name in ("x", "up")}

    def reference(self, case, rows):
        """In float64, on a block of rows."""
        x, up = rows.inputs["x"], rows.inputs["up"]
        return {"y": x * torch.sigmoid(case.params["beta"] * x) * up}

    def bytes_moved(self, case):
        """Optional: this is also the default, each input read once and y written once."""
        return 3 * self.inputs(case)["x"].bytes

    def steps(self, case):
        """Optional: what `torch`, `torch_eager` and `torch_compile` run."""
        beta = case.params["beta"]
        return lambda x, up: (x * torch.sigmoid(beta * x.float()) * up).to(x.dtype)


def my_swiglu(x, up, beta):
    return (torch.nn.functional.silu(beta * x.float()) / beta * up).to(x.dtype)
