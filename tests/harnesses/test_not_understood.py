"""A transcript that was misread must not pass as complete, and new bookkeeping must not raise an alarm."""

import json
import random
import re
from functools import cache
from typing import NamedTuple

import pytest

from seshmagic.harnesses.base import unread
from seshmagic.harnesses.base.content import meaning_of
from seshmagic.harnesses.capabilities import diagnose, format_capabilities
from seshmagic.harnesses.discovery import stores, walk
from seshmagic.harnesses.discovery.native import NotATranscript, read_native
from seshmagic.harnesses.formats import CLAUDE, FORMATS
from seshmagic.harnesses.reading import index_block, start
from seshmagic.harnesses.transcript import read_transcript
from seshmagic.protocol.errors import Problem
from tests.harnesses.examples import EXAMPLES, claude, claude_reply
from tests.harnesses.transcripts import CASES, jsonl, tokens

KNOWN_FORMATS = sorted({form.name for form in FORMATS.values()})
TYPE_FIELDS = ("type", "role", "kind", "sessionUpdate")
TEXT = {"type": "text", "text": "Done."}


@cache
def fixtures():
    """Each format's example, and every session that a push would find among the cases."""
    found = {name: [EXAMPLES[name]] for name in KNOWN_FORMATS}
    for place in walk.at_paths([CASES], pytest.fail):
        try:
            for session in stores.sessions_in(place) if place.kind == "store" else [place]:
                if native := read_native(session):
                    found[native.format.name].append(native.raw)
        except (NotATranscript, Problem):
            continue
    return found


def records_of(raw):
    try:
        return [json.loads(raw)]
    except ValueError:
        return [json.loads(line) for line in raw.splitlines() if line.endswith(b"}")]


def objects_in(value):
    if isinstance(value, dict):
        if "seshmagic_file" not in value:
            yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item)


class Result(NamedTuple):
    is_understood: bool
    words: set
    tokens: dict
    counts: tuple


def result(source_format, records):
    indexed = index_block(start(source_format, "session"), jsonl(*records))
    totals, spent = indexed.totals, tokens(indexed.summary.requests) or {}
    return Result(
        not totals.not_understood,
        set(re.findall(r"\w+", indexed.text.decode())),
        {name: count for name, count in spent.items() if count},
        (totals.prompts, totals.events, totals.tool_calls, totals.tool_errors, totals.file_edits),
    )


def names_in(records):
    """Each field as (its name, None), and each type as (its field, its name)."""
    objects = list(objects_in(records))
    types = {(key, each[key]) for each in objects for key in TYPE_FIELDS if isinstance(each.get(key), str)}
    return [*sorted({(key, None) for each in objects for key in each}), *sorted(types)]


def renamed(records, key, value, new_name):
    records = json.loads(json.dumps(records))
    for each in list(objects_in(records)):
        if value is None and key in each:
            members = {new_name if name == key else name: item for name, item in each.items()}
            each.clear()
            each.update(members)
        elif value is not None and each.get(key) == value:
            each[key] = new_name
    return records


@pytest.mark.parametrize("source_format", KNOWN_FORMATS)
def test_a_renamed_type_or_field_changes_nothing_or_is_not_understood(source_format):
    rng, unseen = random.Random(source_format), set()
    for records in map(records_of, fixtures()[source_format]):
        before = result(source_format, records)
        for key, value in names_in(records):
            for name in (f"{value or key}_v2", "".join(rng.choices("bcdfgqxz", k=6))):
                after = result(source_format, renamed(records, key, value, name))
                lost = before.words - after.words
                if not after.is_understood:
                    continue
                if value is None and not name.endswith("_v2"):
                    # Under a name that says nothing, an id, a flag or a few words may be a new setting.
                    is_content = meaning_of(key) != "label"
                    is_changed = is_content and (len(lost) > 3 or after.tokens != before.tokens)
                else:
                    is_changed = lost or (after.tokens, after.counts) != (before.tokens, before.counts)
                if is_changed:
                    unseen.add(value or key)
    assert unseen == set()


@pytest.mark.parametrize("source_format", KNOWN_FORMATS)
def test_new_bookkeeping_changes_nothing(source_format):
    settings = {"promptCacheRequested": "5m", "traceId": "a-1", "retries": 2, "flags": {"isNew": True}}
    for records in map(records_of, fixtures()[source_format]):
        grown = [
            each | settings if isinstance(each, dict) and "seshmagic_file" not in each else each
            for each in records
        ]
        assert result(source_format, grown) == result(source_format, records)


