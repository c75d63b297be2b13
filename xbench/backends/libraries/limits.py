"""Raising Unsupported for cases that a library has no kernel for, with shared messages."""

from xbench.backends.base import Job
from xbench.backends.libraries.library import forms_of
from xbench.errors import Unsupported


def refuse_forms(job: Job, *parameters: str) -> None:
    """Each of these parameters must be at its default. A `Library` names what it has instead."""
    for form, lacking in forms_of(job):
        if ("quant" if " " in form else form) in parameters:
            raise Unsupported(f"Its {job.op.name} has no {lacking}.")


def refuse_float32(job: Job) -> None:
    if job.case.dtype == "float32":
        raise Unsupported(f"Its {job.op.name} takes only float16 and bfloat16.")


def refuse_empty(job: Job) -> None:
    if job.case.elements == 0:
        raise Unsupported("It needs at least one row.")


def refuse_wider(job: Job, widest: int) -> None:
    if job.fold.width > widest:
        raise Unsupported(f"Its {job.op.name} takes rows of at most {widest} elements.")
