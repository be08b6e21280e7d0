import json

import msgspec
import pytest

from seshmagic.client.contents import pages
from seshmagic.harnesses.formats import FORMATS, UNKNOWN
from seshmagic.harnesses.transcript import read_transcript
from seshmagic.harnesses.views.paging import DEFAULT_CHARACTERS, PAGE_BYTES
from seshmagic.harnesses.views.replies import Cursor
from seshmagic.hub.derive.rows import RowRange
from seshmagic.pricing import estimate
from seshmagic.protocol.errors import Ambiguous, NotFound
from tests.harnesses.examples import EXAMPLES, claude, claude_call, claude_result
from tests.harnesses.transcripts import jsonl
from tests.support import wire
from tests.support.indexed import prompts, store
from tests.support.reading import ROWS, all_rows, connect, failure, own, spend


def texts(page):
    return [event.text for event in page.events]


@pytest.mark.parametrize("source_format", EXAMPLES)
def test_pages_of_any_size_add_up_to_the_whole_transcript(hub, client, source_format):
    raw, harness = EXAMPLES[source_format], FORMATS.get(source_format, UNKNOWN).harness
    session_id = read_transcript(source_format, raw).header.session_id or "s1"
    store(hub, session_id, raw, harness=harness, source_format=source_format)
    whole = read_transcript(source_format, raw, session_id)
    # Apart, since an event shares its request's usage, and only the request is priced.
    whole.requests[:] = read_transcript(source_format, raw, session_id).requests
    estimate(whole.requests, {})

    for limit in (1, 3, 1000):
        for part in ("events", "tools", "edits", "markers"):
            assert all_rows(client, part, session_id, limit=limit) == getattr(whole.rows, ROWS[part])
        requests = all_rows(client, "requests", session_id, limit=limit)
        assert [(r.id, r.request_key, r.usage) for r in requests] == [
            (number, r.request_key, r.usage) for number, r in enumerate(whole.requests, 1)
        ]
        errors = all_rows(client, "events", session_id, limit=limit, errors=True)
        assert errors == [event for event in whole.rows.events if event.is_error]


def test_rows_keep_file_order_when_times_tie_run_backwards_or_are_missing(hub, client):
    times = ["2026-06-02T12:00:05Z", "2026-06-02T12:00:01Z", None, "2026-06-02T12:00:01Z"]
    store(hub, "s1", own("s1", *(claude("user", str(n), timestamp=at) for n, at in enumerate(times))))

    found = list(pages(client.contents.events, "s1", limit=1))

    assert [texts(page) for page in found] == [["0"], ["1"], ["2"], ["3"]]
    assert [page.next_cursor and (page.next_cursor.ts_ms, page.next_cursor.id) for page in found] == [
        *((page.events[0].ts_ms, page.events[0].id) for page in found[:-1]),
        None,
    ]


@pytest.mark.parametrize("rewritten", [False, True])
def test_a_cursor_stays_with_its_version(hub, client, rewritten):
    raw = prompts("a", "b", "c")
    store(hub, "s1", raw)
    cursor = client.contents.events("s1", limit=1).next_cursor
    store(hub, "s1", prompts("x", "y") if rewritten else raw + prompts("d"), at=1)

    assert texts(client.contents.events("s1", after=cursor)) == ["b", "c"]
    assert texts(client.contents.events("s1", after=Cursor(id=1))) == (
        ["y"] if rewritten else ["b", "c", "d"]
    )


def test_a_page_that_was_just_served_is_gone_once_its_version_is_deleted(hub, client):
    kept = prompts("kept")
    store(hub, "s1", kept)
    body = store(hub, "s1", kept + prompts("doomed", "too"), at=1)
    cursor = client.contents.events("s1", limit=1).next_cursor
    assert texts(client.contents.events("s1", after=cursor)) == ["doomed", "too"]

    wire.delete(hub.admin, body).raise_for_status()

    with pytest.raises(NotFound):
        client.contents.events("s1", after=cursor)
    assert texts(client.contents.events("s1")) == ["kept"]


def test_a_page_that_was_just_served_loses_a_secret_once_that_is_scrubbed(hub, client):
    store(hub, "s1", prompts("the door code is quince-marmalade"))
    assert "quince" in texts(client.contents.events("s1"))[0]

    hub.admin.post("/v1/redaction/rules", json={"text": "quince-marmalade"}).raise_for_status()
    hub.finish_jobs()

    (text,) = texts(client.contents.events("s1"))
    assert text.startswith("the door code is") and "quince" not in text


def test_pages_are_bounded_in_bytes_and_lose_no_row(hub, client):
    store(hub, "s1", prompts(*(f"{n:03}" + "x" * 50_000 for n in range(60))))

    first = hub.admin.get("/v1/sessions/s1/events")

    assert PAGE_BYTES * 0.9 < len(first.content) < PAGE_BYTES * 1.01
    assert [event.text[:3] for event in all_rows(client, "events", "s1")] == [f"{n:03}" for n in range(60)]


