"""What holds for every format: cuts, line endings and damage change nothing they should not."""

import json
import random

import msgspec
import pytest

from seshmagic.harnesses.formats import CLAUDE, CODEX, FORMATS
from seshmagic.harnesses.model import Rows
from seshmagic.harnesses.reading import describe, index_block, is_incremental, read_block, read_events, start
from seshmagic.harnesses.relations import settle
from seshmagic.harnesses.transcript import conversation, read_transcript
from seshmagic.harnesses.usage import merge_requests, roll_up
from tests.harnesses import examples
from tests.harnesses.examples import EXAMPLES
from tests.harnesses.transcripts import CASES, FORMAT_OF, SAMPLES, jsonl, tokens
from tests.support.fuzzing import EFFORT

LOGS = {name: (name, raw) for name, raw in EXAMPLES.items() if is_incremental(name)}
for path in [*CASES.rglob("*.jsonl"), *SAMPLES.glob("c*/**/*.jsonl")]:
    if path.stat().st_size < 300_000:
        harness = "codex" if "rollout" in path.name else "cursor" if "cursor" in path.name else "claude"
        LOGS[f"{path.parent.name}/{path.name}"] = FORMAT_OF[harness], path.read_bytes()

LOGS["late header"] = CODEX.name, jsonl({}, examples.codex("session_meta", id="own", forked_from_id="base"))

ODD_VALUES = [
    None,
    True,
    -1,
    2**70,
    1.5,
    2.0,
    1e300,
    "",
    "x\0y",
    "\ud800",
    "\\u0000",
    [],
    {},
    [[]],
    [None, 1],
    {"a": 1},
]


