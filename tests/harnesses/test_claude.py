from datetime import UTC, datetime, timedelta

import pytest

from seshmagic.harnesses.formats import CLAUDE
from seshmagic.harnesses.model import Hunk
from seshmagic.harnesses.reading import index_block, read_block, start
from seshmagic.harnesses.transcript import conversation, read_transcript
from seshmagic.harnesses.usage import NON_INTEGER, roll_up
from tests.harnesses import examples
from tests.harnesses.examples import ROOT, claude, claude_call, claude_reply
from tests.harnesses.transcripts import jsonl

RESUMED = "22222222-2222-4222-8222-222222222222"
TEXT = {"type": "text", "text": "Done."}


def read(*records, session_id=None, parent=None):
    return read_transcript(CLAUDE.name, jsonl(*records), session_id, parent)


def test_an_edit_takes_its_patch_from_its_result_and_a_failed_one_changes_nothing():
    done, failed = read(*examples.CLAUDE).rows.file_edits

    assert done.structured_patch == [Hunk(4, 2, 4, 3, [" a", "-b", "+c", "+d"])]
    assert (done.lines_added, done.lines_removed, done.user_modified, done.is_error) == (2, 1, True, False)
    assert (failed.lines_added, failed.structured_patch, failed.is_error) == (0, None, True)


def test_an_edit_without_a_recorded_patch_is_drawn_from_its_arguments():
    edits = [{"old_string": "a\nb", "new_string": "a\nc\nd"}, {"old_string": "z", "new_string": ""}]
    multi, new = read(
        claude_call("m", "MultiEdit", file_path="f", edits=edits),
        claude_call("w", "Write", file_path="g", content="1\n2\n"),
        examples.claude_result("w", "Created", {"type": "create", "structuredPatch": []}),
    ).rows.file_edits

    assert [hunk.lines for hunk in multi.structured_patch] == [[" a", "-b", "+c", "+d"], ["-z"]]
    assert (multi.is_error, new.lines_added, new.lines_removed) == (None, 2, 0)


def test_a_child_is_observed_only_when_a_result_names_it():
    transcript = read(*examples.CLAUDE)
    named, lost = transcript.relationships

    assert (named.child_session_id, named.identity_status) == ("agent-a1", "observed")
    assert (named.evidence_ref, named.call_line, named.line, named.child_agent_type) == (
        "task",
        6,
        10,
        "Explore",
    )
    assert (lost.child_session_id, lost.identity_status) == (None, "unlinked")
    assert named.spawn_depth == 1
    assert transcript.issues == ["unresolved_spawn:lost"]


def test_an_unknown_record_is_kept_as_an_abridged_marker():
    markers = read(*examples.CLAUDE).rows.markers

    kinds = ["summary", "prompt_context", "unsupported_block", "compaction_boundary", "unknown"]
    assert [marker.kind for marker in markers] == kinds
    assert markers[-1].payload == {
        "type": "invented-next-month",
        "words": "w" * 128,
        "items": list(range(32)),
    }


@pytest.mark.parametrize(
    ("record", "control_kind"),
    [
        (claude("user", "<ide_selection>x</ide_selection> Why?"), None),
        (claude("user", "<system-reminder>x</system-reminder>\n"), "meta"),
        (claude("user", "<command-name>/init</command-name>"), "slash_command_invocation"),
        (claude("user", "<local-command-caveat>x", isMeta=True), "slash_command_caveat"),
        (claude("user", "[Request interrupted by user]"), "interruption"),
        (claude("user", "So far", isCompactSummary=True), "compact_summary"),
        (claude("user", "Explore", isSidechain=True), "task"),
    ],
)
def test_only_what_a_person_typed_is_a_prompt(record, control_kind):
    transcript = read(record)
    assert transcript.rows.events[0].control_kind == control_kind
    assert transcript.counts.prompts == (control_kind is None)


