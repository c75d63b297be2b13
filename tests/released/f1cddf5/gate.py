"""An op in a file, with every documented member, and functions for it."""

from typing import Literal

import xbench


def _gate(x, up, gain, factor, negate, mode):
    h = x.abs() if mode == "absolute" else x
    return (-factor if negate else factor) * h * up * gain


class Gate(xbench.Op):
    name = "gate"

    class Parameters(xbench.Op.Parameters):
        factor: float = 1.0
        negate: bool = False
        mode: Literal["signed", "absolute"] = "signed"

    def inputs(self, case):
        return {
            "x": self.Operand(case.shape, case.dtype),
            "up": self.Operand(case.shape, case.dtype),
            "gain": self.Operand(case.shape[-1:], case.dtype, shared=True, fill="weight"),
        }

    def outputs(self, case):
        return {name: self.Operand(case.shape, case.dtype) for name in ("y", "doubled")}

    def reference(self, case, rows):
        return {"y": _gate(**rows.inputs, **case.params), "doubled": 2 * rows.inputs["x"]}

    def bytes_moved(self, case):
        """Not the default, so that a report shows whether it was used."""
        return 12345

    def steps(self, case):
        return lambda x, up, gain: as_tuple(x, up, gain, **case.params)

    def fused(self, case):
        return lambda x, up, gain: as_dict(x, up, gain, **case.params)


def as_tuple(x, up, gain, factor, negate, mode):
    return _gate(x.double(), up, gain, factor, negate, mode).to(x.dtype), 2 * x


def as_dict(x, up, gain, factor, negate, mode):
    y, doubled = as_tuple(x, up, gain, factor, negate, mode)
    return {"y": y, "doubled": doubled}
