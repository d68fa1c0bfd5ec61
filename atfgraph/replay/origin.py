"""Tell a handler's own code from that of the libraries which it uses."""

import sysconfig
from types import FrameType

# These act for whoever calls them.
_AGENTS = ("asyncio.", "anyio.", "async_timeout.", "contextlib.", "atfgraph.controls.retry.")
# Above one of these is the event loop, and no caller.
_LOOPS = ("asyncio.events.", "asyncio.base_events.", "asyncio.runners.", "atfgraph.replay.hooks.")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def acts_for_caller(file: str) -> bool:
    """Say whether a task on code from this file, as on `asyncio.sleep`, has no code of its starter's."""
    return "/asyncio/" in file or "/anyio/" in file


def origin(frame: FrameType | None, package: str) -> tuple[str, bool] | None:
    """Return the function on whose behalf `frame` runs, and whether it is the handler's own, if there is one.

    What is installed counts as a library, unless it is the handler's `package`.
    """
    while frame and not (module := f"{frame.f_globals.get('__name__')}.").startswith(_LOOPS):
        if not module.startswith(_AGENTS):
            file = frame.f_code.co_filename
            is_installed = "-packages" in file or file.startswith(_STANDARD_LIBRARY) or module.startswith("atfgraph.")
            return frame.f_code.co_name, not is_installed or module.partition(".")[0] == package
        frame = frame.f_back
    return None
