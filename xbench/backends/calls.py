"""A call as it was typed, such as `(x, weight, epsilon=eps)`. It is parsed, never evaluated."""

from __future__ import annotations

import ast
import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import TYPE_CHECKING

from xbench.errors import UsageError
from xbench.ops.rowwise.op import Op

if TYPE_CHECKING:
    from xbench.backends.base import Job

# Only to suggest a call, to build a module and to fill its weights. A function is never guessed at.
_OTHER_NAMES = {
    "x": "input inp hidden_states hidden_state h a logits scores self",
    "weight": "w gamma g scale weights",
    "bias": "b beta shift",
    "residual": "res r skip",
    "eps": "epsilon variance_epsilon norm_eps rms_norm_eps layer_norm_eps",
    "axis": "dim",
    "y": "out output result",
    "grad_y": "dy dout grad grad_out grad_output",
    "hidden": "hidden_size dim d d_model n n_cols cols width size features normalized_shape ndim",
    "rows": "m n_rows",
}


@dataclass(frozen=True)
class Name:
    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Call:
    """Each argument is a Name, a literal, or a tuple or list of those."""

    args: tuple[object, ...]
    keywords: Mapping[str, object]

    @property
    def names(self) -> list[str]:
        return list(_names([*self.args, *self.keywords.values()]))

    def with_values(self, values: Mapping[str, object]) -> tuple[list[object], dict[str, object]]:
        def value(argument: object) -> object:
            if isinstance(argument, tuple | list):
                return type(argument)(map(value, argument))
            return values[argument.text] if isinstance(argument, Name) else argument

        return list(map(value, self.args)), {k: value(v) for k, v in self.keywords.items()}

    def __str__(self) -> str:
        keywords = (f"{name}={value!r}" for name, value in self.keywords.items())
        return f"({', '.join([*map(repr, self.args), *keywords])})"


def _names(arguments: Sequence[object]) -> Iterator[str]:
    for each in arguments:
        if isinstance(each, tuple | list):
            yield from _names(each)
        elif isinstance(each, Name):
            yield each.text


def parse_call(text: str) -> Call:
    def argument(node: ast.expr) -> object:
        if isinstance(node, ast.Name):
            return Name(node.id)
        if isinstance(node, ast.Tuple | ast.List):
            return (tuple if isinstance(node, ast.Tuple) else list)(map(argument, node.elts))
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            raise SyntaxError(f"{ast.unparse(node)} is neither a name nor a literal") from None

    try:
        call = ast.parse(f"f{text}", mode="eval").body
        is_plain = isinstance(call, ast.Call) and isinstance(call.func, ast.Name)
        if not isinstance(call, ast.Call) or not is_plain or not all(k.arg for k in call.keywords):
            raise SyntaxError("it is not one plain call")
        keywords = {str(each.arg): argument(each.value) for each in call.keywords}
        return Call(tuple(map(argument, call.args)), keywords)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(
            f"the call {text} cannot be read: {getattr(error, 'msg', error)}. Write names and "
            "literals, as in (x, weight, epsilon=eps)."
        ) from None


def constants_of(job: Job) -> dict[str, object]:
    """What a call may name beside the tensors: sizes, parameters and the values of --set."""
    import torch

    shape, found = job.case.shape, dict[str, object]()
    if isinstance(job.op, Op):
        rows = job.fold.outer * job.fold.inner
        found = {"hidden": shape[-1], "rows": rows, "cols": job.fold.width}
        found |= {"num_tokens": math.prod(shape[:-1]), "shape": shape}
    found |= {"dtype": getattr(torch, job.case.dtype), "device": job.device.torch_device}
    scalars = job.op_case.signature.scalars
    return {**dict.fromkeys(job.op.optional), **job.case.params, **scalars, **found, **job.variant}


def names_on_offer(job: Job) -> list[str]:
    return list(dict.fromkeys([*job.op_case.inputs, *job.op_case.outputs, *constants_of(job)]))


def likely_meaning(name: str, offered: Sequence[str]) -> str | None:
    lower = name.lower().removesuffix("_ptr")
    if lower in offered or name in offered:
        return name if name in offered else lower
    known = (each for each in offered if lower in _OTHER_NAMES.get(each, "").split())
    return next(known, None) or next(iter(difflib.get_close_matches(lower, offered, 1, 0.8)), None)


def likely_call(
    parameters: Sequence[Parameter],
    offered: Sequence[str],
    rest: Sequence[str],
    tuples: Sequence[str] = (),
) -> Call:
    """A parameter that is needed and has no likely meaning gets the next of `rest` that is free."""
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not named and any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return Call(tuple(map(Name, rest)), {})
    meanings = {each.name: each.name for each in named if each.name in offered}
    for each in (each for each in named if each.name not in meanings):
        if meaning := likely_meaning(each.name, [k for k in offered if k not in meanings.values()]):
            meanings[each.name] = meaning
    free = (name for name in rest if name not in meanings.values())
    args: list[object] = []
    keywords: dict[str, object] = {}
    for at, each in enumerate(named):
        if each.name not in meanings and each.default is not each.empty:
            continue
        name = Name(meanings.get(each.name) or next(free, each.name))
        value = (name,) if each.name in tuples and name.text == "hidden" else name
        if each.kind is each.POSITIONAL_ONLY:
            args += [skipped.default for skipped in named[len(args) : at]]
        if at == len(args) and each.kind is not each.KEYWORD_ONLY:
            args.append(value)
        else:
            keywords[each.name] = value
    return Call(tuple(args), keywords)