def test_a_long_text_is_cut_says_so_and_can_be_had_whole(hub, client):
    long = "é" * 100_000
    call = claude_call("c", "Write", content=long, file_path="/a.txt")
    store(hub, "s1", own("s1", call, claude_result("c", long)))

    result = client.contents.events("s1").events[1]
    (call,), (edit,) = client.contents.tools("s1").tool_calls, client.contents.edits("s1").file_edits

    assert (result.text, result.clipped, result.payload_truncated) == (long[:DEFAULT_CHARACTERS], True, True)
    assert result.payload_bytes == 200_000
    assert call.clipped and call.args == {"content": long[:DEFAULT_CHARACTERS], "file_path": "/a.txt"}
    assert json.loads(call.args_json) == call.args
    assert edit.clipped and edit.lines_added == 1
    assert json.loads(edit.structured_patch_json) == msgspec.to_builtins(edit.structured_patch)
    whole = client.contents.events("s1", max_characters=100_000).events[1]
    assert (whole.text, whole.clipped, whole.payload_truncated) == (long, False, False)


def test_a_page_of_a_long_session_parses_no_more_than_one_of_a_short_session(hub, client, monkeypatch):
    turn = lambda n: (claude_call(f"c{n}", "Read", file_path="/a"), claude_result(f"c{n}", "x" * 2000))  # noqa: E731
    store(hub, "short", own("short", *(record for n in range(100) for record in turn(n))))
    store(hub, "long", own("long", *(record for n in range(2000) for record in turn(n))))
    hub.finish_jobs()
    rows, parsed = RowRange.rows, []
    monkeypatch.setattr(
        RowRange, "rows", lambda row_range: parsed.append(row_range.size_bytes) or rows(row_range)
    )
    for session_id, after in (("short", 50), ("long", 50), ("long", 1900)):
        assert len(client.contents.tools(session_id, limit=20, after=Cursor(id=after)).tool_calls) == 20

    # Of 5 MB: its own block, and the next if that has the result of its last call.
    assert len(parsed) == 3 and max(parsed) < 540_000


def test_errors_far_apart_are_paged_by_their_event_ids(hub, client):
    filler = [claude("user", "x" * 70_000)] * 3
    records = [
        record
        for n in range(5)
        for record in (*failure(f"a{n}", f"a{n}"), *failure(f"b{n}", f"b{n}"), *filler)
    ]
    store(hub, "s1", own("s1", *records))
    errors = [event for event in all_rows(client, "events", "s1") if event.is_error]

    assert len(errors) == 10
    for limit in (1, 3):
        assert all_rows(client, "events", "s1", errors=True, limit=limit) == errors
    for after in (errors[4].id - 1, errors[4].id, errors[5].id + 1, errors[-1].id, 10**15):
        page = client.contents.events("s1", errors=True, after=Cursor(id=after))
        assert (page.events, page.next_cursor) == ([e for e in errors if e.id > after], None)


def test_errors_go_on_after_one_that_fills_a_passage(hub, client):
    store(hub, "s1", own("s1", *failure("a", "x " * 4_500_000), *failure("b", "small")))

    errors = all_rows(client, "events", "s1", errors=True, limit=1)

    assert [(event.tool_use_id, event.clipped) for event in errors] == [("a", True), ("b", False)]


@pytest.mark.parametrize("part", ROWS)
def test_an_empty_session_and_a_cursor_past_the_end_give_an_empty_last_page(hub, client, part):
    store(hub, "empty", b"")
    store(hub, "s1", own("s1", spend("a", 1)))

    assert all_rows(client, part, "empty") == []
    assert all_rows(client, part, "s1", after=Cursor(id=2**63 - 1)) == []


@pytest.mark.parametrize(
    "query",
    [
        {"limit": 0},
        {"limit": 1001},
        {"max_characters": 1},
        {"after": "7"},
        {"after": '{"id":-1}'},
        {"after": '{"id":1,"content_hash":"x"}'},
        {"after": f'{{"id":1,"content_hash":"sha256:{"a" * 64}"}}', "content_hash": "sha256:" + "b" * 64},
    ],
)
def test_a_bad_query_is_refused(hub, query):
    store(hub, "s1", prompts("a"))

    assert hub.admin.get("/v1/sessions/s1/events", params=query).status_code == 400


def test_an_id_that_two_harnesses_share_must_be_narrowed(hub, client):
    store(hub, "s1", prompts("from claude"))
    cursor_raw = jsonl({"role": "user", "message": {"content": "from cursor"}})
    store(hub, "s1", cursor_raw, harness="cursor", source_format="cursor-agent-jsonl")

    with pytest.raises(Ambiguous):
        client.contents.events("s1")
    assert texts(client.contents.events("s1", harness="cursor")) == ["from cursor"]


def test_text_needs_read_and_every_read_of_it_is_logged(hub, client):
    store(hub, "s1", own("s1", claude("user", "private words"), spend("a", 1)))
    client.contents.events("s1")
    metadata, token = hub.client("metadata"), hub.token("read")

    for part in ("events", "tools", "edits", "markers"):
        assert metadata.get(f"/v1/sessions/s1/{part}").status_code == 401
    for part in ("requests", "usage", "relationships", "tree", "capabilities"):
        assert "private" not in metadata.get(f"/v1/sessions/s1/{part}").raise_for_status().text
    with connect(hub, token) as reader:
        reader.contents.events("s1")
        readers = {client.whoami().id, reader.whoami().id}
    logged = hub.sql(
        "SELECT actor FROM audit_entries WHERE tenant_id = :id AND action = 'text_read'", id=hub.id
    )
    assert {row.actor for row in logged} == readers
