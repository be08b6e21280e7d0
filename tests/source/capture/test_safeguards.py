"""What must never be lost, sent or hidden, as a user of `run`, `sync` and `push` meets it."""

import errno
import json
import os
import shutil

import pytest

from seshmagic.harnesses.discovery import walk
from seshmagic.source.capture import sweep
from tests.source.capture.machine import claude, codex, sh

RUN = ("run", "--execution", "job", "--end", "--")


def on_hub(hub):
    return hub.admin.get("/v1/sessions/search").json()["items"]


def summary(hub, execution_id="job"):
    return hub.admin.get(f"/v1/workflow-runs/laptop/{execution_id}").json()


def archived(machine):
    return {path: path.read_bytes() for path in (machine.state / "archive").glob("*/*")}


@pytest.mark.parametrize("emptied", [False, True])
def test_a_lost_database_is_refused_and_the_archive_kept(machine, emptied):
    machine.record(claude())
    machine.source.database.close()
    before, database = archived(machine), machine.state / "source.sqlite"
    moved = database.rename(machine.directory / "moved")
    if emptied:
        database.touch()

    refused = machine.cli("sync")

    assert refused.returncode == 1 and "Put the file back" in refused.stderr
    moved.replace(database)
    assert machine.cli("sync").returncode == 0
    assert archived(machine) == before and machine.view().holds_exactly(machine.files())


def test_starting_afresh_or_from_an_older_backup_deletes_no_transcript(machine):
    machine.source.database.close()
    backup = shutil.copy(machine.state / "source.sqlite", machine.directory)
    machine.record(claude())
    machine.source.database.close()
    before = archived(machine)

    shutil.copy(backup, machine.state)
    assert machine.cli("sync").returncode == 0
    for name in ("source.sqlite", "producer-id"):
        (machine.state / name).unlink()
    assert machine.cli("sync").returncode == 0

    assert len(before) == 1 and archived(machine) == before


def test_an_excluded_project_is_withheld_until_the_exclusion_goes(connected, hub):
    connected.cli("push", "--dry-run", "--exclude", connected.work)

    done = connected.cli(*RUN, *claude(["agent", []], sh(codex()), ["exit", 1]))

    run = summary(hub)
    assert "body_withheld" in done.stderr and connected.cli("sync").returncode == 0
    assert (on_hub(hub), run["coverage"], run["gap_reasons"]) == (
        [],
        "reconciled",
        ["body_withheld", "invocation_failed"],
    )
    assert len(run["gaps"]) == 4

    connected.cli("push", "--dry-run", "--unexclude", connected.work)
    assert connected.cli("sync").returncode == 0
    assert (len(on_hub(hub)), summary(hub)["gap_reasons"]) == (3, ["invocation_failed"])


def test_an_exclusion_binds_what_was_queued_before_it(connected, hub):
    connected.record(claude())
    connected.cli("push", "--dry-run", "--exclude", "work")

    assert "1 transcript withheld" in connected.cli("sync").stdout
    assert on_hub(hub) == []


@pytest.mark.parametrize(("removal", "resumed"), [("revoke", False), ("delete", True), ("revoke", True)])
def test_revoked_or_deleted_text_is_never_sent(connected, hub, removal, resumed):
    run = connected.record(claude())
    (session,) = run.transcripts
    remove = getattr(connected.source.archive, removal)
    remove("run", "claude", session, run.last_capture(session).archived_byte_hash)
    if resumed:
        connected.record(claude(options=["--resume", session]), "later")

    assert connected.cli("push", "--yes").returncode == 0
    assert connected.cli("sync").returncode == 0

    assert on_hub(hub) == []


@pytest.mark.parametrize("unreadable", ["file", "folder"])
def test_a_transcript_that_was_unreadable_is_tried_again(machine, monkeypatch, unreadable):
    def fail(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as broken:
        if unreadable == "file":
            broken.setattr(sweep, "read_native", fail)
        else:
            broken.setattr(walk._Walk, "_directory", fail)
            broken.setattr(walk._Walk, "_file", fail)
        assert "expected_body_unavailable" in machine.record(claude(["agent", []])).gaps

    machine.source.sync()

    run = machine.view()
    assert (run.coverage, run.gaps, len(run.transcripts)) == ("reconciled", [], 2)
    assert run.holds_exactly(machine.files())


def test_a_run_takes_the_source_of_its_token(connected, hub):
    del connected.environment["SESHMAGIC_SOURCE"]
    connected.cli("execution", "list")  # It makes up an id.

    assert connected.cli("run", "--require-delivery", *RUN[1:], *claude()).returncode == 0

    assert summary(hub)["body_counts"]["present"] == 1
    assert connected.cli("sync").returncode == 0


def test_sync_takes_the_source_of_its_token(connected):
    del connected.environment["SESHMAGIC_SOURCE"]
    (connected.state / "source-id").write_text("made-up\n")

    assert connected.cli("sync").returncode == 0
    assert (connected.state / "source-id").read_text() == "laptop\n"


def test_sync_reports_a_run_of_another_source_id_until_it_is_abandoned(connected):
    connected.cli(*RUN, *claude(), SESHMAGIC_SOURCE="old name")

    done = connected.cli("sync")

    assert done.returncode == 1 and "Up to date" not in done.stdout
    assert "(job)" in done.stderr and "SESHMAGIC_SOURCE='old name'" in done.stderr
    assert connected.cli("sync", "--abandon", "job").returncode == 0


def write_settings(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings), "utf-8-sig")


def test_claudes_directory_may_be_named_in_its_settings(machine):
    elsewhere = machine.home / "elsewhere"
    write_settings(machine.home / ".claude/settings.json", {"env": {"CLAUDE_CONFIG_DIR": str(elsewhere)}})

    run = machine.record(claude(), STANDIN_HOOKS="0")

    assert run.coverage == "reconciled" and run.holds_exactly(list(elsewhere.rglob("*.jsonl")))


@pytest.mark.parametrize(
    "file",
    [
        "policy/managed-settings.json",
        "policy/managed-settings.d/10.json",
        "home/.claude/remote-settings.json",
    ],
)
def test_no_plugin_is_offered_where_policy_refuses_it(machine, file):
    write_settings(machine.directory / file, {"disableSideloadFlags": True})
    (machine.bin / "claude").rename(machine.directory / "claude")
    refusing = f'[ -z "$CLAUDE_CODE_PLUGIN_DIRS" ] && exec {machine.directory}/claude "$@"'
    machine.install("claude", f"#!/bin/sh\n{refusing}\n")

    run = machine.record(claude(["agent", []]))

    assert (run.exit_code, run.coverage, len(run.transcripts)) == (0, "reconciled", 2)
