"""`rmsnorm_backward` and `layernorm_backward`, whose bounds are derived by hand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from xbench.errors import UsageError
from xbench.ops.backward.op import RowwiseBackward, signature_of
from xbench.ops.bound import Expected
from xbench.ops.builtin.norm import Norm
from xbench.ops.interface import Derivative, OpCase, Operand, Signature
from xbench.ops.rowwise.op import Rows
from xbench.schema.case import Case

# These change only what the forward writes.
_FORWARD_ONLY = ("quant", "quant_dtype", "group", "rstd")


class NormBackward(RowwiseBackward):
    forward: Norm

    def from_forward(self, case: Case) -> Case:
        if (quant := case.params["quant"]) != "none":
            raise UsageError(
                f"{self.forward.name} with --quant {quant} has no backward pass, as codes have no "
                "gradient. Drop one of the two."
            )
        return super().from_forward(case)

    def hard_cases(
        self, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
    ) -> Iterator[Case]:
        return super().hard_cases(dtypes, given, [k for k in varied if k not in _FORWARD_ONLY])

    def for_case(self, case: Case, signature: Signature | None = None) -> OpCase:
        from xbench.ops.backward.norm_case import NormBackwardCase

        return NormBackwardCase(self, case, signature or self.signature(case))

    def reference(self, case: Case, rows: Rows) -> dict[str, Expected]:
        """The other gradients are sums over all the rows."""
        from xbench.ops.backward.norm_bound import Normalised

        return {"grad_x": Normalised(rows.inputs, case, self.forward.centred).grad_x()}

    def _find_signature(self, case: Case) -> Signature:
        norm, own = self.forward, self.forward_case(case)
        inputs, outputs = norm.inputs(own), norm.outputs(own)
        saved = {name: outputs[name] for name in ("residual_out",) if name in outputs}
        statistics = ("mean", "rstd") if norm.centred else ("rstd",)
        saved |= dict.fromkeys(statistics, Operand(case.shape[:-1], "float32"))
        derivative = Derivative(
            norm.for_case(own).signature,
            outputs=tuple(name for name in ("y", "residual_out") if name in outputs),
            inputs=tuple(name for name in inputs if name != "residual"),
            twins={"residual": "x"} if "residual" in inputs else {},
        )
        read = [inputs["x"], inputs["weight"], *(saved[name] for name in statistics)]
        return signature_of(derivative, saved, sum(each.bytes for each in read))
