"""Definitions, Workloads and Solutions, as flashinfer-bench and SOL-ExecBench write them."""

import json
import shlex
import textwrap

import pytest
import torch
from safetensors.torch import save_file

import xbench
from tests.support import command
from tests.support.problems import CPU, FAST, NORM, definition, solution, workload, write_json
from xbench.cases.selection import Selection, select
from xbench.errors import UsageError
from xbench.ops.interface import InputSet
from xbench.ops.problems.allclose import Rule
from xbench.ops.registry import find_op

RETURNS = NORM.replace("return wide", "return (wide").replace("* weight", "* weight).to(x.dtype)")
FILLS = "from .steps import run as norm\ndef run(a, b, c, out):\n    out.copy_(norm(a, b, c))"
TRITON = """
    import torch, triton, triton.language as tl

    @triton.jit
    def double(x, y, N: tl.constexpr):
        at = tl.program_id(0) * N + tl.arange(0, N)
        tl.store(y + at, 2 * tl.load(x + at))

    def run(x, y):
        double[(len(x),)](x, y, 64)
"""
TORCH_EXTENSION = """
    #include <torch/extension.h>
    #include "factor.h"
    void run(torch::Tensor x, torch::Tensor y) {
      float *from = x.data_ptr<float>(), *to = y.data_ptr<float>();
      for (int64_t i = 0; i < x.numel(); ++i) to[i] = FACTOR * from[i];
    }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""
TVM_FFI = """
    #include <tvm/ffi/container/tensor.h>
    #include <tvm/ffi/function.h>
    void twice(tvm::ffi::TensorView x, tvm::ffi::TensorView y) {
      float *from = (float*)x.data_ptr(), *to = (float*)y.data_ptr();
      for (int64_t i = 0; i < x.numel(); ++i) to[i] = 2 * from[i];
    }
    TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, twice);
