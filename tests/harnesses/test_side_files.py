"""Side files and continuation files go wherever their session goes."""

import json
import shutil
from contextlib import closing

import pytest

from seshmagic.harnesses.formats import COPILOT
from seshmagic.source.capture import backfill
from seshmagic.source.capture.collect import collect_spool
from seshmagic.source.capture.spool import Spool
from tests.harnesses.examples import EXAMPLES
from tests.harnesses.transcripts import CASES
from tests.hub.report.asking import findings
from tests.source.capture.machine import Machine, claude, codex, script, sh
from tests.support import natives, wire
from tests.support.audit import findings as faults
from tests.support.indexed import prompts, store
from tests.support.natives import lines, uuid, write
from tests.support.remains import archived_text, stored_text

SESSION, OTHER = uuid(1), uuid(2)
SECRET = "ghp_" + "aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1eF3hJ5"


@pytest.fixture
def push(user, hub):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token, SESHMAGIC_SOURCE="lab")

    def run(*arguments):
        done = user.run("push", "--yes", "--json", *arguments)
        assert done.status == 0, done.out
        hub.finish_jobs()
        return done.json

    return run


def output(log, name, text):
    return write(log.with_suffix("") / "tool-results" / name, text)


def found(client, query):
    return {hit.session_id: [match.side_file for match in hit.matches] for hit in client.search(query).items}


def side_files(client, session_id):
    held = (each for each in client.sessions.versions(session_id) if each.side_file)
    return {each.side_file: client.sessions.raw(session_id, content_hash=each.content_hash) for each in held}


def test_a_saved_output_is_redacted_searched_resumed_and_erased_with_its_session(user, hub, client, push):
    log = natives.claude(user.home, SESSION)
    output(log, "a1.txt", f"firstling\nthe persimmon {SECRET}\nlast")
    output(log, "picture.png", "quince")
    output(log, "link.txt", "").unlink()
    (log.with_suffix("") / "tool-results/link.txt").symlink_to(write(user.home / "private.txt", "quince"))

    sent = push()

    assert (sent["counts"]["sent"], sent["side_files"], push()["side_files"]) == (1, 1, 0)
    assert client.sessions.raw(SESSION) == log.read_bytes()
    stored = side_files(client, SESSION)
    assert stored == {"tool-results/a1.txt": b"firstling\nthe persimmon [REDACTED]\nlast"}
    assert (found(client, "hello persimmon"), found(client, "quince")) == ({SESSION: [None, *stored]}, {})
    assert "tool-results/a1.txt, line 2: the persimmon" in user.run("search", "persimmon").out
    assert "tool-results/a1.txt" in user.run("sessions", "show", SESSION).out

    assert user.run("redact", "add", "--pattern", "firstling", "--yes").status == 0
    hub.finish_jobs()
    stored = side_files(client, SESSION)
    assert (b"firstling" in stored["tool-results/a1.txt"], found(client, "firstling"), faults(hub)) == (
        False,
        {},
        [],
    )

    shutil.rmtree(user.home / ".claude")
    resumed = user.run("sessions", "resume", SESSION, "--into", user.home, "--json").json
    [restored] = user.home.rglob("a1.txt")
    assert (restored.read_bytes(), f"{restored.parents[1]}.jsonl") == (*stored.values(), resumed["path"])

    assert user.run("erase", "claude", SESSION, "--yes").status == 0
    output(log, "a2.txt", "persimmon again")
    natives.claude(user.home, SESSION)
    assert push()["side_files"] == 0
    assert "persimmon" not in stored_text(hub)


def test_an_exclusion_holds_for_the_outputs_of_a_session_and_of_a_subagent(user, client, push):
    log, private = natives.claude(user.home, SESSION), natives.claude(user.home, OTHER, cwd="/code/private")
    push()
    for name, cwd in ("a", "/code/private"), ("b", "/code/shop"):
        path = output(log, f"{name}.txt", f"fruit{name}")
        record = json.loads(natives.claude_line(SESSION, f"saved to {path}.", cwd))
        write(log.with_suffix("") / f"subagents/agent-{name}.jsonl", lines(record | {"agentId": name}))
    output(private, "c.txt", "fruitc")

    assert push("--exclude", "/code/private")["side_files"] == 1

    assert [found(client, f"fruit{name}") for name in "abc"] == [{}, {"agent-b": ["tool-results/b.txt"]}, {}]


