"""nvFuser's `ops` are compiled, so their names and keywords are looked for in its binary."""

from types import SimpleNamespace

import pytest
import torch

from tests.support import jobs
from tests.support.stand_ins import install, signature, unpacked

TYPES = {
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Float": torch.float32,
    "Double": torch.float64,
}
OPS = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "exp", "lt", "reciprocal")},
    "cast": lambda arg, dtype: arg.to(dtype),
    "max": lambda arg, dims: arg.amax(dims),
    "sum": lambda arg, dims: arg.sum(dims),
    "broadcast": lambda arg, is_broadcast_dim: arg.unsqueeze(is_broadcast_dim.index(True)),
    "uniform": lambda low, high, shape, dtype: torch.empty(shape, dtype=dtype).uniform_(low, high),
}


class Node:
    """A value of a fusion, computed once for each execution."""

    def __init__(self, function, *args, **kwargs):
        self.function, self.args, self.kwargs = function, args, kwargs

    def shape(self):
        return Node(lambda tensor: tensor.shape, self)

    def value(self, known):
        def of(argument):
            return argument.value(known) if isinstance(argument, Node) else argument

        if self not in known:
            keywords = {name: of(argument) for name, argument in self.kwargs.items()}
            known[self] = self.function(*map(of, self.args), **keywords)
        return known[self]


@pytest.fixture(autouse=True)
def words(monkeypatch):
    """The names that were used, and the binary that should have them."""
    folder = unpacked("nvfuser-cu128-torch210-0.2.36.dev20260301") / "nvfuser_direct"
    used = set(TYPES)

    def real(method):
        def checked(*args, **kwargs):
            path = folder / "__init__.py"
            signature(path, "FusionDefinition", method.__name__).bind(*args, **kwargs)
            return method(*args, **kwargs)

        return checked

    def recording(name):
        def op(*args, **kwargs):
            used.update((name, *kwargs))
            return Node(OPS[name], *args, **kwargs)

        return op

    class FusionDefinition:
        ops = SimpleNamespace(**{name: recording(name) for name in OPS})

        @real
        def __enter__(self):
            self.inputs, self.outputs = [], []
            return self

        def __exit__(self, *exception):
            return None

        @real
        def from_pytorch(self, tensor):
            self.inputs.append(Node(None))
            return self.inputs[-1]

        @real
        def define_scalar(self, value, dtype):
            return value

        @real
        def add_output(self, output):
            self.outputs.append(output)

        @real
        def execute(self, inputs):
            known = dict(zip(self.inputs, inputs, strict=True))
            return [output.value(known) for output in self.outputs]

    types = SimpleNamespace(**TYPES)
    install(monkeypatch, "nvfuser_direct", FusionDefinition=FusionDefinition, DataType=types)
    return used, next(folder.glob("_C_DIRECT*.so")).read_bytes()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(
    ("op", "params"), [("softmax", {}), ("softmax_dropout", {"divisor": 3, "drop": 0.3})]
)
def test_the_fusions_compute_the_ops_with_names_that_nvfuser_has(words, op, params, axis, dtype):
    assert jobs.check("nvfuser", op, (4, 12, 10, 24), dtype, axis=axis, **params)
    used, binary = words
    assert [word for word in used if f"{word}\0".encode() not in binary] == []


def test_no_rows_is_unsupported():
    assert "one row" in jobs.refusal("nvfuser", "softmax", (0, 8), "float16")
