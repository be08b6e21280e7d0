"""The `seshmagic` program: finds a command, imports only that one, and turns failures into one line."""

import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from seshmagic import __version__
from seshmagic.cli.text import one_line
from seshmagic.protocol.errors import Ambiguous, Problem, Refusal, Unauthenticated, safe_message

if TYPE_CHECKING:
    from collections.abc import Callable

    from click import Command

SECTIONS = {
    "Get started": {
        "demo": ("operator.demo:demo", "Run a throwaway hub with made-up runs, to look around"),
        "serve": ("operator.serve:serve", "Run the hub"),
        "connect": ("source.connect:connect", "Send this machine's agent transcripts to a hub, from now on"),
        "status": ("source.connect:status", "What is connected, what is waiting and what last failed"),
        "disconnect": ("source.connect:disconnect", "Stop sending, and undo what connect did"),
        "login": ("login:login", "Save a hub's URL and a token for this user"),
        "logout": ("login:logout", "Forget the saved URL and token"),
    },
    "Record on this machine": {
        "push": ("source.push:push", "Send this machine's agent transcripts to the hub"),
        "run": ("source.run:run", "Run a command and record every agent that it starts"),
        "execution": ("source.execution:group", "Workflow runs recorded on this machine"),
        "evidence": ("source.evidence:group", "Append evidence about runs to this machine's journal"),
        "sync": ("source.sync:sync", "Capture, reconstruct and replicate this machine's runs, once"),
        "source": ("source.commands:group", "This machine as a source: its status and its local API"),
    },
    "Read the hub": {
        "runs": ("runs.commands:group", "Workflow runs on the hub"),
        "workflows": (
            "runs.workflows:workflows",
            "Success rate, duration, cost and failures of each workflow",
        ),
        "sessions": ("sessions.commands:group", "Sessions on the hub"),
        "events": ("sessions.pages:events", "The timeline of one session on the hub"),
        "search": ("sessions.search:search", "Find sessions by what was said and done in them"),
        "usage": ("usage.commands:usage", "Tokens and dollars, by model, source, run, day and more"),
        "actions": ("actions.commands:actions", "Commands that agents ran, their risks, and their commits"),
        "tools": ("actions.commands:tools", "Calls, failures and durations, by tool, MCP server or command"),
        "pull-requests": (
            "actions.commands:pull_requests",
            "Pull requests that agents opened, and their cost",
        ),
        "audit": ("audit.commands:group", "Findings, the tamper-evident log, and proof checking"),
        "export": ("export:export", "Sessions, runs, requests, tool calls or actions, as JSON lines or CSV"),
        "mcp": ("mcp:mcp", "Serve read-only tools to an agent, over MCP"),
    },
    "Manage a tenant, with an admin token": {
        "sources": (
            "admin.sources:group",
            "List, enrol, assign and retire the machines that send to the hub",
        ),
        "people": ("admin.people:group", "List people, and remove someone who has left"),
        "token": ("admin.tokens:group", "Create, list and revoke tokens"),
        "erase": ("admin.erase:erase", "Erase a session everywhere, or one person's or machine's copies"),
        "erasures": ("admin.erase:erasures", "Receipts of erasures"),
        "deletions": ("admin.deletions:group", "Restore or purge what sources have deleted"),
        "redact": ("admin.redact:group", "Scrub a secret that the built-in rules missed"),
        "alerts": ("admin.alerts:group", "Webhooks and Slack messages for findings, failed runs and risks"),
        "rules": ("actions.rules:group", "Turn a risk rule off, or add a pattern"),
        "prices": ("usage.prices:prices", "The prices behind the estimates of cost"),
        "budgets": ("usage.prices:budgets", "Monthly budgets"),
        "policy": ("admin.policy:group", "How long the hub keeps transcripts"),
    },
    "Operate the hub, in its environment": {
        "tenant": ("operator.tenants:group", "Create, list and remove tenants"),
        "sso": ("operator.sso:group", "Sign-in with a tenant's OpenID Connect provider"),
        "check": ("operator.check:check", "Verify everything that the hub stores"),
        "backup": ("operator.backup:backup", "Back up the hub's database and bodies"),
        "restore": ("operator.backup:restore", "Load a backup into an empty hub"),
        "recover": ("operator.backup:recover", "Finish and report any restore of the database"),
        "jobs": ("operator.jobs:group", "Background work of the hub"),
        "key": ("operator.key:group", "The master key of the hub"),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
"""Name -> (`module:attribute` of a Click command under `seshmagic.cli`, its line in the help)."""

_NOT_ON_WINDOWS = ("run", "execution", "evidence", "sync", "source")
_FAILURE, _WRONG_USAGE, _INTERRUPTED = 1, 2, 130


def main() -> None:
    _open_closed_streams()
    if sys.platform == "win32":  # There, a pipe or file would get the legacy code page.
        for stream in sys.stdout, sys.stderr:
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    gc.set_threshold(20_000)  # Imports make many objects, and no garbage.
    status = run(sys.argv[1:])
    gc.freeze()  # Spares the collections at exit, a tenth of a short command's time.
    sys.exit(status)


def _open_closed_streams() -> None:
    """In this order each gets its own descriptor, which a database or a socket would otherwise take."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, encoding="utf-8")  # noqa: PTH123, SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def run(arguments: list[str]) -> int:
    """Run one command line and return its exit status."""
    if not arguments:
        print(_usage(), file=sys.stderr)
        return _WRONG_USAGE
    name, *rest = arguments
    if name in ("--help", "-h", "help"):
        if rest:
            return run([*rest, "--help"])
        print(_usage())
        return 0
    if name == "--version":
        print("seshmagic", __version__)
        return 0
    if name not in COMMANDS:
        print(_unknown(name), file=sys.stderr)
        return _WRONG_USAGE
    if sys.platform == "win32" and name in _NOT_ON_WINDOWS:
        print(f"seshmagic: '{name}' does not work on Windows; use it in WSL", file=sys.stderr)
        return _FAILURE
    module, _, attribute = COMMANDS[name][0].partition(":")
    return guarded(
        lambda: getattr(import_module(f"seshmagic.cli.{module}"), attribute), rest, f"seshmagic {name}"
    )


def guarded(load: "Callable[[], Command]", arguments: list[str], program: str) -> int:
    """Run the command that `load` gives. Any failure becomes one line and an exit status."""
    flags: dict[str, str] = {}
    try:
        return _invoke(load(), arguments, program, flags)
    except BrokenPipeError:  # The reader has left, as `head` does.
        return _FAILURE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        _finish_output()
        print(f"seshmagic: {one_line(_explain(error, flags))}", file=sys.stderr)
        if os.environ.get("SESHMAGIC_DEBUG"):
            import traceback

            traceback.print_tb(error.__traceback__)
        return _FAILURE
    finally:
        _finish_output()


def _finish_output() -> None:
    """What cannot be written is dropped, or the flush at exit would fail too and change the exit status."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _invoke(command: "Command", arguments: list[str], program: str, flags: dict[str, str]) -> int:
    """Fills in `flags` as soon as they are known."""
    # Click's own `main` would turn Ctrl-C into status 1.
    from click.exceptions import ClickException, Exit

    from seshmagic.cli.flags import typed_flags

    status = 0
    try:
        settings = {"help_option_names": ["--help", "-h"], "show_default": True}
        with command.make_context(program, list(arguments), None, **settings) as context:
            flags |= typed_flags(context, arguments)
            command.invoke(context)
    except ClickException as error:
        error.show()
        status = error.exit_code
    except Exit as leaving:
        status = leaving.exit_code
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            raise Problem(leaving.code) from None
        status = leaving.code or 0
    sys.stdout.flush()
    return status


def _explain(error: Exception, flags: dict[str, str]) -> str:
    from seshmagic.cli.flags import with_flags

    if isinstance(error, Ambiguous):
        choices = (
            " ".join(
                f"{flags[key]} {value}" if key in flags else value
                for key, value in candidate.items()
                if value
            )
            for candidate in error.candidates
        )
        return f"{with_flags(str(error), flags)}: {'; '.join(choices)}"
    if isinstance(error, Unauthenticated):
        return f"{error}; {_token_advice()}"
    if isinstance(error, OSError) and error.filename and not error.filename2:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, Refusal):
        return with_flags(str(error), flags)
    if isinstance(error, Problem | OSError):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        package = "it again with its extra 'mcp'" if error.name in ("anyio", "mcp") else "the whole SeshMagic"
        return f"this command needs {error.name}, which the small install leaves out; install {package}"
    if isinstance(error, UnicodeDecodeError):
        return "a file or the input is not UTF-8 text; save it as UTF-8"
    if isinstance(error, UnicodeEncodeError):
        if error.encoding == "utf-8":
            return "an argument or a file's name is not UTF-8 text"
        return f"the output cannot be written in {error.encoding}; use a UTF-8 locale, such as LANG=C.UTF-8"
    if isinstance(error, RuntimeError) and "determine home directory" in str(error):  # From `pathlib`.
        return "a path's ~ names no home directory; write ~/NAME for a folder in yours, and check HOME"
    if hasattr(error, "sqlite_errorcode"):  # A full disk, or a lock held too long.
        return f"cannot use the local state: {error}"
    return f"{safe_message(error)}; set SESHMAGIC_DEBUG=1 to see where it arose"


def _token_advice() -> str:
    """A variable that was set long ago is the usual reason why a new login seems not to work."""
    if variables := [name for name in ("SESHMAGIC_READ_TOKEN", "SESHMAGIC_TOKEN") if os.environ.get(name)]:
        return f"check {' and '.join(variables)}: the environment comes before a saved login"
    return "an admin can make another with 'seshmagic token create'"


def _usage() -> str:
    width = max(map(len, COMMANDS))
    lines = [
        "Usage: seshmagic COMMAND [ARGS]...",
        "",
        "One hub for workflow-run inventories and AI-agent transcripts.",
    ]
    for title, section in SECTIONS.items():
        lines += [
            "",
            f"{title}:",
            *(f"  {name:{width}}  {summary}" for name, (_, summary) in section.items()),
        ]
    return "\n".join([*lines, "", "Run 'seshmagic COMMAND --help' for a command's options."])


def _unknown(name: str) -> str:
    from difflib import get_close_matches

    if name.startswith("-"):
        return "seshmagic: options go after the command; 'seshmagic --help' lists the commands"
    close = get_close_matches(name, COMMANDS, n=1)
    hint = f"did you mean '{close[0]}'?" if close else "'seshmagic --help' lists the commands"
    return f"seshmagic: no command {name!r}; {hint}"
