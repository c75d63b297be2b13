"""A backend that an installed package declares. Only a worker imports it: it may be broken."""

from importlib.metadata import EntryPoint

from xbench.backends.base import Backend
from xbench.errors import Unavailable
from xbench.user_code import describe

GROUP = "xbench.backends"


class BrokenPlugin(Unavailable):
    """Unlike other unavailable backends, it gets a row even when no backend was named."""


class Plugin(Backend):
    reference: str
    """`module:attribute`, of a Backend or of a subclass."""

    def load(self) -> Backend:
        try:
            found = EntryPoint(self.name, self.reference, GROUP).load()
            if isinstance(found, type) and issubclass(found, Backend):
                found = found(name=self.name)
        except (Exception, SystemExit) as error:
            raise self._broken(describe(error)) from None
        if not isinstance(found, Backend):
            raise self._broken(f"it is a {type(found).__name__}, not an xbench.Backend")
        package = found.package or self.package
        return found.model_copy(update={"name": self.name, "package": package})

    def _broken(self, cause: str) -> BrokenPlugin:
        return BrokenPlugin(
            f"The plugin {self.reference} is broken: {cause}. Fix or uninstall {self.package}."
        )
