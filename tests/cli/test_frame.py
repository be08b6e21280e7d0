"""The command table, shared options and output."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from seshmagic.cli import output, text
from seshmagic.cli.main import COMMANDS
from seshmagic.cli.options import parse_duration
from seshmagic.periods import parse_moment
from seshmagic.protocol.errors import Malformed

HOSTILE = "a\x1b]0;title\x07\x9b2J\u202e\r\n[bold]b"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(user, name):
    done = user.run(name, "--help")

    assert done.status == 0
    assert f"seshmagic {name}" in done.out


@pytest.mark.parametrize(
    "command", ["runs list", "sessions list", "search x", "token list", "execution list"]
)
def test_a_read_loads_nothing_that_only_a_server_needs(user, command):
    program = "import sys; from seshmagic.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    user.export(SESHMAGIC_URL="https://hub.example.com", SESHMAGIC_TOKEN="not valid")

    loaded = subprocess.check_output([sys.executable, "-c", program, *command.split()], text=True).split()

    assert "click" in loaded
    assert {"asyncio", "litestar", "pydantic", "rich", "sqlalchemy"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    "arguments",
    [(), ("psuh",), ("runs", "show"), ("runs", "list", "--since", "soon"), ("push", "--harness", "vi")],
)
def test_wrong_usage_exits_2(user, arguments):
    done = user.run(*arguments)

    assert (done.status, done.out) == (2, "")
    assert done.err


@pytest.mark.parametrize("value", ["nan", "$1,000"])
@pytest.mark.parametrize(
    "command",
    [
        "prices set m --input",
        "budgets set",
        "sync --timeout",
        "run --interval",
        "execution end x --delivery-timeout",
    ],
)
def test_what_is_no_number_is_refused(user, command, value):
    done = user.run(*command.split(), value)

    assert (done.status, "is not a valid number" in done.err) == (2, True)


def test_a_problem_is_one_line_and_exits_1(user):
    done = user.run("runs", "list")

    assert (done.status, done.out) == (1, "")
    assert done.err.count("\n") == 1
    assert "seshmagic login" in done.err


def test_an_unforeseen_error_does_not_print_its_message(user, monkeypatch):
    def explode(*arguments, **_):
        raise ValueError(arguments)

    monkeypatch.setattr("seshmagic.cli.hub.resolve_login", explode)
    user.export(SESHMAGIC_DEBUG=1)

    done = user.run("runs", "list", "--token", "hunter2")

    assert done.status == 1
    assert "ValueError" in done.err
    assert "hunter2" not in done.err


@pytest.mark.parametrize(
    "show",
    [
        output.print_text,
        output.print_json,
        output.print_heading,
        output.remark,
        lambda value: output.print_fields({value: value}),
        lambda value: output.print_table(["name"], [[[value]]]),
        lambda value: output.print_tree([(0, value)]),
    ],
)
def test_printed_text_cannot_command_the_terminal(show, capsys):
    show(HOSTILE)

    printed = "".join(capsys.readouterr())
    assert printed.replace("\n", "").isprintable()
    assert "[bold]b" in printed


def test_json_output_keeps_its_value(capsys):
    output.print_json([HOSTILE])

    assert json.loads(capsys.readouterr().out) == [HOSTILE]


def test_tables_align_wide_characters(capsys):
    output.print_table(["name", "size"], [["雪雪雪", 1200], ["a", None]])

    assert capsys.readouterr().out == "NAME    SIZE\n雪雪雪  1,200\na       -\n"


@pytest.mark.parametrize("columns", [12, 30, 60, 80])
def test_a_table_fits_a_terminal_and_loses_nothing(capsys, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setattr(output, "bold", str)
    rows = [["a" * 10, None, "b" * 18, "c" * 18, "d" * 18, "e" * 18], ["f", None, "g", "h", None, "i"]]

    output.print_table(["id", "empty", "one", "two", "three", "four"], rows)

    shown = capsys.readouterr().out
    assert max(map(len, shown.splitlines())) <= max(columns, len("    three: ") + 18)
    assert [word for word in shown.split() if word.islower() and word[-1] != ":"] == [
        text for row in rows for text in row if text
    ]
    assert "EMPTY" not in shown


def test_a_piped_table_keeps_one_line_a_row_and_every_column(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")

    output.print_table(["id", "empty", "text"], [["a" * 36, None, "b" * 90]])

    assert [len(line.split()) for line in capsys.readouterr().out.splitlines()] == [3, 3]


def test_a_missing_file_is_named_plainly(user):
    done = user.run("evidence", "append", "absent.jsonl")

    assert (done.status, done.err) == (1, "seshmagic: absent.jsonl: No such file or directory\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_to_a_full_disk_fails_in_one_line(user):
    program = "from seshmagic.cli.main import main; main()"
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-c", program, "logout", "--help"],
            stdout=full,
            stderr=subprocess.PIPE,
            check=False,
        )

    assert (done.returncode, done.stderr) == (1, b"seshmagic: [Errno 28] No space left on device\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
@pytest.mark.parametrize(
    ("command", "status"), [("evidence append <&-", 0), ("execution list --json >&-", 0), ("login 2>&-", 1)]
)
def test_a_closed_stream_is_an_empty_one(user, command, status):
    program = "from seshmagic.cli.main import main; main()"

    done = subprocess.run(
        ["sh", "-c", f'"$0" -c "$1" {command}', sys.executable, program], capture_output=True, check=False
    )

    assert (done.returncode, done.stderr) == (status, b"")
    assert b"seshmagic:" not in done.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
@pytest.mark.parametrize("status", [0, 7])
def test_run_exits_as_its_command_did_though_nobody_reads_its_remarks(user, status):
    program = "from seshmagic.cli.main import main; main()"
    reading, writing = os.pipe()
    os.close(reading)

    with os.fdopen(writing, "wb") as unread:
        done = subprocess.run(
            [sys.executable, "-c", program, "run", "--", "sh", "-c", f"echo ran; exit {status}"],
            stdout=subprocess.PIPE,
            stderr=unread,
            check=False,
        )

    assert (done.returncode, done.stdout) == (status, b"ran\n")


def test_a_tilde_that_names_no_user_is_explained(user):
    excluded = user.run("push", "--exclude", "~clients/bank")
    user.export(SESHMAGIC_HOME="~nobody-at-all")

    for done in excluded, user.run("logout"):
        assert (done.status, "write ~/NAME" in done.err) == (1, True)


def test_trees_join_siblings_across_their_children(capsys):
    output.print_tree(
        [(0, "root"), (1, "a"), (2, "a1"), (1, "b"), (2, "b1"), (2, "b2"), (0, "other"), (1, "c")]
    )

    assert capsys.readouterr().out.splitlines() == [
        "root",
        "├─ a",
        "│  └─ a1",
        "└─ b",
        "   ├─ b1",
        "   └─ b2",
        "other",
        "└─ c",
    ]


def test_durations_and_moments_read_as_people_write_them():
    assert parse_duration("90d") == timedelta(days=90)
    assert parse_duration("1h30m") == timedelta(minutes=90)
    now = datetime(2026, 5, 1, 10, tzinfo=UTC)
    assert parse_moment("2026-05-01T12:00+02:00", None, now, "since") == now
    assert parse_moment("12h", None, now, "since") == now - timedelta(hours=12)


@pytest.mark.parametrize("wrong", ["", "12", "h", "1.5h", "-3d", "12h ago", "999999999y", "2026-13-01"])
def test_other_moments_are_refused(wrong):
    with pytest.raises(Malformed):
        parse_moment(wrong, UTC, datetime.now(UTC), "since")


def test_sizes_and_spans_are_short():
    assert [text.size(n) for n in (0, 999, 999_999, 1_500_000)] == ["0 B", "999 B", "1.0 MB", "1.5 MB"]
    assert [text.span(timedelta(seconds=n)) for n in (0, 59, 3600, 7505)] == ["0s", "59s", "1h", "2h 5m"]