"""
FLOATS = {"shape": ["rows", "hidden"], "dtype": "float32"}
DOUBLE = definition(
    inputs={"x": FLOATS}, outputs={"y": FLOATS}, reference="def run(x):\n  return 2 * x"
)


def trace(each, name="norm_h64"):
    return {"definition": name, "solution": None, "workload": each, "evaluation": None}


def cases_of(path, **flags):
    return select(Selection(op=str(path), **flags))[0]


def inputs_of(case):
    op_case = find_op(case.op).for_case(case)
    return InputSet(op_case, 0).tensors(torch.device("cpu")) | dict(op_case.signature.scalars)


def test_a_files_tolerance_is_recorded_and_ours_decides(tmp_path):
    write_json(tmp_path / "definition.json", definition())
    loose = workload(5, tolerance={"max_atol": 0.5, "max_rtol": 0.25})
    write_json(tmp_path / "cases.jsonl", loose, trace(workload(3, eps=0.5)), trace(loose, "other"))
    (tmp_path / "beside.py").write_text(
        "import torch\ndef run(x, w, eps):\n    return torch.rms_norm(x, [64], w, 1e-5)"
    )
    solutions = {
        "fills": solution({"pkg/main.py": FILLS, "pkg/steps.py": NORM}),
        "old": solution({"main.py": RETURNS}),
        "no_eps": solution({"beside.py": None}, destination_passing_style=False),
        "loose": solution({"main.py": RETURNS.replace("return (", "return (1.03 * ")}),
        "broken": solution({"main.py": "def other(): ..."}),
    }
    backends = ",".join(
        f"{k}={write_json(tmp_path / f'{k}.json', v)}" for k, v in solutions.items()
    )
    flags = ("definition.json", "--workloads", "cases.jsonl", "--backends", f"torch,{backends}")
    done = command.xbench("compare", *flags, *FAST, "--json", cwd=tmp_path)
    assert "1 of its lines are for other definitions" in done.stderr
    rows = json.loads(done.stdout)["results"]
    assert [row["status"] for row in rows] == [
        *("ok", "ok", "ok", "ok", "wrong", "failed"),
        *("ok", "ok", "ok", "wrong", "wrong", "failed"),
    ], [row["reason"] for row in rows]
    assert rows[0]["case"]["params"] == {"rows": 5, "eps": 1e-5, "workload": "00000005"}
    assert rows[4]["allclose"] == {
        "harness": "SOL-ExecBench",
        "atol": 0.5,
        "rtol": 0.25,
        "matched_share": 0.99,
        "passed": True,
    }
    assert (rows[10]["allclose"]["harness"], rows[10]["allclose"]["passed"]) == (
        "flashinfer-bench",
        False,
    )
    assert "entry_point names run" in rows[5]["reason"]


def test_a_solution_that_is_named_runs_only_on_its_own_definition(tmp_path):
    write_json(tmp_path / "set/a.json", DOUBLE)
    write_json(tmp_path / "set/b.json", DOUBLE | {"name": "other"})
    write_json(
        tmp_path / "it.json",
        solution({"main.py": DOUBLE["reference"]}, destination_passing_style=False),
    )
    rows = command.compare("set", "--backends", "it.json", *FAST, cwd=tmp_path)["results"]
    assert [row["status"] for row in rows] == ["ok", "unavailable"], rows


def test_compiled_solutions_in_a_dataset_folder(tmp_path):
    write_json(tmp_path / "definitions/scale/norm_h64.json", DOUBLE)
    write_json(tmp_path / "workloads/scale/norm_h64.jsonl", trace(workload(3, inputs={})))
    options = {"cflags": ["-O0"], "ld_flags": ["-lcuda"]}
    for name, each in {
        "a": solution(
            {"main.cpp": TORCH_EXTENSION, "factor.h": "#define FACTOR 2"}, compile_options=options
        ),
        "b": solution({"main.cc": TVM_FFI}, language="cpp"),
        "c": solution({"main.py": TRITON}, language="triton"),
        "d": solution({"main.cu": TORCH_EXTENSION}, language="cuda"),
    }.items():
        write_json(tmp_path / f"solutions/me/{name}.json", each)
    env = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    rows = command.compare(".", "--backends", "solutions", *FAST, cwd=tmp_path, env=env)["results"]
    assert [(row["implementation"], row["status"]) for row in rows] == [
        ("me/a.json", "ok"),
        ("me/b.json", "ok"),
        ("me/c.json", "ok"),
        ("me/d.json", "unavailable"),
    ], [row["reason"] for row in rows]
    assert not any("PyTorch's own" in text for row in rows for text in row["warnings"])


def test_saved_inputs_go_to_other_machines_and_a_failures_command_fails_again(tmp_path):
    indices = {"shape": ["picked"], "dtype": "int32"}
    gather = definition(
        axes={"rows": {"type": "var"}, "picked": {"type": "expr", "expression": "rows // 2"}},
        inputs={"table": {"shape": ["rows", "8"], "dtype": "float32"}, "at": indices},
        outputs={"y": {"shape": ["picked", "8"], "dtype": "float32"}},
        reference="def run(table, at):\n  return {'y': table[at.long()].exp()}",
    )
    write_json(tmp_path / "set/gather/definition.json", gather)
    (tmp_path / "set/blob").mkdir()
    save_file(
        {"at": torch.tensor([5, 0, 3], dtype=torch.int32)}, tmp_path / "set/blob/a.safetensors"
    )
    saved = {"type": "safetensors", "path": "./blob/a.safetensors", "tensor_key": "at"}
    gone = workload(4, inputs={"at": saved | {"path": "blob/gone.safetensors"}})
    write_json(tmp_path / "set/gather/workload.jsonl", gone, workload(6, inputs={"at": saved}))
    text = "def run(table, at, y):\n  y.copy_(table[at.long()].clamp(max=9).exp())"
    write_json(tmp_path / "set/gather/mine.json", solution({"main.py": text}))
    (tmp_path / "xbench.toml").write_text('[hosts.far]\nlauncher = ["env"]')
    flags = ("set", "--backends", "set", "--hosts", "far", *CPU, "--json")
    missing, found = json.loads(command.xbench("check", *flags, cwd=tmp_path).stdout)["results"]
    assert missing["status"] == "unavailable" and "blob/gone.safetensors" in missing["reason"]
    assert found["status"] == "wrong" and "times as large" in found["reason"]
    again = command.xbench(*shlex.split(found["repeat"]["command"])[1:], cwd=tmp_path)
    assert again.returncode == 1, again.stderr


def test_sizes_replace_a_workloads_and_a_definition_needs_none(tmp_path, capsys):
    path = write_json(tmp_path / "norm.json", definition())
    assert [case.params for case in cases_of(path, sizes={"rows": [2]})] == [
        {"rows": 2, "eps": 1.0, "workload": ""}
    ]
    assert "eps=1.0 is assumed" in capsys.readouterr().err
    write_json(tmp_path / "norm.jsonl", workload(5), workload(7), workload(9, eps=0.5))
    assert [case.shape for case in cases_of(path)] == [(5, 64), (7, 64), (9, 64)]
    shrunk = cases_of(path, sizes={"rows": [2]})
    assert [(case.shape, case.params["eps"]) for case in shrunk] == [
        ((2, 64), 1e-5),
        ((2, 64), 0.5),
    ]
    assert [case.shape for case in cases_of(path, params={"workload": ["00000007"]})] == [(7, 64)]
    quick = {"warmup": 0, "iters": 1, "device": "cpu", "workloads": tmp_path / "norm.jsonl"}
    report = xbench.compare(path, [lambda a, b, eps: torch.rms_norm(a, [64], b, eps)], **quick)
    assert [row.status for row in report.results] == ["ok"] * 3


def test_custom_inputs_and_those_that_go_by_their_names(tmp_path):
    names = ("rstd", "cos", "input_layernorm_weight", "up_proj", "causal_mask", "plain")
    square = {"shape": ["hidden", "hidden"], "dtype": "float32"}
    named = definition(
        inputs=dict.fromkeys(names, square),
        outputs={"y": square},
        reference="def run(*a): return a[0] + 1",
    )
    path = write_json(tmp_path / "named.json", named)
    write_json(tmp_path / "named.jsonl", workload(1, inputs={}), trace(workload(2, inputs={})))
    by_name, plain = map(inputs_of, cases_of(path))
    assert by_name["rstd"].min() >= 0.1 and by_name["cos"].abs().max() <= 1
    assert by_name["input_layernorm_weight"].unique().tolist() == [1]
    assert by_name["up_proj"].std() == pytest.approx(1 / 8, rel=0.1)
    assert (by_name["causal_mask"] < -1e30).sum() == 64 * 63 // 2
    assert all(
        each.std() == pytest.approx(1, rel=0.1) for each in (by_name["plain"], *plain.values())
    )

    make = """
        def make(axes, device):
            x = torch.full((axes["rows"], 64), 3.0, device=device)
            return {"x": x.bfloat16(), "weight": torch.rand(64).bfloat16(), "eps": 0.25}
    """
    custom = definition(
        reference=definition()["reference"] + textwrap.dedent(make), custom_inputs_entrypoint="make"
    )
    path = write_json(tmp_path / "custom.json", custom)
    write_json(
        tmp_path / "custom.jsonl",
        workload(2, inputs={k: {"type": "custom"} for k in custom["inputs"]}),
    )
    (case,) = cases_of(path)
    assert "eps" not in case.params
    assert (inputs_of(case)["eps"], inputs_of(case)["x"].unique().tolist()) == (0.25, [3])


@pytest.mark.parametrize(
    ("document", "lines", "cause"),
    [
        ("{", [], "is not valid JSON"),
        (solution({"a.py": ""}), [], "is not a Definition: axes: Field required"),
        (definition(axes={}), [], "x has the axis 'rows', which is not in axes"),
        (definition(outputs={"y": {"shape": [], "dtype": "float4_e2m1"}}), [], "y is float4_e2m1"),
        (definition(), [workload(1), "{"], "line 2, is not valid JSON"),
        (definition(), [workload(1, axes={})], "line 1, gives no value for the axis rows"),
        (definition(), [workload(1, inputs={"X": {"type": "random"}})], "Did you mean 'x'"),
        (definition(), [workload(-1)], "axes.rows"),
        (definition(), [trace(workload(1), "other")], "has no workload for norm_h64"),
    ],
)
def test_a_bad_file_names_its_line_and_the_cause(tmp_path, document, lines, cause):
    def text(each):
        return each if isinstance(each, str) else json.dumps(each)

    (tmp_path / "d.json").write_text(text(document))
    (tmp_path / "w.jsonl").write_text("\n".join(map(text, lines)))
    with pytest.raises(UsageError, match=cause):
        cases_of(tmp_path / "d.json", workloads=[tmp_path / "w.jsonl"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    def save(name, text):
        (tmp_path / name).write_text(text, encoding=encoding, newline="\r\n")

    save("d.json", json.dumps(definition(description="µs"), ensure_ascii=False, indent=2))
    save("d.jsonl", f"\n{json.dumps(workload(3))}\n\n")
    assert [case.shape for case in cases_of(tmp_path / "d.json")] == [(3, 64)]


def test_a_source_cannot_leave_the_solutions_folder(tmp_path):
    path = write_json(tmp_path / "d.json", definition())
    mine = write_json(tmp_path / "s.json", solution({"main.py": NORM, "../escaped.py": "x = 1"}))
    (row,) = command.compare(path, "--backends", mine, *FAST, status=1)["results"]
    assert row["status"] == "failed" and "inside the solution's folder" in row["reason"]


@pytest.mark.parametrize(
    ("rule", "got", "passes"),
    [
        (Rule("KernelBench", 0.1, 0.1), [1.19, 0.0], True),
        (Rule("flashinfer-bench", 0.1, 0.1), [1.19, 0.0], False),
        (Rule("SOL-ExecBench", 0.1, 0.1, 0.5), [9.0, 0.0], True),
        (Rule("SOL-ExecBench", 0.1, 0.1, 0.5, error_cap=2), [9.0, 0.0], False),
        (Rule("SOL-ExecBench", 0.1, 0.1, 0.5), [0.0, 0.0], False),
        (Rule("SOL-ExecBench", 0.1, 0.1, 0.5), [float("nan"), 0.0], False),
    ],
)
def test_each_sets_own_rule(rule, got, passes):
    pair = {"y": torch.tensor(got)}, {"y": torch.tensor([1.0, 0.0])}
    assert rule.record(pair).passed is passes