def read_in_blocks(source_format, blocks):
    """Index the blocks, then read each as a page would: with only the later ones that answer it."""
    state, offset, saved = start(source_format, "session", "envelope-parent"), 0, []
    for block in blocks:
        indexed = index_block(state, block)
        saved.append((state, range(offset, offset + len(block)), block, indexed))
        state, offset = indexed.state, offset + len(block)
    rows = Rows()
    for state, span, block, indexed in saved:
        later = [text for _, _, text, other in saved if any(at in span for at in other.summary.answers)]
        page = read_block(state, block, later)
        if page.events and is_incremental(source_format):
            pieces = [block[at : at + 999] for at in range(0, len(block), 999)]
            first, middle = page.events[0].id, page.events[len(page.events) // 2].id
            assert read_events(state, [block], range(middle, 10**6)) == page.events[middle - first :]
            assert read_events(state, pieces, range(first, middle + 1)) == page.events[: middle - first + 1]
        for kind in Rows.__struct_fields__:
            assert len(getattr(page, kind)) == getattr(indexed.summary.counts, kind)
            assert all(row.offset in span for row in getattr(page, kind))
            getattr(rows, kind).extend(getattr(page, kind))
        shown = [row.text or "" for row in (*page.events, *page.markers)]
        shown += [path or "" for edit in page.file_edits for path in (edit.file_path, edit.moved_to)]
        assert set(indexed.text.decode().split()) == set("\n".join(shown).split())
    summaries = [indexed.summary for *_, indexed in saved]
    return {
        "rows": rows,
        "requests": merge_requests(request for each in summaries for request in each.requests),
        "relationships": settle(link for each in summaries for link in each.relationships),
        "last_error": [each.last_error for each in summaries if each.last_error][-1:],
        "names": {
            name for each in summaries for name in (*each.tool_names, *each.edited_paths, *each.models)
        },
        "state": saved[-1][-1].state,
    }


def cut(raw, rng, chance):
    blocks = [b""]
    for line in raw.splitlines(keepends=True):
        blocks[-1] += line
        if rng.random() < chance:
            blocks.append(b"")
    return blocks


def without_positions(transcript):
    rows = msgspec.to_builtins(transcript.rows)
    positions = {"offset", "line", "event_uid", "marker_uid"}
    kept = [{name: row[name] for name in row.keys() - positions} for kind in rows.values() for row in kind]
    return kept, transcript.header, roll_up(transcript.requests), transcript.counts.broken_lines


def mangled(value, rng):
    if rng.random() < 0.04:
        return rng.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {key: mangled(item, rng) for key, item in value.items() if rng.random() > 0.02}
    return [mangled(item, rng) for item in value] if isinstance(value, list) else value


def test_every_format_has_an_example():
    assert {form.name for form in FORMATS.values()} <= EXAMPLES.keys()


@pytest.mark.parametrize("name", LOGS)
def test_results_do_not_depend_on_where_blocks_are_cut(name):
    source_format, raw = LOGS[name]
    whole = read_in_blocks(source_format, [raw])
    for chance in (1, 0.3, 0.05):
        assert read_in_blocks(source_format, cut(raw, random.Random(chance), chance)) == whole


@pytest.mark.parametrize("source_format", EXAMPLES)
def test_line_endings_a_byte_order_mark_and_blank_lines_change_nothing(source_format):
    raw = EXAMPLES[source_format]
    clean = without_positions(read_transcript(source_format, raw))
    for variant in (
        raw.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + raw,
        b"\xef\xbb\xbf\r\n" + raw.replace(b"\n", b"\n \n\n"),
        raw.rstrip(),
    ):
        assert without_positions(read_transcript(source_format, variant)) == clean
        assert describe(source_format, variant) == describe(source_format, raw)


@pytest.mark.parametrize("source_format", sorted(EXAMPLES.keys() & FORMATS.keys()))
def test_the_nul_bytes_that_a_crash_leaves_cost_no_record(source_format):
    raw, nuls = EXAMPLES[source_format], b"\0" * 99
    clean = read_transcript(source_format, raw)
    if not is_incremental(source_format):
        assert read_transcript(source_format, raw + nuls) == clean
        return
    damaged = read_transcript(source_format, raw.replace(b"\n", b"\n" + nuls).rstrip(b"\0\n") + nuls)

    assert [event.text for event in damaged.rows.events] == [event.text for event in clean.rows.events]


@pytest.mark.parametrize("source_format", EXAMPLES)
@pytest.mark.parametrize("raw", [b"", b"\n", b"\xef\xbb\xbf"])
def test_an_empty_file_is_an_empty_session(source_format, raw):
    transcript = read_transcript(source_format, raw)
    assert (transcript.rows, transcript.requests, transcript.counts.broken_lines) == (Rows(), [], 0)
    assert describe(source_format, raw).started_at is None


@pytest.mark.parametrize("harness", ["claude", "codex", "cursor", "gemini", "grok"])
@pytest.mark.parametrize(
    "junk",
    [b'{"type":"user","mess', b"\xff\xfe\0", b"[1]", b"null", b'{"a":' + b"[" * 50_000],
    ids=lambda junk: repr(junk[:9]),
)
def test_a_broken_line_is_counted_and_loses_nothing_else(harness, junk):
    source_format = FORMAT_OF[harness]
    first, rest = EXAMPLES[source_format].split(b"\n", 1)
    clean = read_transcript(source_format, EXAMPLES[source_format])
    damaged = read_transcript(source_format, b"\n".join([first, junk, rest + junk]))

    damaged.rows.markers, clean.rows.markers = [], []
    assert without_positions(damaged)[:3] == without_positions(clean)[:3]
    assert "unparseable" in damaged.counts.not_understood
    assert damaged.counts.broken_lines == 2
    assert "unparseable_line:2" in damaged.issues


@pytest.mark.parametrize("source_format", EXAMPLES)
def test_fields_of_any_type_and_value_never_break_a_record(source_format):
    rng = random.Random(source_format)
    sources = [EXAMPLES[source_format]]
    sources += [raw for form, raw in LOGS.values() if form == source_format and len(raw) < 8000]
    for _ in range(150 * EFFORT):
        lines = [line for line in rng.choice(sources).splitlines() if line.endswith(b"}")]
        records = [
            json.loads(line) if b"seshmagic_file" in line else mangled(json.loads(line), rng)
            for line in lines
        ]
        raw = jsonl(*(record for record in records if isinstance(record, dict)))
        whole = read_in_blocks(source_format, [raw])

        rows_lost = sum(marker.subkind == "unparseable" for marker in whole["rows"].markers)
        assert read_transcript(source_format, raw).counts.broken_lines == rows_lost
        shown = [whole | {"state": None}, describe(source_format, raw), conversation(source_format, raw)]
        assert b"\\u0000" not in msgspec.json.encode([*shown, roll_up(whole["requests"])]).replace(
            b"\\\\", b""
        )
        if is_incremental(source_format):
            assert read_in_blocks(source_format, cut(raw, rng, 0.4)) == whole


@pytest.mark.parametrize("source_format", EXAMPLES)
def test_damaged_bytes_never_stop_a_reader(source_format):
    rng = random.Random(source_format)
    for _ in range(100 * EFFORT):
        raw = bytearray(EXAMPLES[source_format])
        for _ in range(3):
            raw[rng.randrange(len(raw))] = rng.choice(b'\0\xff\xed"\\{[\n9-')
        whole = read_in_blocks(source_format, [bytes(raw)])
        assert msgspec.json.decode(msgspec.json.encode(whole["rows"]), type=Rows) == whole["rows"]


def test_odd_characters_stay_in_their_own_record():
    text = "a\u2028b \ud83d lone \U0001f680 pair \0 nul \\u0000 spelt"
    raw = jsonl(examples.claude("user", text)).replace(b"\\u2028", "\u2028".encode())

    (event,) = read_transcript(CLAUDE.name, raw).rows.events
    assert event.text == "a\u2028b \ufffd lone \U0001f680 pair   nul \\u0000 spelt"


def respelled(value, change):
    if isinstance(value, dict):
        return change({key: respelled(item, change) for key, item in value.items()})
    return [respelled(item, change) for item in value] if isinstance(value, list) else change(value)


@pytest.mark.parametrize(
    "change",
    [
        lambda value: float(value) if type(value) is int else value,
        lambda value: dict(reversed(value.items())) if isinstance(value, dict) else value,
    ],
    ids=["numbers with a point", "keys reversed"],
)
@pytest.mark.parametrize("source_format", [name for name in EXAMPLES if name in FORMATS])
def test_another_spelling_of_the_same_json_changes_no_count(source_format, change):
    raw = EXAMPLES[source_format]
    try:
        records = [json.loads(raw)]
    except ValueError:
        records = [json.loads(line) for line in raw.splitlines()]
    plain, other = (
        read_transcript(source_format, jsonl(*each)) for each in (records, respelled(records, change))
    )
    assert (other.counts, tokens(other.requests)) == (plain.counts, tokens(plain.requests))


def test_a_field_of_the_wrong_type_loses_only_itself():
    record = examples.claude("user", [7, {"type": "text", "text": "kept"}], cwd=["no"], timestamp={})

    (event,) = read_transcript(CLAUDE.name, jsonl(record)).rows.events
    assert (event.text, event.cwd, event.ts_ms) == ("kept", None, None)


def test_arguments_too_deep_to_serve_are_null_beside_their_text():
    deep = "[" * 400 + '"needle"' + "]" * 400
    raw = jsonl(examples.codex_item("function_call", name="f", call_id="c", arguments=deep))

    (call,) = read_transcript(CODEX.name, raw).rows.tool_calls
    assert (call.args, call.args_json) == (None, deep)
    assert index_block(start(CODEX.name), raw).text == b"needle"


@pytest.mark.parametrize("source_format", EXAMPLES)
def test_images_and_signatures_are_not_searchable(source_format):
    text = index_block(start(source_format), EXAMPLES[source_format]).text
    assert text
    assert b"PIXELS" not in text
    assert b"SIGNATURE" not in text


def test_the_state_does_not_grow_with_the_session():
    def state_after(calls):
        raw = jsonl(*(examples.claude_call(f"{number:05}", "Read") for number in range(calls)))
        return index_block(start(CLAUDE.name), raw).state

    assert len(state_after(5000)) < 1.1 * len(state_after(500))


def test_describe_skips_the_middle_of_a_log():
    middle = examples.codex("turn_context", at="2030-01-01T00:00:00Z", model="unseen")
    last = examples.codex("world_state", at="2026-06-02T13:00:00Z")
    header = describe(CODEX.name, jsonl(*examples.CODEX, middle, last) + b'{"timestamp":"20')

    assert (header.session_id, header.cwd, header.model) == ("thread", "/work", "gpt-5")
    assert (header.git_remote, header.git_branch) == ("git@x:y", "main")
    assert header.started_at.isoformat() == "2026-06-02T12:00:00+00:00"
    assert header.last_activity_at.isoformat() == "2026-06-02T13:00:00+00:00"
