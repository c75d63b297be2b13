"""The newer forms of an op. Native code gets one only if it says that it knows it.

An older launcher would read a float32 weight as bfloat16, and take an unknown `quant` for none.
"""

from collections.abc import Collection

from xbench.backends.base import Job
from xbench.errors import Unsupported

_NORMS = ("rmsnorm", "layernorm")
_BY_QUANT = {"static": "quant_static", "group": "quant_group"}
_BY_PARAMETER = {
    "quant_dtype": "fp8",
    "group": "quant_group",
    **{name: name for name in ("weight_offset", "weight_dtype", "row_stride")},
}


def is_norm(job: Job) -> bool:
    """Or its backward. Another op's parameters of the same names may mean anything."""
    return job.forward.op.name in _NORMS


def is_namesake(job: Job) -> bool:
    """A user's own op may be called rmsnorm_backward, and have other operands."""
    return not job.is_backward and job.op.name in (f"{norm}_backward" for norm in _NORMS)


def needed(job: Job) -> list[str]:
    names = ["backward"] if job.is_backward else []
    if is_norm(job):
        for parameter, value in job.op.changed(job.case).items():
            name = _BY_QUANT.get(value) if parameter == "quant" else _BY_PARAMETER.get(parameter)
            if name is not None and name not in names:
                names.append(name)
    return names


def require_of_launcher(job: Job, known: Collection[str]) -> None:
    if missing := [name for name in needed(job) if name not in known]:
        names = " ".join([*known, *missing])
        raise Unsupported(
            f"{_lacks(missing)} If it handles this case, define "
            f'extern "C" const char* xbench_features() {{ return "{names}"; }}'
        )


def require_of_demo(job: Job, known: Collection[str]) -> None:
    if is_namesake(job) and "backward" in known:
        raise Unsupported(f"Its {job.op.name} is xbench's backward pass, not your op of that name.")
    if missing := [name for name in needed(job) if name not in known]:
        names = ", ".join(f'"{name}"' for name in (*known, *missing))
        raise Unsupported(
            f'{_lacks(missing)} If it handles this case, put "features": [{names}] in --describe.'
        )


def _lacks(missing: list[str]) -> str:
    return f"It does not declare the feature{'s' * (len(missing) > 1)} {', '.join(missing)}."
