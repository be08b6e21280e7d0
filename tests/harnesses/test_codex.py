import json

import pytest

from seshmagic.harnesses.formats import CODEX
from seshmagic.harnesses.reading import describe
from seshmagic.harnesses.transcript import read_transcript
from seshmagic.harnesses.usage import roll_up
from tests.harnesses import examples
from tests.harnesses.examples import (
    NOON,
    NOON_MS,
    PATCH,
    codex,
    codex_event,
    codex_item,
    codex_message,
    codex_tokens,
)
from tests.harnesses.transcripts import CASES, jsonl


def read(*records):
    return read_transcript(CODEX.name, jsonl(*records))


def outputs(transcript):
    return [request.usage.output_tokens for request in transcript.requests]


def uuid7(ts_ms):
    return f"{ts_ms >> 16:08x}-{ts_ms & 0xFFFF:04x}-7000-8000-000000000000"


def test_a_patch_is_one_edit_per_file():
    added, moved, deleted = read(*examples.CODEX).rows.file_edits

    assert (added.file_path, added.lines_added, added.lines_removed) == ("new.txt", 2, 0)
    assert (moved.moved_to, moved.structured_patch[0].old_start, moved.lines_removed) == (
        "src/moved.py",
        7,
        1,
    )
    assert (deleted.file_path, deleted.lines_removed, deleted.is_error) == ("junk.txt", None, False)


@pytest.mark.parametrize(
    ("command", "edits"),
    [(["apply_patch", PATCH], 3), (["bash", "-lc", f"apply_patch <<'E'\n{PATCH}E"], 3), (["echo", PATCH], 0)],
)
def test_a_patch_inside_a_shell_call_is_an_edit(command, edits):
    call = codex_item("function_call", name="shell", call_id="c", arguments=json.dumps({"command": command}))
    assert read(call).counts.file_edits == edits


def test_a_patch_that_no_call_holds_is_still_an_edit():
    item = {"type": "FileChange", "id": "x", "changes": {"/a": {"type": "add", "content": "1\n"}}}
    (edit,) = read(codex_event("item_completed", item=item)).rows.file_edits
    assert (edit.file_path, edit.lines_added, edit.is_error) == ("/a", 1, False)


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("Wall time: 1 seconds\nProcess exited with code 1\nOutput:\n", "errored"),
        ("Exit code: 0\nOutput:\nProcess exited with code 1", "completed"),
        ('{"output":"no","metadata":{"exit_code":127}}', "errored"),
        ("apply_patch verification failed: no such line", "errored"),
        ("Process running with session ID 1\nOutput:\n", "running"),
        ([{"type": "input_text", "text": "Exit code: 3"}, {"image_url": "data:image/png"}], "errored"),
    ],
)
def test_a_failure_is_read_from_the_output_header(output, status):
    call = codex_item("function_call", name="shell", call_id="c", arguments="{}")
    transcript = read(call, codex_item("function_call_output", call_id="c", output=output))

    assert transcript.rows.events[-1].result_status == status
    assert transcript.counts.tool_errors == (status == "errored")


def test_a_command_that_fails_after_its_output_is_a_failed_call():
    transcript = read(*examples.CODEX)

    assert [call.is_error for call in transcript.rows.tool_calls] == [False, True, False]
    assert transcript.last_error.text == "Quota exceeded"
    assert [(link.child_session_id, link.child_agent_type) for link in transcript.relationships] == [
        ("child", "worker")
    ]


def test_prompts_come_from_items_only_where_there_are_no_events():
    turn = [
        codex_message("developer", "rules"),
        codex_message("user", "Hi"),
        codex_message("assistant", "Yes"),
    ]
    bare = [{"id": "old", "timestamp": NOON}, {"record_type": "state"}, *(line["payload"] for line in turn)]

    assert [event.text for event in read(*turn, *turn).rows.events] == ["Hi", "Yes"] * 2
    assert [event.text for event in read(*bare).rows.events] == ["Hi", "Yes"]
    assert read(*bare).header.session_id == "old"
    assert read(*examples.CODEX).counts.prompts == 1


def test_a_turn_is_read_once_whichever_of_its_copies_were_written():
    prompt = [codex_message("user", "Hi"), codex_event("user_message", message="Hi")]
    reply = [codex_message("assistant", "Yes"), codex_event("agent_message", message="Yes")]

    for copies in (slice(1), slice(1, 2), slice(2), slice(None, None, -1)):
        turn = [*prompt[slice(2) if copies.step else copies], *reply[copies], *reply[copies]]
        assert [event.text for event in read(*turn, *turn).rows.events] == ["Hi", "Yes", "Yes"] * 2
    assert read(prompt[0]).counts.prompts == 1


