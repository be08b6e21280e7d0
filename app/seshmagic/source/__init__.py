"""The producer: records every agent of a run, resolves its inventory, and replicates it.

    from seshmagic.source import Source

`push` lives in this package too and must start quickly, so nothing is loaded until a name is used.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from seshmagic.source.api import Source
    from seshmagic.source.settings import Settings

__all__ = ["Settings", "Source"]

_MODULES = {"Settings": "settings", "Source": "api"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
