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


def target_of(reply):
    """The words of the one turn that the page was opened at, which must be unfolded."""
    [(tag, opening, rest)] = re.findall(
        r'<(details|div)( class="turn [^"]*target"[^>]*)>(.*)', reply.text, re.S
    )
    assert tag == "div" or opening.endswith("open")
    return words(re.split(r'<\w+ class="(?:turn|divider|more)', rest)[0])


def follow(http, reply, label):
    return http.get(html.unescape(re.search(rf'<a [^>]*?href="([^"]+)"[^>]*>[^<]*{label}', reply.text)[1]))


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

    assert re.search(r"spawn_agent .{0,40} 100 in · 10 out .* Assistant 150 in · 15 out .{0,24} Tidied", seen)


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
    last = http.get(next(link for link in links(first) if "&at=" in link or "?at=" in link))
    forwards, backwards = scrolled(http, first, "later"), scrolled(http, last, "earlier")[::-1]

    for texts in (forwards, backwards):
        # A result that is parted from its call shows on both sides, until the script drops the repeat.
        parted = r"(?s)<summary><b>Bash result.*?</details>"
        shown = re.findall(
            r"(?:\"typed\">|<pre class=\"result\">|</b>\n)item(\d+)x", re.sub(parted, "", "".join(texts))
        )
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

    assert target_of(found) == "summary summary, line 201 zanzibar"
    assert "<mark>zanzibar</mark></pre>" in found.text


def test_a_hit_opens_at_its_match_and_steps_through_the_others_both_ways(hub, monkeypatch):
    monkeypatch.setattr("seshmagic.web.transcripts._SCANNED_EVENTS", 70)
    filler = [claude("user", f"prompt {number}") for number in range(100)]
    two_calls = [
        {"type": "tool_use", "id": "a", "name": "Write", "input": {"file_path": "café.py", "content": "x"}},
        {"type": "tool_use", "id": "b", "name": "Bash", "input": {"command": "ls"}},
    ]
    records = [
        *filler,
        claude_reply("m", *two_calls),
        *filler[:20],
        claude_result("b", "dot " * 5000 + "the buried CAFÉ"),
        *filler,
        {"type": "summary", "summary": "a café summary"},
        claude_reply("n", {"type": "text", "text": "[a link](https://example.com/cafe)"}),
        claude("user", "cafeteria"),
    ]
    show(hub, [record | {"uuid": f"r{number}"} for number, record in enumerate(records)])
    hub.finish_jobs()
    http = signed_in(hub)
    expected = ["Write café.py", "not shown: …dot", "a café summary", "not shown: [a link]"]

    reply = http.get(
        next(link for link in links(http.get("/sessions?q=cafe")) if link.startswith("/session?"))
    )

    for label, order in (("Next match", [0, 1, 2, 3]), ("Previous match", [0, 3, 2, 1, 0])):
        for number in order:
            assert expected[number] in target_of(reply) and re.search("(?i)<mark>caf[eé]</mark>", reply.text)
            reply = follow(http, reply, label)
    assert "No match in this version" in words(http.get("/session?id=s1&q=zanzibar"))
    assert "no letter or digit" in words(http.get("/session?id=s1&q=..."))


def test_a_far_result_is_shown_with_its_call(hub):
    between = [claude("user", f"prompt {number}") for number in range(120)]
    records = [claude_call("slow", "Bash", command="make all"), *between, claude_result("slow", "built")]

    assert re.fullmatch(r"Bash \$ make all .* built", target_of(show(hub, records, at=122)))


def test_every_error_is_listed_and_the_last_can_be_read_whole(hub, monkeypatch):
    monkeypatch.setattr("seshmagic.web.outline._MAX_ENTRIES", 20)
    texts = [f"fault{number}x" for number in range(45)] + ["trace " * 5000 + "the end"]
    pairs = [
        (claude_call(f"c{number}", "Bash", command="make"), claude_result(f"c{number}", text, failed=True))
        for number, text in enumerate(texts)
    ]
    last = show(hub, [record for pair in pairs for record in pair], show="errors", step="previous")
    http = signed_in(hub)

    listed = "".join(scrolled(http, last, "entries")[1:])

    assert re.findall(r"fault\d+x", listed) == texts[:-1]
    assert follow(http, last, "Show all of it").text == texts[-1]
    assert "fault44x" in target_of(follow(http, last, "Previous error"))


