"""Running a child as if nothing stood between it and our own parent."""

import errno
import os
import signal
from collections.abc import Callable, Mapping

from .events import SHIMS

STOPPING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FORWARDED = (*STOPPING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_MOST_DESCRIPTORS = 256
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def executables(name: str, environment: Mapping[str, str]) -> list[str]:
    """What `name` may stand for on PATH, in order, leaving out the shims of every run."""
    if "/" in name:
        return [name]
    directories = environment.get("PATH", os.defpath).split(os.pathsep)
    paths = (f"{each or '.'}/{name}" for each in directories if not each.rstrip("/").endswith(SHIMS))
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path) and os.access(path, os.X_OK)]


class Child:
    """Shares our descriptors, terminal and process group, and gets our signals while the block lasts."""

    def __init__(
        self, *, on_stop: Callable[[], None] | None = None, on_killed: Callable[[], None] | None = None
    ) -> None:
        """With `on_killed`, the child is killed if we are. That takes a process without threads."""
        self._on_killed = on_killed
        self._guard: int | None = None
        self._on_stop = on_stop
        self._pid: int | None = None
        self._early: list[int] = []
        self._previous: dict[int, object] = {}

    def __enter__(self) -> "Child":
        try:
            for number in _FORWARDED:
                if signal.getsignal(number) != signal.SIG_IGN:  # As under `nohup`: the child inherits that.
                    self._previous[number] = signal.signal(number, self._forward)
        except ValueError:
            pass  # Only the main thread receives signals.
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)  # type: ignore[arg-type]

    def start(self, path: str, arguments: list[str], environment: Mapping[str, str], stdout: int = 1) -> None:
        actions = [] if stdout == 1 else [(os.POSIX_SPAWN_DUP2, stdout, 1)]
        try:
            self._pid = os.posix_spawn(
                path, arguments, environment, file_actions=actions, setsigdef=_IGNORED_BY_PYTHON
            )
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script without `#!`, which a shell would run itself.
            self.start("/bin/sh", ["sh", path, *arguments[1:]], environment, stdout)
            return
        if self._on_killed:
            self._guard = _start_guard(self._pid, self._on_killed)
        for number in self._early:
            os.kill(self._pid, number)

    def wait(self) -> int:
        """The exit code, or minus the number of the signal that ended it."""
        assert self._pid is not None
        _, status = os.waitpid(self._pid, 0)
        self._pid = None
        if self._guard:
            os.kill(self._guard, signal.SIGKILL)
            os.waitpid(self._guard, 0)
        return os.waitstatus_to_exitcode(status)

    def _forward(self, number: int, _frame: object) -> None:
        if self._pid is None:
            self._early.append(number)
        elif not _came_from_keyboard(number):
            os.kill(self._pid, number)
        if self._on_stop and number in STOPPING:
            self._on_stop()


def _start_guard(pid: int, on_killed: Callable[[], None]) -> int:
    """SIGKILL cannot be forwarded, yet a caller whose timeout kills a shim means to kill the agent."""
    watched, held = os.pipe()
    if guard := os.fork():
        os.close(watched)
        return guard
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
        os.closerange(0, watched)
        os.closerange(watched + 1, max(held + 1, _MOST_DESCRIPTORS))
        os.read(watched, 1)  # Returns when our parent is gone.
        os.kill(pid, signal.SIGKILL)
        on_killed()
    finally:
        os._exit(0)


def _came_from_keyboard(number: int) -> bool:
    """The terminal sends these to the whole foreground group, and a second Ctrl-C would mean more."""
    if number not in (signal.SIGINT, signal.SIGQUIT):
        return False
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def relay(pipe: int, on_first_line: Callable[[bytes], None]) -> None:
    """Copy a child's output to ours until it ends, or until our reader leaves."""
    try:
        with open(pipe, "rb") as reader, open(1, "wb", closefd=False) as writer:
            chunk = reader.readline(1 << 16)
            on_first_line(chunk)
            while chunk:
                writer.write(chunk)
                writer.flush()
                chunk = reader.read1()
    except BrokenPipeError:
        pass
