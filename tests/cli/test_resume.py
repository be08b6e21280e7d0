"""`seshmagic sessions resume`. `tests/source/capture/test_real_resume.py` tries it with the real agents."""

import json
import shutil
from pathlib import Path

import pytest

from seshmagic.harnesses.formats import CODEX
from seshmagic.source.resume.claude import folder_name
from tests.support import natives, wire
from tests.support.natives import lines, uuid, write
from tests.support.reading import exported

SECRET = "ghp_" + "aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1eF3hJ5"
SESSION, FORK, SEGMENT = uuid(1), uuid(2), uuid(3)


@pytest.fixture
def old(user, hub, tmp_path):
    """The home of another machine. `user` reads the hub."""
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_READ_TOKEN=hub.token("read"))
    return tmp_path / "old"


def push(user, hub, path, source="old"):
    done = user.run("push", path, "--token", hub.token("capture", source=source))
    assert done.status == 0, done.err


def files(home):
    return {
        path.relative_to(home).as_posix(): path.read_bytes()
        for folder in (".claude", ".codex")
        for path in (home / folder).rglob("*")
        if path.is_file()
    }


def turn(role, *blocks, **fields):
    message = {"role": role, "content": list(blocks)}
    start = {"type": role, "sessionId": SESSION, "cwd": "/code/shop", "timestamp": "2026-03-01T10:00:00Z"}
    return {**start, "message": message, **fields}


def text(words):
    return {"type": "text", "text": words}


def subagent(home, name, folder="subagents"):
    path = home / f".claude/projects/-code-shop/{SESSION}/{folder}/agent-{name}.jsonl"
    write(path.with_suffix(".meta.json"), '{"agentType": "Explore"}')
    return write(path, lines(turn("user", text("look"), uuid="u0", isSidechain=True, agentId=name)))


def rollout(home, thread, minute, first_ordinal, prompts, segment=None, **meta):
    at = f"2026-03-02T10:{minute:02}:00Z"
    records = [
        {"type": "session_meta", "payload": {"id": thread, "timestamp": at, "cwd": "/code/shop", **meta}}
    ]
    records += [{"type": "event_msg", "payload": {"type": "user_message", "message": p}} for p in prompts]
    name = f"rollout-2026-03-02T10-{minute:02}-00-{thread}{f'_{segment}' if segment else ''}.jsonl"
    numbered = ({"timestamp": at, "ordinal": n, **each} for n, each in enumerate(records, first_ordinal))
    return write(home / ".codex/sessions/2026/03/02" / name, lines(*numbered))


def base(file_id, path, line_count, end_ordinal):
    offset = len(b"".join(path.read_bytes().splitlines(keepends=True)[:line_count]))
    return {"thread_id": file_id, "end_ordinal_exclusive": end_ordinal, "end_byte_offset": offset}


def test_a_claude_session_arrives_with_its_own_subagents(user, hub, old, tmp_path):
    main, agent = natives.claude(old, SESSION), subagent(old, "a1", "subagents/workflows/wf_1")
    push(user, hub, old)
    push(user, hub, subagent(tmp_path / "other", "a2"), source="other")
    into = tmp_path / "my shop"
    into.mkdir()

    done = user.run("sessions", "resume", SESSION[:8], "--into", into)

    assert done.out == f"cd '{into}' && claude --resume {SESSION}\n"
    assert "Redaction changed nothing" in done.err
    start = f".claude/projects/{folder_name(into)}/{SESSION}"
    assert files(user.home) == {
        f"{start}.jsonl": main.read_bytes(),
        f"{start}/subagents/workflows/wf_1/agent-a1.jsonl": agent.read_bytes(),
        f"{start}/subagents/workflows/wf_1/agent-a1.meta.json": b'{"agentType":"Explore"}\n',
    }
    assert user.run("sessions", "resume", SESSION, "--into", into, "--json").json["written"] == []


