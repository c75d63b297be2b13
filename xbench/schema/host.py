"""A `[hosts.NAME]` table of xbench.toml."""

from pydantic import BaseModel, ConfigDict


class Host(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
