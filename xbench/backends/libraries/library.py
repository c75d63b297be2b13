"""What every adapter of a library does first: refuse the forms that it does not pass on."""

from collections.abc import Collection, Iterator, Mapping
from typing import ClassVar

from xbench.backends.base import Backend, Job
from xbench.errors import Unsupported
from xbench.measure.session import Kernel
from xbench.ops.registry import builtin_ops

Forms = Mapping[str, Collection[str]]
"""By op, the parameters that may leave their defaults, and quantisations such as "static fp8"."""

_LACKS = {
    "residual": "fused residual add",
    "rstd": "rstd output",
    "axis": "kernel for any axis but the last",
    "weight_offset": "offset on the weight",
    "weight_dtype": "float32 weights beside 16-bit rows",
    "row_stride": "strided rows",
}


class Library(Backend):
    """A form that `forms` does not name is unsupported, so a new parameter is never ignored."""

    forms: ClassVar[Forms]

    def has_op(self, name: str) -> bool:
        """A backward pass too must be named."""
        return name in self.forms

    def kernel(self, job: Job) -> Kernel:
        self.check_op(job.op.name)
        passed_on, op = self.forms[job.op.name], job.forward.op
        if op is not builtin_ops()[op.name]:
            raise Unsupported(f"It has the built-in {op.name}, and this op only shares its name.")
        for form, lacking in forms_of(job):
            if form not in passed_on:
                raise Unsupported(f"Its {job.op.name} has no {lacking}.")
        return self.kernel_of_form(job)

    def kernel_of_form(self, job: Job) -> Kernel:
        """For a case whose every form is in `forms`."""
        return super().kernel(job)


def quantisation(job: Job) -> str | None:
    """Its kind and the type of its codes, as `forms` names them."""
    params = job.case.params
    if params.get("quant", "none") == "none":
        return None
    return f"{params['quant']} {params['quant_dtype']}"


def has(job: Job, form: str) -> bool:
    return any(name == form for name, _ in forms_of(job))


def forms_of(job: Job) -> Iterator[tuple[str, str]]:
    """Each way in which the case differs from the plain op, and what a refusal calls it."""
    job = job.forward
    case = job.case
    if kind := quantisation(job):
        yield kind, f"{kind} quantisation"
    for name, value in job.op.changed(case).items():
        is_plain = (
            name in ("eps", "quant", "quant_dtype")
            or (name == "axis" and job.fold.inner == 1)
            or (name == "row_stride" and value == case.shape[-1])
            # A size only shapes the inputs.
            or (type(value) is int and not job.op_case.signature.tells(name))
        )
        if not is_plain:
            yield name, _LACKS.get(name, f"form with {name}={value}")
