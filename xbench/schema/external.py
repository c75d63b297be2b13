"""A `[backends.NAME]` table of xbench.toml."""

from pydantic import BaseModel, ConfigDict


class External(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
