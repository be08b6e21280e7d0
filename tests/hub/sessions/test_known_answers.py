"""Counts that were worked out apart from the readers, checked over HTTP."""

import json
from collections import Counter

import pytest

from seshmagic.harnesses.formats import CLAUDE, CODEX, CURSOR_STATE
from seshmagic.harnesses.reading import describe
from tests.harnesses.transcripts import CASES, FORMAT_OF
from tests.support import wire
from tests.support.indexed import store
from tests.support.make_corpus import generate
from tests.support.reading import all_rows, exported

COUNTERS = ("input", "output", "cache_read", "cache_write", "reasoning")


def tokens(usage, names=COUNTERS):
    return usage and {name: getattr(usage, f"{name}_tokens") for name in names}


def assert_served(client, session_id, expected):
    events, calls, edits = (
        all_rows(client, part, session_id, limit=50) for part in ("events", "tools", "edits")
    )
    evidence = client.contents.capabilities(session_id).evidence
    served = {
        "records": evidence.records,
        "unparseable_lines": evidence.broken_lines,
        "user_turns": sum(event.role == "user" and event.control_kind is None for event in events),
        "assistant_turns": evidence.assistant_turns,
        "requests": len(all_rows(client, "requests", session_id, limit=50)),
        "tool_calls": len(calls),
        "tool_errors": evidence.tool_errors,
        "edits": len({edit.tool_use_id or edit.id for edit in edits}),
        "edits_failed": sum(edit.is_error is True for edit in edits),
        "usage": tokens(client.contents.usage(session_id).usage),
    }
    shared = served.keys() & expected.keys()
    assert shared and {name: served[name] for name in shared} == {name: expected[name] for name in shared}


@pytest.mark.parametrize(
    "case",
    [
        *(
            "claude-streaming-usage",
            "claude-subagent-files",
            "codex-fork-replay",
            "codex-repeated-token-count",
        ),
        *("cursor-bubbles-zero-tokens", "nul-in-tool-output", "redaction-keeps-json"),
    ],
)
def test_reported_traps_are_served_right_as_the_stock_exporter_sends_them(hub, client, case):
    expected, ids = json.loads((CASES / case / "expected.json").read_text()), {}
    for path in [*(CASES / case).rglob("*.jsonl"), *(CASES / case).glob("raw.json")]:
        form = CURSOR_STATE if path.name == "raw.json" else CODEX if "rollout" in path.name else CLAUDE
        raw = path.read_bytes()
        session_id = describe(form.name, raw).session_id
        ids[session_id.removeprefix("agent-")] = session_id
        wire.upload_batch(hub.admin, exported(session_id, raw, form.harness, form.name))

    for name, counts in expected["sessions"].items():
        assert_served(client, ids[name], counts)
    root = ids[next(iter(expected["sessions"]))]
    if "relationships" in expected:
        assert [
            (node.parent_session_id, node.session_id) for node in client.contents.tree(root).nodes[1:]
        ] == [
            (ids[link["parent"]], ids.get(link["child"], link["child"])) for link in expected["relationships"]
        ]
    if "tree_output_total" in expected:
        assert client.contents.usage(root, tree=True).usage.output_tokens == expected["tree_output_total"]


def test_a_generated_corpus_gives_its_truth_however_often_it_is_sent(hub, client, tmp_path):
    truth = generate(tmp_path, 12, seed=11)
    for session in truth["sessions"]:
        session_id, harness, raw = (
            session["session_id"],
            session["source"],
            (tmp_path / session["path"]).read_bytes(),
        )
        store(
            hub,
            session_id,
            raw[: len(raw) // 2].rpartition(b"\n")[0],
            harness=harness,
            source_format=FORMAT_OF[harness],
        )
        store(hub, session_id, raw, at=1, harness=harness, source_format=FORMAT_OF[harness])
        wire.upload_batch(hub.admin, exported(session_id, raw, harness, FORMAT_OF[harness]))
    names, totals = COUNTERS[:4], truth["totals"]

    for session in truth["sessions"]:
        session_id = session["session_id"]
        spent, parents = client.contents.usage(session_id), client.contents.relationships(session_id).as_child
        assert {name: count or 0 for name, count in tokens(spent.usage, names).items()} == session["tokens"]
        assert spent.total_request_count == session["requests"]
        assert [link.parent_session_id for link in parents] == [*filter(None, [session["parent_id"]])]
        assert client.contents.tools(session_id, limit=1).total == session["tool_calls"]
        assert client.contents.edits(session_id, limit=1).total == session["file_edits"]
    for grouping in ("model", "source", "repo", "harness", "run", "day"):
        report, summed = client.usage.totals(grouping), Counter()
        for group in report.items:
            summed.update({name: count or 0 for name, count in tokens(group.usage, names).items()})
        assert summed == tokens(report.total.usage, names) == totals["tokens"]
        assert (report.total.request_count, report.total.session_count) == (
            totals["requests"],
            totals["transcripts"],
        )
    roots = [session["session_id"] for session in truth["sessions"] if not session["parent_id"]]
    trees = [client.contents.usage(root, tree=True).usage.output_tokens for root in roots]
    assert sum(trees) == totals["tokens"]["output"]


def test_a_line_of_17_megabytes_loses_no_row_and_fills_no_page(hub, client):
    case = CASES / "huge-line"
    expected, (path,) = json.loads((case / "expected.json").read_text()), case.glob("*.jsonl")
    words = (b"w" * 99 + b" ") * 170_000
    store(hub, path.stem, path.read_bytes().replace(b"@@FILL@@", words))

    page = hub.admin.get(f"/v1/sessions/{path.stem}/events")

    assert_served(client, path.stem, expected["sessions"][path.stem])
    assert len(page.content) < 100_000
    assert [event["payload_bytes"] > len(words) for event in page.json()["events"] if event["clipped"]] == [
        True
    ]
