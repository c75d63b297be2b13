"""The registry of targets: each file in this folder is one."""

import importlib
import pkgutil
import re

from xbench.errors import UsageError, unknown
from xbench.toolchain.programs import host_compiler
from xbench.toolchain.target import RUN_MODES, Target


def target_names() -> list[str]:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return sorted(names, key=lambda name: (name != "cpu", name))


def find_target(name: str) -> Target:
    if name not in target_names():
        raise unknown("target", name, target_names())
    target: Target = importlib.import_module(f"{__name__}.{name}").TARGET
    return target


def check_run_mode(run_mode: str) -> None:
    if run_mode not in RUN_MODES:
        raise unknown("run mode", run_mode, RUN_MODES)


def require(target: str, *, run_mode: str = "npu") -> None:
    """Raises Unavailable unless this machine can both build and run the target."""
    check_run_mode(run_mode)
    found = find_target(target)
    found.compiler()
    host_compiler()
    found.require_device(run_mode)


def archs_for(target: Target, arch: str | None) -> list[str]:
    """The target's own names in an --arch list. One list serves every target of a command."""

    def owns(owner: Target, name: str) -> bool:
        return bool(owner.arch_pattern and re.fullmatch(owner.arch_pattern, name))

    names = sorted(set(re.findall(r"[^,;\s]+", arch or "")))
    for name in names:
        if not any(owns(find_target(other), name) for other in target_names()):
            raise UsageError(
                f"unknown architecture {name!r}. Write it like sm_90, gfx942 or Ascend910B4."
            )
    return [name for name in names if owns(target, name)]