def test_side_files_are_hidden_restored_and_destroyed_with_the_last_transcript(user, hub, client, push):
    first = store(hub, "s1", prompts("hello"))
    beside = store(hub, "s1", b"persimmon\n", 5, source_format="side-file:tool-results/a.txt")

    def served():
        hub.finish_jobs()
        status = wire.read_raw(hub.admin, content_hash=wire.hash_of(beside)).status_code
        return status, list(found(client, "persimmon"))

    wire.delete(hub.admin, first).raise_for_status()
    assert served() == (404, [])
    assert wire.upload(hub.admin, beside | {"raw": "more"}).status_code == 410
    assert user.run("deletions", "restore", "--source", "lab", "--yes").status == 0
    assert served() == (200, ["s1"])

    last = store(hub, "s2", prompts("hello"))
    store(hub, "s2", b"quince\n", source_format="side-file:tool-results/a.txt")
    wire.delete(hub.admin, last).raise_for_status()
    assert user.run("deletions", "purge", "--source", "lab", "--yes").status == 0
    hub.finish_jobs()
    assert ("quince" in stored_text(hub), faults(hub)) == (False, [])


def test_side_files_do_not_make_a_transcript_be_stored_twice(hub):
    start = prompts("one")
    store(hub, "s1", start)
    for number in range(6):
        store(hub, "s1", f"output {number}\n".encode(), source_format=f"side-file:{number}.txt")
    store(hub, "s1", start + prompts("two"), 1)

    streams = "SELECT count(*) FROM streams JOIN copies ON key = copy_key WHERE tenant_id = :id"
    assert hub.sql(streams, id=hub.id) == [(7,)]


def test_a_hub_without_the_append_route_gets_no_side_file(user, client, push, monkeypatch):
    monkeypatch.setattr("seshmagic.protocol.appends.PATH", "/v1/no-such-route")
    output(natives.claude(user.home, SESSION), "a.txt", "persimmon")

    assert (push()["counts"]["sent"], side_files(client, SESSION)) == (1, {})


def test_a_threads_name_comes_from_its_own_line_of_the_index(user, hub, client, push):
    natives.codex(user.home, SESSION)
    index, names = user.home / ".codex/session_index.jsonl", [{"id": OTHER, "thread_name": "quince"}]
    for name in ("Sapodilla audit", "Sapodilla"):
        write(index, lines(*(names := [*names, {"id": SESSION, "thread_name": name}])))

        assert push()["side_files"] == 1
        assert user.run("sessions", "show", SESSION, "--json").json["title"] == name

    assert (list(found(client, "sapodilla")), found(client, "quince")) == ([SESSION], {})
    shown = user.run("sessions", "show", SESSION, "--json", "--token", hub.token("metadata"))
    assert (shown.status, "title" in shown.json) == (0, False)


def test_a_copilot_sessions_name_comes_from_the_file_beside_its_log(user, client, push):
    log = write(user.home / f".copilot/session-state/{SESSION}/events.jsonl", EXAMPLES[COPILOT.name])
    named = "name: |-\n  Sapodilla: an audit\nuser_named: true\n"
    sent = []
    for settings in ("name: Generated\n", f"{named}updated_at: 1\n", f"{named}updated_at: 2\n"):
        write(log.with_name("workspace.yaml"), settings)
        sent.append(push()["side_files"])

    [session] = client.search("sapodilla").items
    assert (sent, client.contents.title(session.session_id)) == ([0, 1, 0], "Sapodilla: an audit")
    assert client.sessions.raw(session.session_id) == log.read_bytes()


def test_a_continued_thread_is_neither_a_clash_nor_a_rewrite(user, hub, client, push):
    folder = shutil.copytree(CASES / "codex-thread-in-segments", user.home / ".codex/sessions/2026/09/14")
    files = sorted(folder.glob("*.jsonl"))

    assert push()["warnings"] == []
    files[0].touch()
    push()

    [thread] = client.sessions.list()
    assert client.contents.capabilities(thread.session_id).evidence.prompts == 2
    held = client.sessions.versions(thread.session_id)
    raws = {client.sessions.raw(each.session_id, content_hash=each.content_hash) for each in held}
    assert raws == {path.read_bytes() for path in files}
    assert findings(hub.admin, "rewritten_transcript") == []


