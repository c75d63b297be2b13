"""What a keeper is sent: one JSON line, and then the bytes of each file that it lists."""

from xbench.schema.plan import Frozen, Plan


class Enclosure(Frozen):
    path: str
    """Absolute, on the sender's machine."""
    size_bytes: int
    executable: bool = False


class Envelope(Frozen):
    plan: Plan
    origin: str | None = None
    """The sender's working folder, if it is on another machine."""
    files: list[Enclosure] = []
    silence_s: float | None = None
    """A sender that says nothing for this long has gone, though no pipe has closed."""
