"""Uses every public Python name. Run it in its own folder: it fails if one has changed."""

from pathlib import Path

import torch

import xbench

QUICK = {"device": "cpu", "threads": 1, "warmup": 0, "iters": 2, "cache": "hot"}
ROW_KEYS = {
    *("op", "shape", "dtype", "backend", "device", "vendor", "host", "status", "median_us"),
    *("ci_low_us", "ci_high_us", "wall_us", "copy_us", "empty_us", "rounds", "method", "cache"),
    *("bytes", "gb_per_s", "ceiling_share", "baseline", "speedup", "speedup_ci_low"),
    *("speedup_ci_high", "verdict", "reason", "warnings", "habits", "run", "device_id"),
}


class Scale(xbench.Op):
    """`output` and `hosts` are this op's parameters, even if `compare` gains such keywords."""

    name = "scale"

    class Parameters(xbench.Op.Parameters):
        output: str = "plain"
        hosts: int = 1

    def inputs(self, case):
        return {"x": self.Operand(case.shape, case.dtype)}

    def reference(self, case, rows):
        return {"y": scale(rows.inputs["x"], **case.params)}


def scale(x, output, hosts):
    return x * (-hosts if output == "negated" else hosts)


class ScaleBackend(xbench.Backend):
    ops: tuple[str, ...] = ("scale",)

    def function(self, job):
        return lambda x: scale(x, **job.case.params)


def mine(x, weight, eps, BLOCK=0):
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


def column(report, *keys):
    return [tuple(row[key] for key in keys) for row in report.rows()]


def refused(function, *args, **keywords):
    try:
        function(*args, **keywords)
    except ValueError:
        return True
    return False


assert isinstance(xbench.__version__, str)

report = xbench.compare(
    "rmsnorm",
    backends={"base": "torch", "mine": mine},
    shape=(8, 64),
    dtype=torch.float32,
    eps=1e-5,
    variants={"BLOCK": [1, 2]},
    baseline="base",
    seed=3,
    max_time=1,
    timeout=100,
    tolerance=2,
    profile=False,
    arch=None,
    run_mode="npu",
    config="xbench.toml",
    **QUICK,
)
found = column(report, "status", "shape", "dtype", "eps", "baseline", "rounds")
assert found == [("ok", "8x64", "float32", 1e-5, "base", 2)] * 3, report
assert all(row.keys() >= ROW_KEYS for row in report.rows())
assert "mine" in repr(report)

backends = [scale, ScaleBackend(name="as_class")]
report = xbench.compare(Scale, backends, "4x16", "fp32", output="negated", hosts=[2, 4], **QUICK)
assert sorted(column(report, "backend", "status", "output", "hosts")) == [
    (backend, "ok", "negated", hosts) for backend in ("as_class", "scale") for hosts in (2, 4)
], report
assert not Path("negated").exists()

x, weight = torch.randn(64, 8).T, torch.rand(64)
assert torch.equal(xbench.run(Scale(), scale, x=x, output="negated", hosts=2)["y"], -2 * x)
outputs = xbench.run("rmsnorm", "torch", x=x, weight=weight, residual=x, eps=1e-5)
torch.testing.assert_close(outputs["y"], mine(2 * x, weight, 1e-5))
torch.testing.assert_close(outputs["residual_out"], 2 * x)

saved = xbench.load("report.json")
assert len(saved.rows()) == 32 and all(row.keys() >= ROW_KEYS for row in saved.rows())
assert saved.results[0].case.op == "rmsnorm" and saved.results[0].timing.median_us > 0
assert xbench.load(Path("killed.json")).rows()

assert refused(xbench.compare, "no_such_op")
assert refused(xbench.compare, "rmsnorm", [mine], no_such_parameter=1)
assert refused(xbench.load, "suite.toml")
print("passed")
