import json

import pytest

from seshmagic.harnesses.formats import CLAUDE, CODEX, CURSOR_STATE
from seshmagic.harnesses.reading import describe, index_block, start
from seshmagic.harnesses.relations import settle
from seshmagic.harnesses.transcript import read_transcript
from tests.harnesses.transcripts import CASES, FORMAT_OF, SAMPLES, measured, raw_of, tokens
from tests.support.make_corpus import generate

SAMPLE_ANSWERS = json.loads((SAMPLES / "expected.json").read_text()) if SAMPLES.exists() else {}
NOT_COUNTS = {
    "bytes",
    "harness",
    "session_ids_in_file",
    "output_if_every_line_is_summed",
    "sidechain_records",
}


def assert_matches(transcript, expected):
    wanted = {
        name: sorted(value) if isinstance(value, list) else value
        for name, value in expected.items()
        if name not in NOT_COUNTS
    }
    found = measured(transcript)
    assert {name: found[name] for name in wanted} == wanted


@pytest.mark.parametrize("name", SAMPLE_ANSWERS)
def test_real_transcripts_give_their_known_counts(name):
    expected = SAMPLE_ANSWERS[name]
    source_format, raw = FORMAT_OF[expected["harness"]], raw_of(SAMPLES / name)
    transcript = read_transcript(source_format, raw)

    assert_matches(transcript, expected)
    described, header = describe(source_format, raw), transcript.header
    assert (described.session_id, described.cwd) == (header.session_id, header.cwd)


def case_files(case):
    for path in sorted(case.rglob("*.jsonl")):
        raw = path.read_bytes()
        if b"@@FILL@@" in raw:
            raw = raw.replace(b"@@FILL@@", b" ".join(b"w%d" % number for number in range(2_000_000)))
        yield (CODEX if path.name.startswith("rollout") else CLAUDE).name, raw
    for path in case.glob("raw.json"):
        yield CURSOR_STATE.name, path.read_bytes()


@pytest.mark.parametrize(
    "name", sorted(case.name for case in CASES.iterdir() if "truncated" not in case.name)
)
def test_reported_traps_give_their_known_counts(name):
    expected = json.loads((CASES / name / "expected.json").read_text())
    files = list(case_files(CASES / name))
    transcripts = [read_transcript(*file) for file in files]
    by_id = {each.header.session_id.removeprefix("agent-"): each for each in transcripts}

    assert by_id.keys() == expected["sessions"].keys()
    for session_id, counts in expected["sessions"].items():
        assert_matches(by_id[session_id], counts)
    links = settle(link for each in transcripts for link in each.relationships)
    assert {
        (link.parent_session_id.removeprefix("agent-"), link.child_session_id.removeprefix("agent-"))
        for link in links
        if (link.relationship, link.identity_status) == ("delegated", "observed")
    } == {(link["parent"], link["child"]) for link in expected.get("relationships", [])}
    text = b"".join(index_block(start(source_format), raw).text for source_format, raw in files)
    for word in expected.get("search_finds", []) + expected.get("search_finds_or_reports_partial_index", []):
        assert word.encode() in text
    assert b"\0" not in text
    rows = transcripts[0].rows
    if "tree_output_total" in expected:
        assert (
            tokens(r for each in transcripts for r in each.requests)["output"]
            == expected["tree_output_total"]
        )
    if "last_assistant_text" in expected:
        assert rows.events[-1].text == expected["last_assistant_text"]
    for edit, wanted in zip(rows.file_edits, expected.get("edits", []), strict="edits" in expected):
        assert {field: getattr(edit, field) for field in wanted} == wanted
    if wanted := expected.get("unparseable_args"):
        assert wanted in [{field: getattr(call, field) for field in wanted} for call in rows.tool_calls]


def test_a_half_written_record_counts_once_when_it_is_completed():
    case = CASES / "truncated-last-line"
    for step in json.loads((case / "expected.json").read_text())["steps"]:
        transcript = read_transcript(CLAUDE.name, (case / step.pop("input")).read_bytes())
        step.pop("search_finds", None)
        assert_matches(transcript, step)


def test_a_generated_corpus_gives_its_truth(tmp_path):
    truth = generate(tmp_path, 25, seed=7)
    texts = {}
    for session in truth["sessions"]:
        source_format, raw = FORMAT_OF[session["source"]], (tmp_path / session["path"]).read_bytes()
        indexed = index_block(start(source_format, session["session_id"]), raw)
        totals, spent = indexed.totals, tokens(indexed.summary.requests)
        texts[session["session_id"]] = indexed.text

        assert (
            session
            | {
                "session_id": describe(source_format, raw).session_id,
                "parent_id": indexed.header.parent_session_id,
                "records": totals.records,
                "prompts": totals.prompts + totals.task_prompts,
                "requests": len(indexed.summary.requests),
                "tool_calls": totals.tool_calls,
                "tool_errors": totals.tool_errors,
                "file_edits": totals.file_edits,
                "tokens": {name: spent[name] or 0 for name in session["tokens"]},
            }
            == session
        )
    for term, planted in truth["planted"].items():
        assert {name for name, text in texts.items() if term.encode() in text} == set(planted["sessions"])