def test_an_inherited_or_reset_total_costs_only_its_last_request():
    counts = [
        codex_tokens(900, 5),
        codex_tokens(900, 5),
        codex_tokens(907, 1),
        codex_tokens(3),
        codex_tokens(900, 2),
    ]
    assert outputs(read(*counts)) == [5, 7, 3, 897]


def test_a_request_reported_twice_counts_once_in_either_order():
    def record(response_id, output):
        usage = codex_tokens(output)["payload"]["info"]["last_token_usage"]
        return codex("token_usage_record", response_id=response_id, usage=usage)

    compaction = record("compaction", 50)
    assert outputs(read(record("a", 4), codex_tokens(4), compaction, record("b", 4), codex_tokens(8))) == [
        4,
        50,
        4,
    ]
    assert outputs(read(codex_tokens(4), record("a", 4), codex_tokens(8), record("b", 4))) == [4, 4]


@pytest.mark.parametrize("boundary", ["ordinal", "started_at", "turn_id", "pause"])
def test_a_fork_does_not_count_the_parent_that_it_replays(boundary):
    def turn(ts_ms, total):
        evidence = {"started_at": {"started_at": ts_ms // 1000}, "turn_id": {"turn_id": uuid7(ts_ms)}}
        started = codex_event("task_started", **evidence.get(boundary, {}))
        return [started, codex_event("user_message", message="Go"), codex_tokens(total)]

    meta = codex("session_meta", id=uuid7(NOON_MS), timestamp=NOON, forked_from_id="parent")
    own = turn(NOON_MS + 5, 110)
    lines = [meta, codex("session_meta", id="parent"), *turn(NOON_MS - 9000, 100), *own]
    if boundary == "ordinal":
        meta["payload"]["subagent_history_start_ordinal"] = 5
        lines = [line | {"ordinal": ordinal} for ordinal, line in enumerate(lines)]
    for line in own if boundary == "pause" else ():
        line["timestamp"] = "2026-06-02T12:00:09Z"
    transcript = read(*lines)

    assert (outputs(transcript), transcript.counts.prompts, transcript.counts.inherited_records) == (
        [10],
        1,
        4,
    )
    assert [(link.relationship, link.parent_session_id) for link in transcript.relationships] == [
        ("fork", "parent")
    ]


def test_a_fork_that_replays_nothing_counts_from_zero():
    meta = codex("session_meta", id="child", forked_from_id="parent")
    assert outputs(read(meta, codex_event("user_message", message="Go"), codex_tokens(6))) == [6]


def test_a_fork_sent_under_its_parents_id_keeps_its_own():
    parent, child = (path.read_bytes() for path in sorted((CASES / "codex-fork-replay").glob("*.jsonl")))
    parent_id, child_id = (describe(CODEX.name, raw).session_id for raw in (parent, child))
    transcript = read_transcript(CODEX.name, child, session_id=parent_id)

    assert child_id.endswith("5")
    assert {event.session_id for event in transcript.rows.events} == {child_id}
    assert [link.child_agent_name for link in transcript.relationships] == ["Wren"]


def test_versions_of_one_rollout_share_their_request_keys():
    short, long = read(*examples.CODEX[:11]), read(*examples.CODEX)
    total = roll_up(short.requests + long.requests)
    assert (total.request_count, total.usage.output_tokens, total.usage.input_tokens) == (2, 25, 225)


@pytest.mark.parametrize(
    ("notice", "status", "child"),
    [
        ({"agent_id": "t2", "status": {"errored": "status 503"}}, "errored", "t2"),
        ({"agent_path": "t2", "status": {"completed": None}}, "completed", "t2"),
        ({"agent_path": "/root/research", "status": "shutdown"}, "cancelled", None),
        ("something new", "unknown", None),
    ],
)
def test_a_notification_says_how_a_subagent_ended(notice, status, child):
    text = f"<subagent_notification>\n{json.dumps(notice)}\n</subagent_notification>"
    transcript = read(codex_message("user", text))

    (event,) = transcript.rows.events
    assert (event.text, event.result_status, event.subagent_session_id) == (text, status, child)
    assert event.is_error == (status == "errored") == bool(transcript.counts.error_events)
    assert transcript.counts.prompts == 0
