"""Raising Unsupported for cases that a library has no kernel for, with shared messages."""

from xbench.backends.base import Job
from xbench.errors import Unsupported

_FORMS = {
    "residual": "fused residual add",
    "quant": "int8 quantisation",
    "rstd": "rstd output",
    "axis": "kernel for any axis but the last",
}


def refuse_forms(job: Job, *parameters: str) -> None:
    """Each of these parameters must be at its default."""
    changed = job.op.changed(job.case)
    for name in parameters:
        if name in changed and (name != "axis" or job.fold.inner != 1):
            raise Unsupported(f"Its {job.op.name} has no {_FORMS[name]}.")


def refuse_float32(job: Job) -> None:
    if job.case.dtype == "float32":
        raise Unsupported(f"Its {job.op.name} takes only float16 and bfloat16.")


def refuse_empty(job: Job) -> None:
    if job.case.elements == 0:
        raise Unsupported("It needs at least one row.")


def refuse_wider(job: Job, widest: int) -> None:
    if job.fold.width > widest:
        raise Unsupported(f"Its {job.op.name} takes rows of at most {widest} elements.")