@pytest.fixture
def machine(tmp_path, hub):
    with closing(Machine(tmp_path / "machine")) as machine:
        token = hub.token("inventory", "capture", source="laptop")
        machine.environment |= {"SESHMAGIC_URL": hub.url, "SESHMAGIC_TOKEN": token}
        machine.environment["SYN_SESSION_INVENTORY_ARCHIVE_COMPRESSION"] = "0"
        yield machine


def test_a_run_archives_and_sends_saved_outputs_and_a_deletion_reaches_them(machine, hub, client):
    save = script(
        'for log in "$HOME"/.claude/projects/*/*.jsonl; do mkdir -p "${log%.jsonl}/tool-results"',
        'echo persi"mm"on > "${log%.jsonl}/tool-results/a.txt"; done',
    )
    done = machine.cli("run", "--execution", "run", "--end", "--", *claude(sh(save)))
    hub.finish_jobs()

    run = machine.view()
    [session] = run.transcripts
    assert (done.returncode, run.coverage, run.holds_exactly(machine.files())) == (0, "reconciled", True)
    assert found(client, "persimmon") == {session: ["tool-results/a.txt"]}
    assert client.sessions.raw(session) == machine.files()[0].read_bytes()
    assert b"persimmon" in archived_text(machine.state)

    for digest in {capture.archived_byte_hash for capture in run.captures(session)}:
        machine.source.archive.delete("run", "claude", session, digest)

    assert b"persimmon" not in archived_text(machine.state)


def go_on_in_a_new_file():
    segment = max((CASES / "codex-thread-in-segments").glob("*.jsonl"))
    named = segment.stem.partition("_")[0][-36:]
    go_on = script(
        'for log in $(find "$HOME/.codex" -name "rollout-*"); do id=$(basename "$log" .jsonl | tail -c 37)',
        f'sed "s/{named}/$id/g; s/2026-09/2099-09/g" "{segment}" > "${{log%.jsonl}}_{OTHER}.jsonl"; done',
    )
    return sh(go_on)


def test_a_run_takes_every_file_of_a_thread_that_goes_on_in_a_new_one(machine, client):
    agent = codex(go_on_in_a_new_file(), ["exit", 0])

    assert machine.cli("run", "--execution", "run", "--end", "--", *agent).returncode == 0

    [thread] = machine.view().transcripts
    held = client.sessions.versions(thread)
    raws = {client.sessions.raw(thread, content_hash=each.content_hash) for each in held}
    # The first file may also have been captured while it was being written.
    assert raws >= {path.read_bytes() for path in machine.files()} and len(machine.files()) == 2
    assert machine.view().body(thread) == client.sessions.raw(thread) == machine.files()[1].read_bytes()


def test_a_run_takes_what_an_earlier_file_gains_after_the_new_one_was_archived(machine, client):
    agent = codex(go_on_in_a_new_file(), ["touch", "continued"], ["await", "collected"])
    process = machine.start("run", "--execution", "run", "--end", "--", *agent)
    thread, _ = machine.signal_of("continued")
    [spool] = Spool.all_in(machine.state)
    collect_spool(machine.source, spool, 0)
    (machine.work / "collected").touch()

    assert process.wait() == 0
    held = client.sessions.versions(thread)
    raws = {client.sessions.raw(thread, content_hash=each.content_hash) for each in held}
    assert raws >= {path.read_bytes() for path in machine.files()}
    assert machine.view().body(thread) == machine.files()[1].read_bytes()


def test_adopting_a_continued_thread_takes_both_files(machine, client):
    folder = CASES / "codex-thread-in-segments"
    backfill.adopt(
        machine.source, "run", sorted(folder.glob("*.jsonl"))[::-1], environment=machine.environment
    )

    assert machine.cli("sync").returncode == 0

    [thread] = machine.view().transcripts
    assert client.contents.usage(thread).usage.output_tokens == 130
