import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import click

from xbench.cli.formats import show_table
from xbench.cli.options import Command

_BOOT = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]];"
    " from xbench.capture.model import main; main(*sys.argv[2:])"
)
_NO_CALLS = "It called no built-in op through PyTorch, so nothing was written."
_FAILED_FIRST = "Nothing was recorded before it failed. Make it run without xbench first."
_NOT_RECORDED = (
    "Nothing was recorded. Either it did not import PyTorch, or its Python ignored PYTHONPATH, "
    "through which xbench records: drop any -I, -E or -S."
)


@click.command("capture", cls=Command, context_settings={"allow_interspersed_args": False})
@click.option(
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The suite to write.",
)
@click.option(
    "--activations", is_flag=True, help="Also save real inputs of the norms and softmaxes."
)
@click.option(
    "--model",
    type=click.Path(exists=True, path_type=Path),
    metavar="PATH",
    help="In place of a program: a Hugging Face config.json, or its folder.",
)
@click.option("--num-tokens", metavar="SIZES", help="With --model.  [default: 1,1024]")
@click.option("--dtype", help="With --model.  [default: the config's]")
@click.argument("program", nargs=-1, type=click.UNPROCESSED)
def command(
    output: Path,
    activations: bool,
    model: Path | None,
    num_tokens: str | None,
    dtype: str | None,
    program: tuple[str, ...],
) -> None:
    """Write the built-in ops that a program calls as a suite, with their counts.

    xbench capture --output calls.toml -- python script.py
    """
    from xbench.capture.log import has_log, read_log
    from xbench.capture.suite_text import cases_of, suite_text
    from xbench.errors import UsageError, require_utf8
    from xbench.storage.atomic import write_text
    from xbench.storage.output import check_writable

    if bool(program) == (model is not None):
        raise UsageError("give either a program, as in `-- python script.py`, or --model PATH.")
    if (model is None and (num_tokens or dtype)) or (model is not None and activations):
        raise UsageError(
            "--num-tokens and --dtype go with --model, and --activations with a program."
        )
    check_writable(output)
    require_utf8([description := str(model or shlex.join(program)), str(output)])
    with tempfile.TemporaryDirectory(prefix="xbench-") as name:
        folder, status = Path(name), 0
        if model is None:
            status = _run_program(program, folder, activations)
        else:
            _run_model(model, folder, num_tokens or "1,1024", dtype)
        if status:
            click.echo(
                f"warning: the program ended with status {status}, so calls may be missing.",
                err=True,
            )
        if not (found := cases_of(read_log(folder))):
            unrecorded = _FAILED_FIRST if status else _NOT_RECORDED
            click.echo(_NO_CALLS if has_log(folder) else unrecorded, err=True)
            click.get_current_context().exit(1 if status else 3)
        files = {}
        for case, calls in found:
            if calls.activations is not None:
                files[case] = Path(f"{output.stem}-inputs", f"{case.op}-{calls.activations.name}")
                (output.parent / files[case]).parent.mkdir(exist_ok=True)
                shutil.move(calls.activations, output.parent / files[case])
    write_text(suite_text(found, description, files), output)
    cases, counts = Counter(case.op for case, _ in found), Counter[str]()
    for case, calls in found:
        counts[case.op] += calls.times
    again = f"To compare backends on them: xbench compare --suite {shlex.quote(str(output))}"
    show_table([(op, cases[op], counts[op]) for op in cases], ("op", "cases", "calls"), again)
    click.get_current_context().exit(1 if status else 0)


def _run_program(program: tuple[str, ...], folder: Path, activations: bool) -> int:
    from xbench.capture.hook import site_file
    from xbench.errors import UsageError

    (folder / "sitecustomize.py").write_text(site_file(folder, activations))
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    # Compiled code makes no calls that could be seen.
    variables = {**os.environ, "PYTHONPATH": path, "TORCHDYNAMO_DISABLE": "1"}
    # Ctrl-C is the program's to handle, and the calls so far are then written.
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run(program, env=variables, check=False).returncode
    except OSError as error:
        fix = f"Write `python {program[0]}`." * program[0].endswith(".py")
        raise UsageError(f"cannot run {program[0]}: {error.strerror}. {fix}".strip()) from None


def _run_model(model: Path, folder: Path, num_tokens: str, dtype: str | None) -> None:
    from xbench.cases.sweep import parse_sizes
    from xbench.dtypes import parse_dtype
    from xbench.errors import UsageError

    if find_spec("transformers") is None:
        raise UsageError(
            "--model builds the model with transformers: run `pip install transformers`."
        )
    words = [
        Path(__file__).parents[2],
        folder,
        model.absolute(),
        parse_dtype(dtype) if dtype else "",
    ]
    done = subprocess.run(
        [sys.executable, "-c", _BOOT, *map(str, [*words, *parse_sizes(num_tokens)])], check=False
    )
    if (error := folder / "error").exists() or done.returncode:
        cause = error.read_text() if error.exists() else f"it ended with status {done.returncode}"
        raise UsageError(f"transformers cannot run {model} without its weights: {cause}")
