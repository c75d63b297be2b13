"""A Definition's inputs for one Workload, from the distributions that its own harness uses."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from xbench.dtypes import FACTS, name_of
from xbench.errors import UsageError
from xbench.ops.interface import Operand
from xbench.ops.problems.definition import DefinitionOp, default_scalar
from xbench.protocol.problem_formats import MadeInput, SavedInput, ScalarInput
from xbench.schema.case import Param


def make_inputs(op: DefinitionOp, params: Mapping[str, Param]) -> dict[str, Any]:
    definition, workload = op.definition, op.workload_of(params)
    operands = op.inputs(op.case((), op.default_dtypes(hard=False)[0], params))
    scalars = {k: v.value for k, v in workload.inputs.items() if isinstance(v, ScalarInput)}
    custom = {}
    if (entry := definition.custom_inputs_entrypoint) is not None:
        custom = getattr(op.module, entry)(op.axes(params) | scalars, torch.device("cpu"))
    found: dict[str, Any] = {}
    for name, spec in definition.inputs.items():
        given = workload.inputs.get(name)
        is_custom = isinstance(given, MadeInput) and given.type == "custom"
        if is_custom and name not in custom:
            raise UsageError(f"{name} is custom, but no custom_inputs_entrypoint returns it")
        if is_custom or (given is None and name in custom):
            found[name] = custom[name]
        elif spec.shape is None:
            found[name] = params.get(name, scalars.get(name, default_scalar(spec)))
        elif isinstance(given, SavedInput):
            found[name] = _saved(name, given, operands[name])
        else:
            # Only SOL-ExecBench goes by an input's name.
            kind = "" if workload.from_trace else name
            found[name] = _random(kind, (spec.description or "").lower(), operands[name])
    return found


def _saved(name: str, given: SavedInput, operand: Operand) -> Tensor:
    try:
        with safe_open(given.path, framework="pt") as file:
            tensor: Tensor = file.get_tensor(given.tensor_key)
    except (OSError, SafetensorError) as error:
        there = Path(given.path).is_file()
        fix = (
            "If it is a Git LFS pointer, run `git lfs pull`"
            if there
            else "Download the set's blobs"
        )
        raise UsageError(f"{name} cannot be read from {given.path} ({error}). {fix}.") from None
    if (tuple(tensor.shape), name_of(tensor.dtype)) != (operand.shape, operand.dtype):
        raise UsageError(
            f"{name} in {given.path} is {name_of(tensor.dtype)} {list(tensor.shape)}, but the axes "
            f"make it {operand.dtype} {list(operand.shape)}."
        )
    return tensor.clone()


def _random(name: str, description: str, operand: Operand) -> Tensor:
    dtype, shape, facts = getattr(torch, operand.dtype), operand.shape, FACTS[operand.dtype]
    if dtype == torch.bool:
        return torch.randint(0, 2, shape, dtype=dtype)
    if not facts.eps:
        limit = 128 if facts.size_bytes == 1 else 1024
        return torch.randint(-limit * dtype.is_signed, limit, shape).to(dtype)
    if facts.size_bytes == 1:
        return torch.randn(shape).clamp_(-2, 2).to(dtype)
    return _floats(name, description, torch.randn(shape), dtype).to(dtype)


def _floats(name: str, description: str, normal: Tensor, dtype: torch.dtype) -> Tensor:
    """References need these to stay finite, and solutions may rely on them."""

    def named(pattern: str) -> bool:
        return re.fullmatch(pattern, name) is not None

    def says(*words: str) -> bool:
        return bool(name) and all(word in description for word in words)

    is_square = normal.dim() > 1 and normal.size(-1) == normal.size(-2)
    if named(r".*norm\d*_(weight|bias)"):
        return normal.fill_(name.endswith("weight"))
    if is_square and (named("(attention|causal)_mask") or says("attention mask", "causal")):
        return normal.fill_(torch.finfo(dtype).min).triu(1)
    is_binary = any(map(says, ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")))
    if named("(x|text|aspect_ratio|drop|attention)_mask") or (named(".*_mask") and is_binary):
        return normal > 0
    if named("(rope_)?(cos|sin)|(cos|sin)_cached"):
        angles = normal.clamp_(-math.pi, math.pi)
        return angles.cos() if "cos" in name else angles.sin()
    if named(r"(.*_)?(r?std|var|variance)\d*"):
        return normal.abs_().add_(0.1)
    decays = {"A": (-1, -0.001), "A_log": (-5, -1), "A_cumsum": (-0.1, 0), "g": (-5, 0)}
    if name in decays:
        normal.uniform_(*decays[name])
        return normal.cumsum(-1) if name == "A_cumsum" else normal
    if named("(attn|attention|routing)_weights") or says("softmax", "output"):
        return normal.softmax(-1)
    if normal.dim() > 1 and named(r"(weight|.*_(weights?|projs?|weight_matrix))\d*"):
        return normal / math.sqrt(max(normal.size(-1), 1))
    return normal