@pytest.mark.parametrize("source_format", KNOWN_FORMATS)
@pytest.mark.parametrize(
    "raw",
    [
        b'{"event":"said","by":"ann","words":"prune the old quince"}\n',
        b'{"version": 9, "turns": [{"who": "ann", "line": "prune the old quince"}]}',
        b'{\n "turns": [\n  "prune the old quince"\n ]\n}\n',
        b'[{"words": "prune the old quince"}]',
        b"ann: prune the old quince",
    ],
)
def test_a_file_in_an_unknown_shape_is_not_complete_and_can_be_searched(source_format, raw):
    indexed = index_block(start(source_format), raw)

    assert format_capabilities(source_format, indexed.totals).capability == "partial"
    assert "not-understood" in [note.code for note in diagnose(source_format, indexed.totals, [])]
    assert b"quince" in indexed.text


@pytest.mark.parametrize(
    ("record", "types"),
    [
        ({"type": "speech", "said": "修剪老榲桲树 quince"}, {"speech": 1}),
        ({"type": "meter", "outputTokens": 5}, {"meter": 1}),
        ({"type": "theme", "colour": "dark blue", "file": "/Users/Ann Lee/My own themes"}, {}),
        (claude_reply("m", {"type": "hologram", "text": "quince"}), {"hologram": 1}),
        (claude_reply("m", TEXT | {"aside": "prune the quince"}), {"text.aside": 1}),
        (claude_reply("m", {"type": "text", "zzz": "quince"}), {"text.zzz": 1}),
        (claude("assistant", [TEXT], message={"id": "m", "usage": {"audio": 9}}), {"usage.audio": 1}),
        (claude("assistant", [TEXT], message={"id": "m", "usage": {"audio": 0, "latency_ms": 9}}), {}),
    ],
)
def test_what_has_text_or_usage_is_counted_by_its_type(record, types):
    indexed = index_block(start(CLAUDE.name), raw := jsonl(record))

    assert indexed.totals.not_understood == types
    assert (b"quince" in indexed.text) == (b"quince" in raw)


def test_the_names_of_types_are_few_and_hold_no_text():
    said = ["my password is pear", "sk-4f9a1c77e2", "/home/ann/bank", "x" * 49, "ann@example.com", "梨"]
    odd = [{"type": name, "text": "a"} for name in said] + [
        claude("user", "a", **{name: "b c d"}) for name in said
    ]
    many = [{"type": f"kind{number}", "text": "a"} for number in range(99)]

    assert read_transcript(CLAUDE.name, jsonl(*odd)).counts.not_understood == {"other": 6, "user.other": 6}
    types = read_transcript(CLAUDE.name, jsonl(*many)).counts.not_understood
    assert (len(types), sum(types.values())) == (21, 99)


@pytest.mark.parametrize("source_format", KNOWN_FORMATS)
def test_results_do_not_depend_on_what_the_process_has_read_before(source_format, monkeypatch):
    rng, values = random.Random(1), [0, 7, 1.5, True, None, "", "word", "three more words", [], ["a b c"], {}]
    names = ["extra", "extraId", "extraText", "extraTokens", "input", "Type", "a b"]
    variants = []
    for _ in range(150):
        records = json.loads(json.dumps(records_of(rng.choice(fixtures()[source_format]))))
        value = rng.choice(values)
        rng.choice(list(objects_in(records))).setdefault(
            rng.choice(names), rng.choice([value, {rng.choice(names): value}])
        )
        variants.append(jsonl(*records))

    def read_all(bytes_between_builds):
        unread.checker.cache_clear()
        monkeypatch.setattr(unread, "_BYTES_BETWEEN_BUILDS", bytes_between_builds)
        return [read_transcript(source_format, raw) for raw in variants * 2]

    assert read_all(5000) == read_all(10**12)
    unread.checker.cache_clear()


@pytest.mark.parametrize(
    "record",
    [
        claude("user", [{"type": "tool_result", "tool_use_id": "t"}], toolUseResult=None),
        claude("assistant", [{"type": "tool_use", "id": "t", "input": None}]),
        claude("user", [None]),
    ],
)
def test_a_null_where_the_process_has_met_no_value_is_read_as_ever(record, monkeypatch):
    unread.checker.cache_clear()
    expected = read_transcript(CLAUDE.name, jsonl(record))
    unread.checker.cache_clear()
    monkeypatch.setattr(unread, "_BYTES_BETWEEN_BUILDS", 0)
    blocks = record["message"]["content"]
    known = [{name: value for name, value in each.items() if value} for each in filter(None, blocks)]
    read_transcript(CLAUDE.name, jsonl(claude("user", known)))

    assert read_transcript(CLAUDE.name, jsonl(record)) == expected
    unread.checker.cache_clear()
