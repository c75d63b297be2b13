"""The worker's entry point: it imports PyTorch, runs a Plan, and writes events as JSON lines."""

import faulthandler
import gc
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO, TYPE_CHECKING

from xbench import snapshot
from xbench.errors import OpError, TooLarge, UsageError
from xbench.protocol.bundle import Request, unpack
from xbench.protocol.events import Crashed, Event, Idle, Refused
from xbench.protocol.plan import Plan
from xbench.toolchain.cache import cache_dir
from xbench.user_code import describe

if TYPE_CHECKING:
    from xbench.worker.isolation.fork_server import ForkServer

_AUTOLOAD = (
    " If torch_npu is installed without CANN, uninstall it or set TORCH_DEVICE_BACKEND_AUTOLOAD=0."
)


def write_event(stream: IO[bytes], event: Event) -> None:
    try:
        line = event.model_dump_json()
    except ValueError:
        # A backend's message can hold bytes that are not valid UTF-8.
        line = json.dumps(event.model_dump(), ensure_ascii=False)
    stream.write(line.encode(errors="replace") + b"\n")
    stream.flush()


def run_worker(
    plan: Plan,
    files: dict[str, bytes],
    events: IO[bytes],
    scratch: list[Path],
    requests: IO[bytes] | None,
) -> None:
    """With `requests` it goes on to more Plans, for as long as each ends well."""
    faulthandler.enable()
    # Compilers' temporary files are removed with the scratch folder, but their caches must stay.
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch[-1])
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_dir() / "inductor"))
    # A pool of compilers would start up, and take the CPUs, while the first rounds are timed.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    if not plan.settings.timed:
        # A thread pool that spins would have to be waited for after every launch.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Collecting takes a sixth of the import's time, and PyTorch's objects last as long as we do.
    gc.disable()
    try:
        import torch  # noqa: F401
    except Exception as error:
        advice = _AUTOLOAD if "npu" in f"{error} {error.__cause__}" else ""
        write_event(events, Crashed(reason=f"PyTorch fails to import: {describe(error)}{advice}"))
        return

    from xbench.ops.registry import forget_users_ops
    from xbench.worker.isolation.fork_server import ForkServer

    # Before any backend is loaded, as gc.get_objects(), which finds Triton's kernels, skips these.
    gc.freeze()
    gc.enable()
    (server := ForkServer()).fork_now(closing=events)
    while True:
        sys.path[:] = plan.import_path or sys.path
        # Folders of its own, so that no Plan finds what an earlier one has left.
        own = [Path(tempfile.mkdtemp(dir=each)) for each in scratch]
        with snapshot.using(files, own[-1] / "snapshot"):
            if (end := _run(plan, events, own, server)) is not None:
                write_event(events, end)
        if end is not None or requests is None:
            return
        write_event(events, Idle())
        forget_users_ops()
        server.reap()
        for folder in own:
            shutil.rmtree(folder, ignore_errors=True)
        plan, files = unpack(
            Request.model_validate_json(requests.readline()), requests, scratch[-1]
        )


def _run(plan: Plan, events: IO[bytes], scratch: list[Path], server: "ForkServer") -> Event | None:
    from xbench.worker.blame import DeviceFault
    from xbench.worker.plan_run import run_plan

    try:
        run_plan(plan, lambda event: write_event(events, event), scratch, server)
    except UsageError as error:
        return Refused(reason=str(error), case=error.case if isinstance(error, TooLarge) else None)
    except OpError as error:
        return Refused(reason=str(error), fatal=True)
    except DeviceFault as error:
        return Crashed(reason=str(error))
    except Exception as error:
        return Crashed(reason=f"the case could not be run: {describe(error)}")
    return None
