"""Work on a whole transcript takes a window at a time, and must give what it would give with all at once."""

import random

import pytest

from seshmagic.hub.admin import resanitising, scrubbing
from seshmagic.hub.derive import comparisons
from seshmagic.hub.derive.lines import compare
from seshmagic.redaction import CustomRule, redact
from tests.support.audit import findings
from tests.support.fuzzing import EFFORT
from tests.support.natives import claude_line
from tests.support.remains import stored_text
from tests.support.wire import envelope, hash_of, read_raw, upload

RULE = "medlar-quince"


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    for module in (resanitising, scrubbing, comparisons):
        monkeypatch.setattr(module, "WINDOW_BYTES", 700)


@pytest.mark.parametrize("seed", range(EFFORT))
def test_a_scrub_reaches_every_version_and_counts_each_match_once(hub, seed):
    dice = random.Random(seed)
    texts = ["plain"] * 12 + dice.choices(["plain", f"a {RULE}", "long " * 900 + RULE], k=25) + ["end"]
    whole = b"".join(claude_line("s1", text) for text in texts).decode()
    stops = {
        len(whole),
        whole.index("\n") + 1,
        whole.index(RULE) + len(RULE),
        *dice.sample(range(len(whole)), 6),
    }
    bodies = [envelope(raw=whole[:stop]) for stop in sorted(stops)]
    for body in bodies:
        upload(hub.admin, body).raise_for_status()

    [match] = hub.admin.post("/v1/redaction/preview", json={"text": RULE}).json()["items"]
    hub.admin.post("/v1/redaction/rules", json={"text": RULE}).raise_for_status()
    hub.finish_jobs()

    assert match["versions"] == sum(RULE in body["raw"] for body in bodies)
    assert match["text_matches"] == whole.count(RULE)
    for body in bodies:
        expected = redact(body["raw"].encode(), (CustomRule(RULE),)).data
        assert read_raw(hub.admin, content_hash=hash_of(body)).content == expected
    assert RULE not in stored_text(hub)
    assert findings(hub) == []


def test_a_scrub_finds_a_literal_that_spans_the_end_of_a_window(hub):
    literal = f'{{"part":"medlar"}}\n{{"part":"quince{"x" * 700}"}}'
    upload(hub.admin, envelope(raw=f"{literal}\n")).raise_for_status()

    hub.admin.post("/v1/redaction/rules", json={"text": literal}).raise_for_status()
    hub.finish_jobs()

    assert "medlar" not in stored_text(hub) and "quince" not in stored_text(hub)


@pytest.mark.parametrize("change", ["cut", "cut in a line", "edited", "respaced", "respaced and edited"])
def test_a_comparison_names_the_same_line(hub, change):
    lines = [
        claude_line("s1", f"line {number} " + "x" * (2000 if number == 9 else 0)) for number in range(30)
    ]
    older = b"".join([*lines[:5], b"\n", *lines[5:]])
    newer = older[: older.index(lines[20]) + 9 * ("line" in change)] if "cut" in change else older + lines[0]
    newer = newer.replace(b"line 25", b"LINE 25") if "edited" in change else newer
    newer = newer.replace(b'": ', b'":') if "respaced" in change else newer
    for day, text in enumerate((older, newer), 2):
        upload(
            hub.admin, envelope(raw=text.decode(), last_activity_at=f"2026-06-0{day}T00:00:00Z")
        ).raise_for_status()

    hub.finish_jobs()

    [found] = hub.sql("SELECT verdict, line FROM comparisons WHERE tenant_id = :id", id=hub.id)
    assert tuple(found) == compare(older, newer, ())