def test_saved_tool_outputs_come_too_and_those_that_the_hub_lacks_are_named(user, hub, old):
    folder = f".claude/projects/-code-shop/{SESSION}"
    results = [
        {"persistedOutputPath": f"{old}/{folder}/tool-results/{name}.txt"} for name in ("kept", "gone")
    ]
    write(old / f"{folder}.jsonl", lines(*(turn("user", text("."), toolUseResult=each) for each in results)))
    write(old / folder / "tool-results/kept.txt", f"{SECRET} and no line end")
    push(user, hub, old)

    resumed = user.run("sessions", "resume", SESSION, "--json").json

    output, _ = map(Path, resumed["written"])
    assert output == Path(resumed["path"]).with_suffix("") / "tool-results/kept.txt"
    assert output.read_text() == "[REDACTED] and no line end"
    assert (resumed["missing"], sum(resumed["redactions"].values())) == (["tool-results/gone.txt"], 1)


def test_folders_are_named_as_claude_code_2_1_358_named_them():
    assert folder_name(Path("/code/my_shop.v2")) == "-code-my-shop-v2"
    long = Path("/tmp/connect/w", "lönger_😀" * 12, "abc.def" * 20)
    assert folder_name(long) == f"-tmp-connect-w-{'l-nger---' * 12}-{'abc-def' * 20}"[:200] + "-v18uy3"


def test_the_directory_is_the_sessions_own_if_it_is_here(user, hub, old, tmp_path):
    natives.claude(old, SESSION, cwd=str(tmp_path))
    natives.claude(old, FORK, cwd="/gone")
    push(user, hub, old)
    user.export(CLAUDE_CONFIG_DIR=tmp_path / "config")

    here, gone = (user.run("sessions", "resume", each, "--json").json for each in (SESSION, FORK))

    assert (here["directory"], gone["directory"]) == (str(tmp_path), str(user.home))
    assert Path(here["path"]).is_relative_to(tmp_path / "config/projects")


def test_thinking_after_a_redaction_and_a_cut_off_line_are_dropped(user, hub, old):
    thinking = {"type": "thinking", "thinking": "hm", "signature": "c2ln"}
    before, after = turn("assistant", thinking), turn("assistant", thinking, text("ok"), uuid="u1")
    content = lines(before, turn("user", text(f"use {SECRET}")), after) + b'{"half'
    push(user, hub, write(old / f"projects/-code-shop/{SESSION}.jsonl", content))

    done = user.run("sessions", "resume", SESSION)

    [written] = files(user.home).values()
    assert [json.loads(line) for line in written.splitlines()] == [
        before,
        turn("user", text("use [REDACTED]")),
        turn("assistant", text("ok"), uuid="u1"),
    ]
    assert "in place of 1 secret: 1 github" in done.err
    assert "Dropped 1 thinking block " in done.err


def test_nothing_is_overwritten(user, hub, old):
    natives.claude(old, SESSION)
    subagent(old, "a1")
    push(user, hub, old)
    write(user.home / f".claude/projects/{folder_name(user.home)}/{SESSION}.jsonl", "my own work")
    before = files(user.home)

    done = user.run("sessions", "resume", SESSION)

    assert (done.status, done.out, files(user.home)) == (1, "", before)
    assert "nothing was written" in done.err


def test_a_codex_fork_brings_the_files_that_it_continues(user, hub, old):
    first = rollout(old, SESSION, 0, 0, [f"use {SECRET}", "reverted"])
    second = rollout(old, SESSION, 1, 2, ["again"], SEGMENT, history_base=base(SESSION, first, 2, 2))
    rollout(old, FORK, 2, 4, ["forked"], forked_from_id=SESSION, history_base=base(SEGMENT, second, 2, 4))
    push(user, hub, old)

    done = user.run("sessions", "resume", "codex", FORK)

    assert done.out == f"cd {user.home} && codex resume {FORK} --cd {user.home}\n"
    assert files(user.home).keys() == files(old).keys()
    first, second, fork = (user.home / name for name in sorted(files(old)))
    bases = [json.loads(p.read_bytes().splitlines()[0])["payload"]["history_base"] for p in (second, fork)]
    assert bases == [base(SESSION, first, 2, 2), base(SEGMENT, second, 2, 4)]
    assert SECRET not in first.read_text()