def test_a_prompt_typed_mid_turn_counts_once_whichever_traces_it_left():
    queued = {
        "type": "attachment",
        "attachment": {"type": "queued_command", "commandMode": "prompt", "prompt": "Stop"},
    }
    removed = {"type": "queue-operation", "reason": "absorbed_mid_turn", "content": "Stop"}

    for traces in ([queued], [removed], [queued, removed], [removed, queued]):
        assert [event.text for event in read(*traces).rows.events] == ["Stop"]
    assert read(queued, queued).counts.prompts == 2


def test_a_resumed_copy_names_its_ancestor_and_its_requests_count_once():
    first = claude_reply("msg_1", TEXT, output=7)
    original = read(first, session_id=ROOT)
    resumed = read(first, claude_reply("msg_2", TEXT, sessionId=RESUMED), session_id=RESUMED, parent=ROOT)

    (link,) = resumed.relationships
    assert (link.relationship, link.parent_session_id, link.child_session_id) == ("resume", ROOT, RESUMED)
    assert roll_up(original.requests + resumed.requests).usage.output_tokens == 12


def test_history_written_into_the_same_file_again_is_not_counted_again():
    history = [record for record in examples.CLAUDE if "uuid" in record]
    new = claude("user", "Carry on")
    once, twice = read(*history, new), read(*history, *history, new)

    assert [event.text for event in twice.rows.events] == [event.text for event in once.rows.events]
    assert (twice.counts.tool_calls, twice.counts.inherited_records) == (4, len(history))


@pytest.mark.parametrize(
    ("turns", "repeated"),
    [(3, slice(2, None)), (3, slice(1, 3)), (3, slice(5, 6)), (200, slice(0, None)), (200, slice(200, None))],
)
def test_history_written_again_from_any_point_is_listed_once_and_nothing_new_is_lost(turns, repeated):
    history = [
        record
        for turn in range(turns)
        for record in (claude("user", f"Step {turn}"), claude_reply(f"msg_{turn}", TEXT))
    ]
    earlier = {"timestamp": "2020-01-01T00:00:00Z"}
    new = [claude("user", "Step 0"), claude("user", "The clock was set back", **earlier)]
    once, twice = read(*history, *new), read(*history, *history[repeated], *new)

    assert [event.text for event in twice.rows.events] == [event.text for event in once.rows.events]
    assert (len(once.rows.events), twice.counts.inherited_records) == (2 * turns + 2, len(history[repeated]))


def test_a_new_prompt_ends_a_repeat_though_the_clock_was_set_back():
    history = [claude("user", f"Step {turn}") for turn in range(100)]
    earlier = {"timestamp": "2020-01-01T00:00:00Z"}
    new = [claude("user", "New", **earlier), claude("user", "Newer", **earlier)]

    events = read(*history, *history[:3], *new).rows.events

    assert [event.text for event in events[99:]] == ["Step 99", "New", "Newer"]


def long_history(turns):
    def at(turn):
        return (datetime(2026, 5, 2, tzinfo=UTC) + timedelta(minutes=turn)).isoformat()

    return [
        record | {"timestamp": at(turn)}
        for turn in range(turns)
        for record in (claude("user", f"Step {turn}"), claude_reply(f"msg_{turn}", TEXT))
    ]


@pytest.mark.parametrize("set_back_to", ["2020-01-01T00:00:00Z", "2026-05-02T03:00:30Z"])
@pytest.mark.parametrize("repeated", [slice(0, None), slice(0, 6), slice(20, None), slice(600, 900)])
def test_a_long_session_reads_alike_with_any_of_its_history_written_again(repeated, set_back_to):
    history = long_history(1500)
    new = [claude("user", f"New {turn}", timestamp=set_back_to) for turn in range(50)]

    once, twice = read(*history, *new), read(*history, *history[repeated], *new)

    assert (len(twice.rows.events), twice.counts.inherited_records) == (3050, len(history[repeated]))
    assert [event.text for event in twice.rows.events] == [event.text for event in once.rows.events]