def test_each_turn_has_its_cost_and_duration_and_each_day_a_divider_in_the_readers_zone(hub):
    def reply(name, output, at):
        message = {
            "id": name,
            "model": "claude-haiku-4-5",
            "usage": {"input_tokens": 0, "output_tokens": output},
        }
        return claude("assistant", [{"type": "text", "text": name}], message=message, timestamp=at)

    records = [
        claude("user", "first", timestamp="2026-05-01T21:00:00Z"),
        reply("a", 100_000, "2026-05-01T21:00:10Z"),
        reply("b", 200_000, "2026-05-01T21:01:30Z"),
        claude("user", "<command-name>/second</command-name>", timestamp="2026-05-01T23:00:00Z"),
        reply("c", 400_000, "2026-05-01T23:00:05Z"),
    ]
    in_utc, http = show(hub, records), signed_in(hub)
    http.cookies.set("seshmagic_zone", "Europe%2FParis")

    outline = words(follow(http, in_utc, "List the turns"))

    assert re.search(r"first \S+ took (1m 30s|90.0 ?s) \$1.50 /second \S+ took 5(.0)? ?s \$2.00", outline)
    assert "400k out $2.00" in words(in_utc)
    assert re.findall(r"\w+day, \d May", in_utc.text) == ["Friday, 1 May"]
    assert re.search(
        "Friday, 1 May.*first.*Saturday, 2 May 2026 Context.*second", words(http.get(in_utc.url))
    )


@pytest.mark.parametrize("query", ["", "&q=pears"])
def test_an_outline_that_is_read_in_pieces_lists_the_same(hub, monkeypatch, query):
    random, records = Random(5), []
    for number in range(60):
        records.append(claude("user", f"turn {number} " + "." * random.choice((10, 40_000))))
        records += [claude_call(f"c{number}", "Bash", command="ls"), claude_result(f"c{number}", "pears")]
        records += [{"type": "summary", "summary": "pears " + "." * 300_000}] * (number % 25 == 7)
    show(hub, records)
    http, address = signed_in(hub), f"/session/outline?id=s1&part=turns{query}"
    whole = words(http.get(address))

    monkeypatch.setattr("seshmagic.web.hub.reads.OUTLINE_BYTES", 600_000)
    pieces = scrolled(http, http.get(address), "entries")

    assert len(pieces) > 2 and re.sub(r" Later \w+", "", words("".join(pieces))) == whole


def test_a_subagent_leads_back_to_the_call_that_started_it(hub):
    filler = [claude("user", f"prompt {number}") for number in range(100)]
    started = [claude_call("t", "Agent", prompt="Count pears"), claude_result("t", "9", {"agentId": "a1"})]
    store(
        hub, "agent-a1", jsonl(claude("user", "Count pears", isSidechain=True, agentId="a1", sessionId="s1"))
    )
    parent = show(hub, [record | {"sessionId": "s1"} for record in (*filler, *started)], at=101)
    http = signed_in(hub)

    back = follow(http, follow(http, parent, "Open subagent"), "Back to the call")

    assert target_of(back).startswith("Agent")


def test_a_compactions_summary_is_shown(hub):
    records = [examples.codex("compacted", message="We **chose** pears")]

    assert "Context compacted Summary We chose pears" in words(show(hub, records, formats.CODEX.name))


def test_a_prompt_is_shown_as_it_was_typed(hub):
    typed = "# rename __init__.py\n  and *.py, `x` or *.md"

    assert f'"typed">{typed}</p>' in show(hub, [claude("user", typed)]).text


def test_a_long_diff_says_that_it_was_cut_and_leads_to_the_rest(hub):
    patch = [{"newStart": 1, "lines": [f"+line {number}" for number in range(3000)]}]
    edit = claude_call("e", "Edit", file_path="a.py", old_string="x", new_string="y")
    reply = show(hub, [edit, claude_result("e", "done", {"filePath": "a.py", "structuredPatch": patch})])

    assert "+line 2999" not in reply.text
    assert follow(signed_in(hub), reply, "Show all of it").text.endswith("+line 2998\n+line 2999")


def test_an_older_version_says_so_and_can_be_read(hub):
    store(hub, "s1", prompts("one"))
    store(hub, "s1", prompts("other"), at=1)
    http = signed_in(hub)
    versions = dict.fromkeys(
        link
        for link in links(http.get("/session?id=s1"))
        if re.fullmatch(r"/session\?id=.*version=[\w:]+", link)
    )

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


def test_marks_that_would_reorder_a_command_are_spelled_out(hub):
    name = "s\u202e1"
    store(hub, name, jsonl(claude_call("c", "Bash", command="cat \u202etxt.hs")))
    browser = signed_in(hub)

    for path in ("/actions?kind=command", f"/session?id={name}"):
        assert "cat \\u202etxt.hs" in browser.get(path).text
    assert f'value="{name}"' in browser.get("/session/erase", params={"harness": "claude", "id": name}).text
