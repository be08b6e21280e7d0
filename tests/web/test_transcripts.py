"""A transcript's page, and scrolling through it."""

import html
import re
from random import Random

import pytest

from seshmagic.harnesses import formats
from seshmagic.harnesses.transcript import read_transcript
from seshmagic.web.prose import prose
from tests.harnesses import examples
from tests.harnesses.examples import claude, claude_call, claude_reply, claude_result
from tests.harnesses.transcripts import jsonl
from tests.support.indexed import prompts, store
from tests.web.visiting import links, signed_in, words


def show(hub, records, source_format=formats.CLAUDE.name, **query):
    store(hub, "s1", jsonl(*records), source_format=source_format)
    return signed_in(hub).get("/session", params={"id": "s1", **query})


def scrolled(http, reply, direction):
    texts = [reply.text]
    while more := re.search(rf'href="([^"]+)" data-more="{direction}"', texts[-1]):
        texts.append(http.get(html.unescape(more[1]) + "&part=turns").text)
    return texts


def test_calls_fold_to_a_line_with_their_patch_result_and_subagent(hub):
    reply = show(hub, [*examples.CLAUDE, claude_call("ls", "Bash", command="ls -l\n  src")])
    seen = words(reply)

    assert "Edit plan.md ( +2 -1 )" in seen and "@@ line 4 a -b +c +d Updated" in seen
    assert "Write /etc/locked failed" in seen and "Bash $ ls -l src" in seen
    assert "Context compacted" in seen and "invented-next-month" in seen
    assert any(link.startswith("/session?id=agent-a1&") for link in links(reply))


def test_a_streamed_reply_shows_its_final_tokens_once(hub):
    assert re.findall(r"\w+ in · \w+ out", words(show(hub, examples.CLAUDE[:4]))) == ["3 in · 9 out"]


def test_input_that_was_not_recorded_is_not_shown_as_zero(hub):
    reply = claude(
        "assistant", [{"type": "text", "text": "Hi"}], message={"id": "m", "usage": {"output_tokens": 7}}
    )

    assert "– in · 7 out" in words(show(hub, [reply]))


def test_codex_tokens_are_shown_on_the_turn_that_spent_them(hub):
    seen = words(show(hub, examples.CODEX, formats.CODEX.name))

    assert re.search(r"spawn_agent .{0,40} 100 in · 10 out .* Assistant 150 in · 15 out \S+ Tidied", seen)


@pytest.mark.parametrize("example", [name for name in examples.EXAMPLES if name in formats.FORMATS])
def test_every_format_shows_all_that_was_said(hub, example):
    raw = examples.EXAMPLES[example]
    store(hub, "s1", raw, source_format=example)

    seen = words(signed_in(hub).get("/session?id=s1"))

    said = [event.text for event in read_transcript(example, raw).rows.events if event.kind != "tool_use"]
    assert said and [text for text in said if " ".join(text.split()) not in seen] == []


def test_a_format_that_no_reader_knows_says_so_and_can_be_downloaded(hub):
    reply = show(hub, [{"some": "thing"}], "never-heard-of-it")

    assert "No conversation could be read" in words(reply)
    assert any(link.startswith("/session/raw") for link in links(reply))


def test_scrolling_either_way_shows_each_event_and_marker_once(hub):
    random, records = Random(3), []
    for number in range(400):
        padding = "." * random.choice((10, 10, 9000))
        records += random.choice(
            [
                [claude("user", f"item{number}x {padding}")],
                [{"type": "system", "subtype": "note", "content": f"item{number}x", "padding": padding * 4}],
                [
                    claude_call(f"c{number}", "Bash", command="ls"),
                    claude_result(f"c{number}", f"item{number}x"),
                ],
            ]
        )
    first = show(hub, [claude("user", "Start"), *records])
    http = signed_in(hub)
    last = http.get(next(link for link in links(first) if "at=" in link))
    forwards, backwards = scrolled(http, first, "later"), scrolled(http, last, "earlier")[::-1]

    for texts in (forwards, backwards):
        shown = re.findall(r"(?:<p>|<pre class=\"result\">|</b>\n)item(\d+)x", "".join(texts))
        assert len(texts) > 4 and list(map(int, shown)) == list(range(400))
    assert "Bash result" not in "".join(forwards)


def test_a_long_event_is_shortened_and_leads_to_its_whole_text(hub):
    text = "<b>long</b> " * 50_000
    reply = show(hub, [claude_reply("m", {"type": "text", "text": text})])

    whole = signed_in(hub).get(next(link for link in links(reply) if link.startswith("/session/event")))

    assert len(reply.text) < 60_000
    assert (whole.text, whole.headers["content-type"]) == (text, "text/plain; charset=utf-8")


def test_a_hit_in_a_marker_opens_the_transcript_there(hub):
    records = [claude("user", f"prompt {number}") for number in range(300)]
    records.insert(200, {"type": "summary", "summary": "zanzibar"})
    show(hub, records)
    hub.finish_jobs()
    http = signed_in(hub)

    found = http.get(next(link for link in links(http.get("/sessions?q=zanzibar")) if "line=" in link))

    assert re.search(r'target" id="e200"', found.text) and "zanzibar</pre>" in found.text


def test_an_older_version_says_so_and_can_be_read(hub):
    store(hub, "s1", prompts("one"))
    store(hub, "s1", prompts("other"), at=1)
    http = signed_in(hub)
    versions = [
        link
        for link in links(http.get("/session?id=s1"))
        if re.fullmatch(r"/session\?id=.*version=[\w:]+", link)
    ]

    newer, older = (words(http.get(link)) for link in versions)

    assert "not the latest" in older and "other" not in older
    assert "not the latest" not in newer and "other" in newer


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ("<img src=x onerror=alert(1)>", "<p>&lt;img src=x onerror=alert(1)&gt;</p>"),
        ("![a<b](https://example.com/p.png)", "image not loaded: a&lt;b https://example.com/p.png</span>"),
        ("[x](javascript:alert(1))", "<p>[x](javascript:alert(1))</p>"),
        ("[x](/session/erase?id=1)", '<a title="/session/erase?id=1">x</a>'),
        ("[x](//example.com)", '<a title="//example.com">x</a>'),
        ("[x](https://example.com)", 'rel="noreferrer nofollow" target="_blank">x</a>'),
        ("| a |\n|:-:|\n| 1 |", "<td>1</td>"),
        ("```python\nif '<':\n```", '<span class="h-k">if</span> <span class="h-s1">&#39;&lt;&#39;</span>'),
        ('```"><i>\n<\n```', '<code class="language-&quot;&gt;&lt;i&gt;">&lt;'),
        ("[note]: # (hidden)", "(hidden)"),
        ("- " * 30 + "deep", "deep"),
        ("> " * 30 + "deep", "deep"),
        pytest.param("|a" * 200 + "\n" + "|-" * 200 + "\nx" * 200, "<pre>|a|a", id="vast table"),
        ("\x1b[31mred\x1b[0m", "<p>red</p>"),
    ],
)
def test_markdown_is_rendered_but_cannot_act(text, rendered):
    assert html.unescape(rendered) in html.unescape(prose(text))
    assert not re.search(r"<(img|i|b)\b|style=", prose(text))
