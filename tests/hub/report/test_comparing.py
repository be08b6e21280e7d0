"""Telling a rewritten transcript from all the innocent ways in which stored bytes differ."""

import json
from itertools import permutations

import pytest

from seshmagic.hub.derive.lines import compare
from tests.hub.report.asking import counts, findings
from tests.support import wire
from tests.web.visiting import signed_in, words

SECRET = "ghp_" + "k3Jd92LmQx7Vb1Nc8Zr4Ty6Wp0Hs5Fg2Aa9E"
CODEX = {"agent": "Codex", "source_format": "codex-rollout-jsonl"}


def lines(*texts):
    return "".join(json.dumps({"text": text}) + "\n" for text in texts)


def send(hub, raw, minute, source="lab", **fields):
    body = wire.envelope("s1", raw, f"2026-05-02T09:{minute:02}:00Z", **fields)
    wire.upload(hub.admin, body, source).raise_for_status()
    return body


def rewrites(hub):
    return findings(hub.admin, "rewritten_transcript")


def test_a_changed_line_is_named_with_both_versions_and_stays_reported_as_the_file_grows(hub):
    before = send(hub, lines("a", "rm -rf /", "c"), 1)
    after = send(hub, lines("a", "ls", "c", "d"), 2)
    send(hub, lines("a", "ls", "c", "d", "e"), 3)

    [found] = rewrites(hub)

    assert (found["session_id"], found["causes"], found["count"]) == ("s1", ["rewritten"], 1)
    assert found["content_hashes"] == [wire.hash_of(before), wire.hash_of(after)]
    assert found["detail"].startswith("line 2 ")


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (lines("a", "b"), lines("a"), "shortened"),
        (lines("a", "b").rstrip(), lines("a", "c").rstrip(), "rewritten"),
        (lines("a", "damning"), lines("a", "[REDACTED]", SECRET), "rewritten"),
        (lines("x" * 300_000, "b"), lines("x" * 300_000, "c", "d"), "rewritten"),
    ],
    ids=["cut short", "last line without its end", "a typed placeholder", "past the first block"],
)
def test_other_tampering_is_found(hub, before, after, cause):
    send(hub, before, 1)
    send(hub, after, 2)

    assert [each["causes"] for each in rewrites(hub)] == [[cause]]


def test_a_growing_file_is_no_rewrite_wherever_it_was_cut_and_in_whatever_order_it_arrived(hub):
    whole = lines("a", f"{SECRET} " + "long " * 600, "c")
    cuts = [20, whole.index(SECRET) + 12, 2000, len(whole)]
    for number, order in enumerate(permutations(range(len(cuts)))):
        for index in order:
            at = f"2026-05-02T09:0{index * (number % 2)}:00Z"
            wire.upload(hub.admin, wire.envelope(f"s{number}", whole[: cuts[index]], at)).raise_for_status()

    assert rewrites(hub) == []


@pytest.mark.parametrize(
    "sent",
    [
        [(lines("a", "b"), "2999-05-02T09:01:00Z"), (lines("a"), "2999-05-02T09:00:00Z")],
        [(lines("a"), "2026-05-02T09:00:00Z"), (lines("a", "b"), "2026-05-02T08:01:00Z")],
    ],
    ids=["a late retry from a fast clock", "growth after the clock was set back"],
)
def test_a_wrong_clock_makes_no_rewrite(hub, sent):
    for raw, at in sent:
        wire.upload(hub.admin, wire.envelope("s1", raw, at)).raise_for_status()

    assert rewrites(hub) == []


def test_adding_and_removing_a_redaction_rule_is_no_rewrite(hub):
    texts = ["a", "the word is tangerine", "c"]
    send(hub, lines(*texts), 1)
    rule = hub.admin.post("/v1/redaction/rules", json={"text": "tangerine"}).raise_for_status().json()
    send(hub, lines(*texts, "d"), 2)
    assert rewrites(hub) == []
    hub.finish_jobs()
    assert rewrites(hub) == []

    hub.admin.delete(f"/v1/redaction/rules/{rule['id']}").raise_for_status()
    send(hub, lines(*texts, "d", "e"), 3)

    assert "tangerine" in wire.read_raw(hub.admin).text
    assert rewrites(hub) == []


