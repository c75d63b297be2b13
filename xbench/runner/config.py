"""xbench.toml: users' own programs and machines."""

from pathlib import Path

from pydantic import ValidationError

from xbench.schema.errors import UsageError, explain
from xbench.schema.external import External
from xbench.schema.host import Host
from xbench.schema.plan import Frozen
from xbench.suites.text_files import read_toml

DEFAULT_PATH = Path("xbench.toml")


class Config(Frozen):
    backends: dict[str, External] = {}
    hosts: dict[str, Host] = {}


def load_config(path: Path | None) -> Config:
    """The named file, or else the working folder's if it has one."""
    if path is None and not DEFAULT_PATH.exists():
        return Config()
    path = path or DEFAULT_PATH
    try:
        return Config.model_validate(read_toml(path))
    except ValidationError as error:
        raise UsageError(f"{path}: {explain(error)}.") from None
