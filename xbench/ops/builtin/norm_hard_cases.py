"""The forms of a norm that `xbench check` tries."""

from collections.abc import Iterator, Mapping, Sequence

from xbench.ops.interface import Operation
from xbench.ops.rowwise.hard_cases import ROWS, Params, Sized, hard_cases, parameter_sets, sized
from xbench.schema.case import SERVING_FORMS, Case

_NARROW, _ODD, _ALIGNED, _WIDE = (ROWS, 10), (ROWS, 1001), (ROWS, 4096), (3, 20011)
_EVERY_FORM = {"residual": True, "rstd": True, "weight_offset": 1.0, "weight_dtype": "float32"}
# Each sets one of the added parameters. So a function that was written before them, and takes
# `quant`, is never given a choice that it does not know.
_FORMS: list[tuple[Params, list[tuple[int, ...]]]] = [
    ({"quant": "dynamic", "quant_dtype": "fp8"}, [_ODD, _ALIGNED]),
    ({"quant": "static", "quant_dtype": "fp8"}, [_ODD, _ALIGNED]),
    ({"quant": "group", "quant_dtype": "fp8"}, [(ROWS, 384), _WIDE]),
    ({"quant": "group", "group": 32, "weight_offset": 1.0}, [_ODD]),
    ({"weight_offset": 1.0}, [_NARROW, _ALIGNED]),
    ({"weight_dtype": "float32"}, [_ODD, _ALIGNED]),
    ({"row_stride": 576}, [(ROWS, 512)]),
    ({"row_stride": 131}, [(ROWS, 128)]),
    ({**_EVERY_FORM, "quant": "static", "row_stride": 20480}, [_WIDE]),
]


def norm_hard_cases(
    op: Operation, dtypes: Sequence[object], given: Mapping[str, object], varied: Sequence[str]
) -> Iterator[Case]:
    added = SERVING_FORMS
    variations = [
        {**each, "quant": "smooth"} if len(each) > 1 and "quant" in each else each
        for each in parameter_sets(op, [name for name in varied if name not in added])
        if each not in ({"quant": "static"}, {"quant": "group"})
    ]
    wanted: list[Sized] = sized(given, variations)
    for form, sizes in _FORMS:
        free = {name: value for name, value in form.items() if name in varied}
        if added.keys() & {*free, *given} and free:
            wanted += [({**given, **free}, size) for size in sizes]

    def multiple(params: Params) -> int:
        return int(op.parameters(params)["group"]) if params.get("quant") == "group" else 1

    return hard_cases(op, dtypes, wanted, multiple)
