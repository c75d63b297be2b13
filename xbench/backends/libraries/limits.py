"""Raising Unsupported for cases that a library has no kernel for, with shared messages."""

import math
from collections.abc import Collection
from typing import Any

from xbench.backends.base import Job
from xbench.backends.libraries.library import forms_of, has
from xbench.dtypes import FACTS
from xbench.errors import Unsupported
from xbench.ops.rowwise.op import Op

_VECTOR_BYTES = 16


def refuse_forms(job: Job, *parameters: str) -> None:
    """Each of these parameters must be at its default. A `Library` names what it has instead."""
    for form, lacking in forms_of(job):
        if ("quant" if " " in form else form) in parameters:
            raise Unsupported(f"Its {job.op.name} has no {lacking}.")


def refuse_together(job: Job, form: str, *others: str) -> None:
    lacking = dict(forms_of(job))
    for other in others:
        if form in lacking and other in lacking:
            raise Unsupported(f"Its {job.op.name} with {lacking[form]} has no {lacking[other]}.")


def refuse_float32(job: Job) -> None:
    if job.case.dtype == "float32":
        raise Unsupported(f"Its {job.op.name} takes only float16 and bfloat16.")


def refuse_empty(job: Job) -> None:
    if job.case.elements == 0:
        raise Unsupported("It needs at least one row.")


def refuse_wider(job: Job, widest: int) -> None:
    if width_of(job) > widest:
        raise Unsupported(f"Its {job.op.name} takes rows of at most {widest} elements.")


def refuse_unless_among(job: Job, parameter: str, values: Collection[object]) -> None:
    """A form's parameter is not looked at in a case that lacks the form."""
    optional = parameter in ("group", "weight_offset")
    if job.case.params[parameter] not in values and (has(job, parameter) or not optional):
        listed = ", ".join(map(str, values))
        raise Unsupported(f"Its {job.op.name} takes only {parameter}={listed}.")


def refuse_unless_multiple(job: Job, parameter: str, step: int) -> None:
    if int(job.case.params[parameter]) % step:
        raise Unsupported(f"Its {job.op.name} needs {parameter} to be a multiple of {step}.")


def refuse_unaligned_rows(job: Job) -> None:
    """For a library that chooses its vectors by the width, and assumes that the stride suits."""
    if has(job, "row_stride"):
        refuse_unless_multiple(job, "row_stride", math.gcd(width_of(job), vector_elements(job)))


def require(module: Any, name: str) -> Any:
    """A function that only some of the library's releases have."""
    if (found := getattr(module, name, None)) is None:
        raise Unsupported(f"This release has no {name}.")
    return found


def width_of(job: Job) -> int:
    forward = job.forward
    return forward.fold.width if isinstance(forward.op, Op) else forward.case.shape[-1]


def vector_elements(job: Job) -> int:
    return _VECTOR_BYTES // FACTS[job.case.dtype].size_bytes