def test_a_codex_thread_resumes_in_its_newest_file_with_its_subagents_but_not_its_forks(user, hub, old):
    first = rollout(old, SESSION, 0, 0, ["start", "reverted"])
    second = rollout(old, SESSION, 1, 2, ["again"], SEGMENT, history_base=base(SESSION, first, 2, 2))
    child = rollout(
        old, uuid(4), 2, 0, ["help"], source={"subagent": {"thread_spawn": {"parent_thread_id": SESSION}}}
    )
    rollout(old, FORK, 3, 2, ["forked"], forked_from_id=SESSION, history_base=base(SESSION, first, 2, 2))
    write(old / ".codex/session_index.jsonl", lines({"id": SESSION, "thread_name": "A side file"}))
    push(user, hub, old / ".codex/sessions")

    resumed = user.run("sessions", "resume", SESSION, "--json").json

    assert [Path(each).name for each in resumed["written"]] == [first.name, child.name, second.name]


def test_a_codex_fork_builds_on_the_file_that_is_here(user, hub, old):
    first = rollout(old, SESSION, 0, 0, [f"use {SECRET}"])
    fork = rollout(
        old, FORK, 1, 2, ["forked"], forked_from_id=SESSION, history_base=base(SESSION, first, 2, 2)
    )
    push(user, hub, fork)
    assert f"continues the rollout {SESSION}" in user.run("sessions", "resume", FORK).err
    assert files(user.home) == {}
    push(user, hub, first)
    archived = write(user.home / ".codex/archived_sessions" / first.name, first.read_bytes())

    resumed = user.run("sessions", "resume", FORK, "--json").json

    assert resumed["kept"] == [str(archived)]
    assert sorted(files(user.home).values()) == sorted(files(old).values())


def test_a_codex_fork_that_came_under_its_parents_id_is_shown_and_resumed_as_itself(user, hub, old):
    parent = rollout(old, SESSION, 0, 0, ["start"]).read_bytes()
    fork = rollout(old, FORK, 1, 0, [], forked_from_id=SESSION).read_bytes() + parent
    wire.upload_batch(hub.admin, *(exported(SESSION, raw, "codex", CODEX.name) for raw in (parent, fork)))

    shown = user.run("sessions", "show", FORK, "--json").json
    resumed = user.run("sessions", "resume", FORK, "--json").json

    assert {each["session_id"] for each in (shown, *shown["versions"], resumed)} == {FORK}
    assert FORK in resumed["command"] and resumed["path"].endswith(f"{FORK}.jsonl")


def test_the_names_that_a_sender_gives_cannot_leave_the_harnesss_folder(user, hub, old):
    raw = natives.codex(old, SESSION).read_text()
    shutil.rmtree(old)
    envelope = {
        "scs_version": "1.0",
        "origin": {"host": "box", "environment": "ci"},
        "agent": "Codex",
        "source_format": "codex-rollout-jsonl",
        "started_at": "2026-03-02T10:00:00Z",
        "last_activity_at": "2026-03-02T10:05:00Z",
        "metadata": {"source_path": "../../.profile"},
        "raw": [json.loads(line) for line in raw.splitlines()],
    }
    envelopes = [envelope | {"session_id": each} for each in (SESSION, "../up")]
    hub.admin.post("/v1/sessions/batch", json={"envelopes": envelopes}).raise_for_status()

    assert "UUID" in user.run("sessions", "resume", "../up").err
    assert user.run("sessions", "resume", SESSION).status == 0
    assert [*files(user.home)] == [f".codex/sessions/2026/03/02/rollout-2026-03-02T10-00-00-{SESSION}.jsonl"]


def test_what_cannot_be_resumed_is_refused(user, hub, old):
    natives.gemini(old, FORK)
    subagent(old, "a1")
    push(user, hub, old)

    assert "only Claude Code and Codex" in user.run("sessions", "resume", FORK).err
    assert f"resume its session, {SESSION}" in user.run("sessions", "resume", "agent-a1").err
    assert files(user.home) == {}
