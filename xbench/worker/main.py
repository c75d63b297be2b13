"""The worker's entry point: it imports PyTorch, runs a Plan, and writes events as JSON lines."""

import faulthandler
import json
import os
import tempfile
from pathlib import Path
from typing import IO

from xbench.errors import OpError, TooLarge, UsageError
from xbench.protocol.events import Crashed, Event, Refused
from xbench.protocol.plan import Plan
from xbench.toolchain.cache import cache_dir
from xbench.user_code import describe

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


def run_worker(plan: Plan, events: IO[bytes], scratch: list[Path]) -> None:
    faulthandler.enable()
    # Compilers' temporary files are removed with the scratch folder, but their caches must stay.
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch[-1])
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_dir() / "inductor"))
    # A pool of compilers would start up, and take the CPUs, while the first rounds are timed.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    if not plan.settings.timed:
        # A thread pool that spins would have to be waited for after every launch.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    try:
        import torch  # noqa: F401
    except Exception as error:
        advice = _AUTOLOAD if "npu" in f"{error} {error.__cause__}" else ""
        write_event(events, Crashed(reason=f"PyTorch fails to import: {describe(error)}{advice}"))
        return

    from xbench.worker.blame import DeviceFault
    from xbench.worker.isolation.fork_server import ForkServer
    from xbench.worker.plan_run import run_plan

    (server := ForkServer()).fork_now(closing=events)
    try:
        run_plan(plan, lambda event: write_event(events, event), scratch, server)
    except UsageError as error:
        case = error.case if isinstance(error, TooLarge) else None
        write_event(events, Refused(reason=str(error), case=case))
    except OpError as error:
        write_event(events, Refused(reason=str(error), fatal=True))
    except DeviceFault as error:
        write_event(events, Crashed(reason=str(error)))
    except Exception as error:
        write_event(events, Crashed(reason=f"the case could not be run: {describe(error)}"))
