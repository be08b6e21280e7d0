import json

import pytest
from markdown_it import MarkdownIt

from seshmagic.harnesses.formats import CLAUDE
from seshmagic.harnesses.transcript import read_transcript
from seshmagic.harnesses.views.markdown import render
from seshmagic.harnesses.views.paging import clip
from tests.harnesses.examples import EXAMPLES, claude, claude_call
from tests.harnesses.transcripts import jsonl


def markdown(source_format, raw, session_id="s1"):
    return "".join(render("claude", session_id, read_transcript(source_format, raw)))


@pytest.mark.parametrize("source_format", EXAMPLES)
def test_markdown_holds_everything_that_was_said(source_format):
    rows = read_transcript(source_format, EXAMPLES[source_format]).rows
    said = [event.text for event in rows.events if event.kind != "tool_use"] or [m.text for m in rows.markers]

    document = markdown(source_format, EXAMPLES[source_format])

    assert said and all(text.rstrip() in document for text in said)


@pytest.mark.parametrize(
    "hostile",
    [
        "```\n# Forged\n![](http://x.invalid/a)",
        "`````\n<script>x</script>",
        "` [a](b) `",
        "\r# Forged\x1b[2J",
    ],
)
def test_transcript_text_adds_no_markup(hostile):
    raw = jsonl(claude("user", hostile, cwd=hostile), claude_call("c", hostile, **{hostile: hostile}))

    document = markdown(CLAUDE.name, raw, hostile)

    tokens = MarkdownIt().parse(document)
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h1", "h2", "h2"]
    assert {child.type for token in tokens for child in token.children or ()} == {"text", "code_inline"}
    assert "html_block" not in {token.type for token in tokens} and "\x1b" not in document


def test_arguments_of_many_small_values_are_dropped_and_their_string_cut():
    (call,) = read_transcript(CLAUDE.name, jsonl(claude_call("c", "Sum", terms=[1] * 5000))).rows.tool_calls

    clipped = clip(call, 256)

    assert (clipped.args, clipped.args_json, clipped.clipped) == (None, call.args_json[:256], True)
    assert clip(call, 20_000) is call


def test_a_long_patch_keeps_its_first_lines_and_its_counts():
    raw = jsonl(claude_call("c", "Write", file_path="/a", content="line\n" * 5000))
    (edit,) = read_transcript(CLAUDE.name, raw).rows.file_edits

    clipped = clip(edit, 600)

    assert (clipped.lines_added, clipped.structured_patch[0].lines) == (5000, ["+line"] * 100)
    assert json.loads(clipped.structured_patch_json)[0]["lines"] == ["+line"] * 100