def test_a_reply_that_follows_a_repeat_is_listed_though_the_clock_was_set_back():
    history = long_history(100)
    reply = claude_reply("new", {"type": "text", "text": "New"}, timestamp=history[40]["timestamp"])

    assert read(*history, *history[:3], reply).rows.events[-1].text == "New"


def test_a_very_long_session_has_a_small_state_hides_nothing_new_and_counts_what_it_may_list_twice():
    history = long_history(3048)
    indexed = index_block(start(CLAUDE.name), jsonl(*history))
    new = [claude("user", f"New {turn}", timestamp=history[6]["timestamp"]) for turn in range(3)]

    for repeated in (history[:6], history[4000:4006]):
        rows = read_block(indexed.state, jsonl(*repeated, *new))
        assert [event.text for event in rows.events[-3:]] == ["New 0", "New 1", "New 2"]

    again = index_block(indexed.state, jsonl(*history))
    assert (indexed.totals.not_understood, again.totals.not_understood) == ({}, {"possible_repeat": 1000})
    assert again.totals.inherited_records == 2 * 2048
    assert len(again.state) < 16 * 1024


def test_a_provider_error_is_the_last_error_and_no_request():
    notice = claude("assistant", "API Error: 529", message={"model": "<synthetic>"}, isApiErrorMessage=True)
    transcript = read(notice)

    assert (transcript.last_error.text, transcript.requests) == ("API Error: 529", [])
    assert transcript.rows.events[0].is_error


@pytest.mark.parametrize("count", [-1, 1.5, "9", True, 2**64])
def test_an_impossible_counter_is_reported_and_not_clamped(count):
    (request,) = requests = read(claude_reply("m", TEXT, output=count)).requests

    assert (request.usage, request.usage_error) == (None, NON_INTEGER)
    assert roll_up(requests).diagnostics == ["unnormalizable-usage"]


def test_a_whole_number_written_with_a_point_is_a_count():
    assert repr(read(claude_reply("m", TEXT, output=5.0)).requests[0].usage.output_tokens) == "5"


def test_the_conversation_is_visible_text_only_and_bounded():
    inline_subagent = claude_reply("m", TEXT, isSidechain=True)
    said = conversation(CLAUDE.name, jsonl(*examples.CLAUDE, inline_subagent))
    long = conversation(CLAUDE.name, jsonl(*(claude("user", "x" * 20_000) for _ in range(3))))

    assert [(message.role, message.text, message.line) for message in said.messages] == [
        ("user", "Prune the trees", 2),
        ("assistant", "Apples first.", 4),
        ("user", "And this?", 12),
    ]
    assert not said.truncated
    assert ([len(message.text) for message in long.messages], long.truncated) == ([20_000, 12_768], True)


def notification(status, summary):
    return (
        "<task-notification>\n<task-id>a7</task-id>\n<tool-use-id>c1</tool-use-id>\n"
        f"<status>{status}</status>\n<summary>{summary}</summary>\n"
        "<result><status>completed</status></result>\n</task-notification>"
    )


@pytest.mark.parametrize("mid_turn", [False, True])
def test_a_background_agent_that_fails_is_an_error_that_names_it(mid_turn):
    text = notification("failed", 'Agent "prune" failed')
    attachment = {"type": "queued_command", "commandMode": "task-notification", "prompt": text}
    queued = [
        {"type": "attachment", "attachment": attachment},
        {"type": "queue-operation", "reason": "absorbed_mid_turn", "content": text},
    ]
    transcript = read(*queued if mid_turn else [claude("user", text)])

    (event,) = transcript.rows.events
    assert (event.is_error, event.error_signal, event.tool_use_id) == (True, "subagent_status", "c1")
    assert (event.subagent_session_id, event.event_source) == ("agent-a7", "subagent_notification")
    assert (transcript.last_error.text, transcript.counts.prompts) == (text, 0)


def test_a_background_command_that_ends_is_no_error_and_no_agent():
    (event,) = read(claude("user", notification("completed", "Background command ended"))).rows.events

    assert (event.is_error, event.result_status, event.subagent_session_id) == (False, "completed", None)
