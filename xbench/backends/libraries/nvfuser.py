"""`nvfuser`: softmax and softmax_dropout, each as one fusion that nvFuser schedules itself."""

import importlib
import importlib.metadata
from typing import Any

from xbench.backends.base import Context, Job
from xbench.backends.libraries.library import Library
from xbench.backends.libraries.limits import refuse_empty
from xbench.measure.session import Kernel, Launch
from xbench.ops.interface import Tensors
from xbench.schema.case import Case

_MODULE = "nvfuser_direct"
_DATA_TYPES = {"float16": "Half", "bfloat16": "BFloat16", "float32": "Float"}


class NvFuser(Library):
    forms = {"softmax": ("axis",), "softmax_dropout": ("axis", "divisor", "drop")}

    def software(self, context: Context) -> dict[str, str]:
        """Its distribution is named for the CUDA and PyTorch that it was built with."""
        names = importlib.metadata.packages_distributions().get(_MODULE, [])
        return {name: importlib.metadata.version(name) for name in names}

    def kernel_of_form(self, job: Job) -> Kernel:
        refuse_empty(job)
        fusion: Any = None

        def bind(operands: Tensors) -> Launch:
            nonlocal fusion
            inputs = [operands[name] for name in job.op_case.inputs]
            if fusion is None:
                fusion = _define(job.case, inputs)
            return lambda: fusion.execute(inputs)

        return Kernel(bind)


def _define(case: Case, examples: list[Any]) -> Any:
    """A fusion whose outputs are in the op's order."""
    nvfuser = importlib.import_module(_MODULE)
    types = nvfuser.DataType
    narrow = getattr(types, _DATA_TYPES[case.dtype])
    with nvfuser.FusionDefinition() as fusion:
        ops = fusion.ops

        def scalar(value: float) -> Any:
            return fusion.define_scalar(value, dtype=types.Double)

        inputs = [ops.cast(fusion.from_pytorch(each), dtype=types.Float) for each in examples]
        if case.op == "softmax":
            fusion.add_output(ops.cast(_softmax(ops, inputs[0], case), dtype=narrow))
        else:
            (x, mask), drop = inputs, float(case.params["drop"])
            scores = ops.add(ops.mul(x, scalar(1 / float(case.params["divisor"]))), mask)
            probs = _softmax(ops, scores, case)
            uniform = ops.uniform(scalar(0.0), scalar(1.0), shape=x.shape(), dtype=types.Float)
            keep = ops.lt(uniform, scalar(1 - drop))
            kept = ops.mul(probs, ops.cast(keep, dtype=types.Float))
            for output in (ops.mul(kept, scalar(1 / (1 - drop))), scores, probs):
                fusion.add_output(ops.cast(output, dtype=narrow))
            fusion.add_output(keep)
    return fusion


def _softmax(ops: Any, logits: Any, case: Case) -> Any:
    axis = int(case.params["axis"]) % len(case.shape)
    reduced = [each == axis for each in range(len(case.shape))]
    row_max = ops.broadcast(ops.max(logits, [axis]), is_broadcast_dim=reduced)
    exps = ops.exp(ops.sub(logits, row_max))
    total = ops.broadcast(ops.sum(exps, [axis]), is_broadcast_dim=reduced)
    return ops.mul(exps, ops.reciprocal(total))


BACKENDS = [
    NvFuser(
        name="nvfuser",
        description="nvFuser's softmax and softmax_dropout fusions",
        ops=("softmax", "softmax_dropout"),
        vendors=("nvidia",),
        verified="api",
        module=_MODULE,
        package="the nvfuser wheel for your CUDA and PyTorch, such as nvfuser-cu128-torch210",
    )
]