def test_a_version_that_older_rules_left_unredacted_is_continued_by_a_redacted_one():
    assert compare(lines(SECRET).encode(), lines("[REDACTED]", "b").encode(), ()).verdict == "extended"


@pytest.mark.parametrize(
    "source_format", ["gemini-chat", "opencode-export-json", "cursor-agent-jsonl", "other"]
)
def test_a_format_that_its_harness_rewrites_is_not_reported(hub, source_format):
    send(hub, lines("a"), 1, source_format=source_format)
    send(hub, lines("b"), 2, source_format=source_format)

    assert rewrites(hub) == []


def test_another_encoding_of_the_same_lines_is_no_rewrite(hub):
    send(hub, lines("é", "b"), 1, **CODEX)
    send(hub, [{"text": "é"}, {"text": "b"}, {"text": "c"}], 2, **CODEX)
    send(hub, "\ufeff" + lines("é", "b", "c", "d").replace("\n", "\r\n\r\n"), 3, **CODEX)

    assert rewrites(hub) == []


def test_a_fork_sent_under_its_parents_id_is_no_rewrite(hub):
    def header(thread):
        return json.dumps({"type": "session_meta", "payload": {"id": thread}}) + "\n"

    send(hub, header("s1") + lines("a"), 1, **CODEX)
    send(hub, header("fork") + header("s1") + lines("a", "b"), 2, **CODEX)

    assert rewrites(hub) == []


def test_a_source_s_deletion_ends_the_finding_only_once_it_is_final(hub):
    send(hub, lines("a"), 1)
    stray = send(hub, lines("x"), 2)
    send(hub, lines("a", "b"), 3)
    [before] = rewrites(hub)

    wire.delete(hub.admin, stray)

    [after] = rewrites(hub)
    assert (after["id"], after["count"]) == (before["id"], 2)
    assert "deleted" in after["detail"] and "deleted" not in before["detail"]
    assert wire.read_raw(hub.admin, content_hash=wire.hash_of(stray)).status_code in (404, 410)
    assert after["deleted_hashes"] == [wire.hash_of(stray)]
    page = signed_in(hub).get("/audit?kind=rewritten_transcript")
    assert "Before (deleted) After Acknowledge" in words(page)
    assert wire.hash_of(stray).removeprefix("sha256:") not in page.text

    wire.settle(hub.admin, "purge")

    assert rewrites(hub) == []


def test_deleting_each_version_before_the_next_hides_no_rewrite(hub):
    for minute, text in enumerate(["rm -rf /", "ls"]):
        wire.delete(hub.admin, send(hub, lines(text), minute))

    assert counts(hub.client("metadata", source="lab")) == {"rewritten_transcript": 1}
    assert counts(hub.client("metadata", source="other")) == {}

    hub.admin.delete("/v1/sessions/s1", params={"harness": "claude"}).raise_for_status()

    assert rewrites(hub) == []


def test_copies_on_several_sources_are_identical_behind_or_diverged(hub):
    def state():
        [found] = findings(hub.admin, "shared_session,diverged_session")
        return found["kind"], found["causes"], {found["source_instance_id"], *found["other_sources"]}

    wire.upload_batch(hub.admin, send(hub, lines("a", "b"), 1))
    assert counts(hub.admin) == {}
    send(hub, lines("a", "b"), 1, "ci")
    assert state() == ("shared_session", ["identical"], {"lab", "ci"})
    send(hub, lines("a"), 0, "laptop")
    assert state() == ("shared_session", ["behind"], {"lab", "ci", "laptop"})
    send(hub, lines("a", "other", "c"), 2, "laptop")
    assert state() == ("diverged_session", ["diverged"], {"lab", "ci", "laptop"})

    assert "the copy on ci differs from line 2" in findings(hub.admin, "diverged_session")[0]["detail"]
    assert counts(hub.admin, source_instance_id="ci") == {"diverged_session": 1}
    assert counts(hub.client("metadata", source="ci")) == {}

    for runner in "abcd":
        send(hub, lines("a"), 0, runner)
    detail = findings(hub.admin, "diverged_session")[0]["detail"]
    assert detail.startswith("the copy on ci differs") and detail.endswith("; and 3 more")
