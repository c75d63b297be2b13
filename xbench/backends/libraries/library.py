"""What every adapter of another's library does first: refuse the forms that it does not pass on."""

from collections.abc import Collection, Iterator, Mapping
from typing import ClassVar

from xbench.backends.base import Backend, Job
from xbench.errors import Unsupported
from xbench.measure.session import Kernel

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

    def kernel(self, job: Job) -> Kernel:
        passed_on = self.forms.get(job.op.name)
        if passed_on is None:
            raise Unsupported(f"It has no {job.op.name}, only {', '.join(self.forms)}.")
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
    return f"{params['quant']} {params.get('quant_dtype', 'int8')}"


def has(job: Job, form: str) -> bool:
    return any(name == form for name, _ in forms_of(job))


def forms_of(job: Job) -> Iterator[tuple[str, str]]:
    """Each way in which the case differs from the plain op, and what a refusal calls it."""
    case = job.case
    if kind := quantisation(job):
        yield kind, f"{kind} quantisation"
    for name, value in job.op.changed(case).items():
        is_plain = (
            name in ("eps", "quant", "quant_dtype")
            or (name == "group" and case.params["quant"] != "group")
            or (name == "axis" and job.fold.inner == 1)
            or (name == "weight_dtype" and value == case.dtype)
            or (name == "row_stride" and value == case.shape[-1])
            # A size only shapes the inputs.
            or (type(value) is int and not job.op_case.signature.tells(name))
        )
        if not is_plain:
            yield name, _LACKS.get(name, f"form with {name}={value}")
