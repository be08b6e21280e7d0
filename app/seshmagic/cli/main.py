"""The `seshmagic` program: finds a command, imports only that one, and turns failures into one line."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from seshmagic.cli.text import one_line
from seshmagic.protocol.errors import Ambiguous, Problem, Refusal

if TYPE_CHECKING:
    from collections.abc import Callable

    from typer import Typer

COMMANDS = {
    "evidence": ("source.evidence", "Append evidence about runs to this machine's journal"),
    "execution": ("source.execution", "Workflow runs recorded on this machine"),
    "sync": ("source.sync", "Capture, reconstruct and replicate this machine's runs, once"),
    "source": ("source.commands", "This machine as a source: its status and its local API"),
    "serve": ("operator.serve", "Run the hub"),
    "demo": ("operator.demo", "Run a throwaway hub with made-up runs, to look around"),
    "login": ("login", "Save a hub's URL and a token for this user"),
    "logout": ("login:logout_app", "Forget the saved URL and token"),
    "push": ("source.push", "Send this machine's agent transcripts to the hub"),
    "run": ("source.run", "Run a command and record every agent that it starts"),
    "runs": ("runs.commands", "Workflow runs on the hub"),
    "sessions": ("sessions.commands", "Sessions on the hub"),
    "search": ("sessions.search", "Find sessions by what was said and done in them"),
    "events": ("sessions.pages:events_app", "The timeline of one session on the hub"),
    "usage": ("usage.commands", "Tokens spent, by model, source, repository, harness, run or day"),
    "sources": ("admin.sources", "Installations that replicate to the hub"),
    "audit": ("audit.commands", "Findings, the tamper-evident log, and proof checking"),
    "mcp": ("mcp", "Serve read-only tools to an agent, over MCP"),
    "erase": ("admin.erase", "Erase a session everywhere"),
    "erasures": ("admin.erase:receipts_app", "Receipts of erasures"),
    "redact": ("admin.redact", "Scrub a secret that the built-in rules missed"),
    "policy": ("admin.policy", "How long the hub keeps transcripts"),
    "check": ("operator.check", "Verify everything that the hub stores (for its operator)"),
    "backup": ("operator.backup", "Back up the hub's database and bodies (for its operator)"),
    "restore": ("operator.backup:restore_app", "Load a backup into an empty hub (for its operator)"),
    "recover": (
        "operator.backup:recover_app",
        "Finish and report any restore of the database (for its operator)",
    ),
    "tenant": ("operator.tenants", "Tenants of the hub (for its operator)"),
    "jobs": ("operator.jobs", "Background work of the hub (for its operator)"),
    "key": ("operator.key", "The master key of the hub (for its operator)"),
    "token": ("admin.tokens", "Tokens of the hub (for an admin, or its operator)"),
}
"""Name -> (`module[:attribute]` in `seshmagic.cli`, help). The attribute, `app` by default, is a Typer."""

_FAILURE, _WRONG_USAGE, _INTERRUPTED = 1, 2, 130


def main() -> None:
    sys.exit(run(sys.argv[1:]))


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
        from importlib.metadata import version

        print("seshmagic", version("seshmagic"))
        return 0
    if name not in COMMANDS:
        print(_unknown(name), file=sys.stderr)
        return _WRONG_USAGE
    module, _, attribute = COMMANDS[name][0].partition(":")
    return guarded(
        lambda: getattr(import_module(f"seshmagic.cli.{module}"), attribute or "app"),
        rest,
        f"seshmagic {name}",
    )


def guarded(load: "Callable[[], Typer]", arguments: list[str], program: str) -> int:
    """Run the application that `load` gives. Any failure becomes one line and an exit status."""
    try:
        return _invoke(load(), arguments, program)
    except BrokenPipeError:
        # The reader has left, as `head` does. Keep the flush at exit from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILURE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        print(f"seshmagic: {one_line(_explain(error))}", file=sys.stderr)
        if os.environ.get("SESHMAGIC_DEBUG"):
            import traceback

            traceback.print_tb(error.__traceback__)
        return _FAILURE


def _invoke(app: "Typer", arguments: list[str], program: str) -> int:
    from typer.main import get_command

    status = 0
    try:
        get_command(app).main(arguments, prog_name=program)
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            raise Problem(leaving.code) from None
        status = leaving.code or 0
    sys.stdout.flush()
    return status


def _explain(error: Exception) -> str:
    if isinstance(error, Ambiguous):
        choices = (" ".join(f"{key}={value}" for key, value in c.items() if value) for c in error.candidates)
        return f"{error}: {'; '.join(choices)}"
    if isinstance(error, Problem | Refusal | OSError):
        return str(error)
    if hasattr(error, "sqlite_errorcode"):  # A full disk, or a lock held too long.
        return f"cannot use the local state: {error}"
    # An unforeseen error's message may quote a token or a transcript.
    return f"internal error ({type(error).__name__}); set SESHMAGIC_DEBUG=1 to see where it arose"


def _usage() -> str:
    width = max(map(len, COMMANDS))
    rows = "".join(f"  {name:{width}}  {summary}\n" for name, (_, summary) in COMMANDS.items())
    return (
        "Usage: seshmagic COMMAND [ARGS]...\n\n"
        "One hub for workflow-run inventories and AI-agent transcripts.\n\n"
        f"Commands:\n{rows}\nRun 'seshmagic COMMAND --help' for a command's options."
    )


def _unknown(name: str) -> str:
    from difflib import get_close_matches

    close = get_close_matches(name, COMMANDS, n=1)
    hint = f"did you mean '{close[0]}'?" if close else "'seshmagic --help' lists the commands"
    return f"seshmagic: no command {name!r}; {hint}"
