"""Every folder of `cases`, and every real sample, from `push` to the hub's routes.

A case's `expected.json` holds its right answers, and each key of it is checked by the function of that name.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harnesses.transcripts import CASES, SAMPLES
from tests.support import wire
from tests.support.installation import wait_for
from tests.support.reading import all_rows

PROSE = {"why", "report", "seen_in", "note", "also", "expect", "check", "prepare", "counts_hold"}
DESCRIPTIONS = {"source_format", "session_id", "wrong_output_totals"}
SAMPLE_FOLDERS = [SAMPLES, *(SAMPLES.with_name("more-samples") / age for age in ("older", "newer"))]
COUNTERS = ("input", "output", "cache_read", "cache_write", "reasoning")


def tokens(usage, names=COUNTERS):
    return usage and {name: getattr(usage, f"{name}_tokens") for name in names}


def push(user, hub, *arguments):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    done = user.run("push", "--yes", "--json", *arguments)
    assert done.status == 0, done.out
    return done.json


def assert_served(user, client, session_id, expected):
    contents = client.contents
    abilities, header = contents.capabilities(session_id), client.sessions.header(session_id)

    def rows(part):
        return all_rows(
            client, part, session_id, limit=200, **({} if part == "requests" else {"max_characters": 256})
        )

    answers = {
        "records": lambda: abilities.evidence.records,
        "unparseable_lines": lambda: abilities.evidence.broken_lines,
        "inherited_records": lambda: abilities.evidence.inherited_records,
        "user_turns": lambda: sum(
            event.role == "user" and not event.control_kind for event in rows("events")
        ),
        "assistant_turns": lambda: abilities.evidence.assistant_turns,
        "requests": lambda: len(rows("requests")),
        "tool_calls": lambda: len(rows("tools")),
        "tool_errors": lambda: abilities.evidence.tool_errors,
        "edits": lambda: len({edit.tool_use_id or edit.id for edit in rows("edits")}),
        "edits_failed": lambda: sum(edit.is_error is True for edit in rows("edits")),
        "usage": lambda: tokens(contents.usage(session_id).usage, expected["usage"] or COUNTERS),
        "parent_session_id": lambda: header.parent_session_id,
        "cwd": lambda: header.metadata.cwd,
        "repo": lambda: header.metadata.repo,
        "project": lambda: header.metadata.project,
        "title": lambda: user.run("sessions", "show", session_id, "--json").json.get("title"),
    }
    assert {name: answers[name]() for name in expected} == expected
    assert abilities.evidence.not_understood == {}


class Case:
    def __init__(self, folder, user, hub, client):
        self.folder, self.user, self.hub, self.client = folder, user, hub, client
        self.expected = json.loads((folder / "expected.json").read_bytes())
        (folder / "expected.json").unlink()

    def send(self):
        if "checkout" in self.expected.get("prepare", ""):
            checkout = self.user.home / "orchard"
            subprocess.run(["git", "init", "-q", checkout], check=True)
            origin = ("remote", "add", "origin", "https://example.com/acme/orchard.git")
            subprocess.run(["git", "-C", checkout, *origin], check=True)
            self.replace(b"/home/dev/orchard", bytes(checkout))
        # As long as the case asks for, but in fewer words, which are quicker to index.
        self.replace(b"@@FILL@@", (b"w" * 99 + b" ") * 170_000)
        if (self.folder / "home").exists():
            shutil.copytree(self.folder / "home", self.user.home, dirs_exist_ok=True)
            push(self.user, self.hub)
        elif (raw := self.folder / "raw.json").exists():  # What push makes of a database's rows.
            (session_id,) = self.expected["sessions"]
            form = {"agent": "Cursor", "source_format": self.expected["source_format"]}
            wire.upload_batch(self.hub.admin, wire.envelope(session_id, raw.read_text(), **form))
        elif "steps" not in self.expected:
            push(self.user, self.hub, self.folder)
        self.ids = {
            each.session_id.removeprefix("agent-"): each.session_id for each in self.client.sessions.list()
        }
        self.first = self.ids.get(next(iter(self.expected.get("sessions", [None]))))

    def replace(self, old, new):
        for path in self.folder.rglob("*.jsonl"):
            path.write_bytes(path.read_bytes().replace(old, new))

    def await_index(self):
        wait_for(lambda: not self.client.search("any").unindexed, 60)

    def raw(self):
        return self.client.sessions.raw(self.first)

    def sessions(self, expected):
        assert self.ids.keys() == expected.keys()
        for name, counts in expected.items():
            assert_served(self.user, self.client, self.ids[name], counts)

    def steps(self, steps):
        for step in steps:
            path, words = self.folder / step.pop("input"), step.pop("search_finds", [])
            push(self.user, self.hub, shutil.copy(path, self.user.home))
            assert_served(self.user, self.client, path.stem, step)
            self.search_finds(words)

    def search_finds(self, words):
        self.await_index()
        assert [word for word in words if not self.client.search(word).items] == []

    search_finds_or_reports_partial_index = search_finds

    def relationships(self, links):
        assert [
            (node.parent_session_id, node.session_id)
            for node in self.client.contents.tree(self.first).nodes[1:]
        ] == [(self.ids[link["parent"]], self.ids.get(link["child"], link["child"])) for link in links]

    def tree_output_total(self, total):
        assert self.client.contents.usage(self.first, tree=True).usage.output_tokens == total

    def total(self, usage):
        self.await_index()
        assert tokens(self.client.usage.totals("source").total.usage) == usage

    def usage_by_model(self, usage):
        self.await_index()
        assert {group.key: tokens(group.usage) for group in self.client.usage.totals("model").items} == usage

    def edits(self, edits):
        served = zip(all_rows(self.client, "edits", self.first), edits, strict=True)
        assert [{name: getattr(edit, name) for name in wanted} for edit, wanted in served] == edits

    def unparseable_args(self, wanted):
        calls = all_rows(self.client, "tools", self.first)
        assert wanted in [{name: getattr(call, name) for name in wanted} for call in calls]

    def last_assistant_text(self, text):
        assert all_rows(self.client, "events", self.first)[-1].text == text

    def raw_round_trip(self, _):
        (path,) = self.folder.glob("*.jsonl")
        is_unchanged = self.raw() == path.read_bytes()
        assert is_unchanged

    def absent_after_redaction(self, texts):
        assert [text for text in texts if text.encode() in self.raw()] == []

    def present_after_redaction(self, texts):
        assert [text for text in texts if text.encode() not in self.raw()] == []


@pytest.mark.parametrize("name", [case.name for case in sorted(CASES.iterdir())])
def test_a_reported_fault_gives_its_known_answers(name, user, hub, client, tmp_path):
    case = Case(shutil.copytree(CASES / name, tmp_path / name), user, hub, client)
    case.send()

    for key in case.expected.keys() - PROSE - DESCRIPTIONS:
        getattr(case, key)(case.expected[key])


def real_samples():
    """The samples' answers, in one group for each harness's folder."""
    groups = {}
    for root in filter(Path.exists, SAMPLE_FOLDERS):
        for name, answers in json.loads((root / "expected.json").read_bytes()).items():
            folder = "/".join(name.split("/")[: 1 + name.startswith("scenarios/")])
            groups.setdefault(f"{root.name}/{folder}", (root / folder, {}))[1][root / name] = answers
    return groups


REAL_SAMPLES = real_samples()
# Facts about a sample's file, and answers that no route gives as one value.
NOT_SERVED = {
    *("bytes", "harness", "session_id", "session_ids_in_file", "agent_id", "version", "edited_file_entries"),
    *("output_if_every_line_is_summed", "sidechain_records", "synthetic_records"),
    *("child_agent_ids", "child_session_ids"),
}


@pytest.mark.parametrize("name", REAL_SAMPLES)
@pytest.mark.long
def test_real_transcripts_give_their_known_answers(name, user, hub, client):
    folder, answers = REAL_SAMPLES[name]

    assert [each for each in push(user, hub, folder)["warnings"] if "understood" in each["reason"]] == []

    held = list(client.sessions.list())
    for path, expected in answers.items():
        if not expected["bytes"]:
            continue
        at_path = [each for each in held if each.metadata.source_path in (str(path), str(path.parent))]
        named = [each for each in held if each.session_id == expected.get("session_id")]
        (session,) = at_path if len(at_path) == 1 else named
        assert session.harness == expected["harness"], path
        assert_served(
            user, client, session.session_id, {key: expected[key] for key in expected.keys() - NOT_SERVED}
        )
