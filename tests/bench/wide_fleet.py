"""Fills a hub as a fleet would: sources push a corpus, and publish the runs that hold its sessions."""

import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle

import msgspec

from tests.support import wire
from tests.support.installation import wait_for

SOURCES = [f"source-{number}" for number in range(4)]
_RECORDS_PER_SESSION = 100
_SESSIONS_PER_RUN = 4
_PHASES = ("plan", "build", "test", "review")
_PROBE_BYTES = 500_000


@dataclass
class Fleet:
    """Sessions are entries of the corpus's truth, with their `children`.

    `probe` is about as large in any corpus, and is the first session of the run `probe`, whose first agent
    failed. The run `largest` has a twentieth of all sessions. Both belong to `source`.
    """

    truth: dict
    source: str
    probe: dict
    runs: dict[tuple[str, str], list[dict]]
    folders: dict[str, set[str]]

    @classmethod
    def of(cls, truth):
        sessions = {each["session_id"]: each | {"children": []} for each in truth["sessions"]}
        for each in sessions.values():
            if each["parent_id"]:
                sessions[each["parent_id"]]["children"].append(each)
        roots = [each for each in sessions.values() if not each["parent_id"]]
        probe = min(
            (each for each in roots if each["source"] == "claude" and each["tool_errors"]),
            key=lambda each: (not each["children"], abs(each["bytes"] - _PROBE_BYTES)),
        )
        owners = dict(zip(dict.fromkeys(map(_folder, [probe, *roots])), cycle(SOURCES)))
        held, folders = defaultdict(list), defaultdict(set)
        for each in [probe, *(each for each in roots if each is not probe)]:
            held[owners[_folder(each)]].append(each)
        runs, source, share = {}, SOURCES[0], max(1, len(roots) // 20)
        runs[source, "largest"] = held[source][-share:]
        for name, own in held.items():
            folders[name] = set(map(_folder, own))
            rest = own[:-share] if name == source else own
            for start in range(0, len(rest), _SESSIONS_PER_RUN):
                execution = "probe" if rest[start] is probe else f"{name}-run-{start}"
                runs[name, execution] = rest[start : start + _SESSIONS_PER_RUN]
        return cls(truth, source, probe, runs, folders)

    @cached_property
    def failed(self):
        return {(self.source, "probe"), *list(self.runs)[9::10]}

    def transcripts(self, execution):
        return [each for root in self.runs[self.source, execution] for each in _family(root)]

    def push(self, hub, corpus):
        """The seconds until every transcript is searchable."""
        started = time.perf_counter()
        for source, folders in self.folders.items():
            paths = [str(corpus / folder) for folder in sorted(folders)]
            hub.installation.output("push", *paths, **as_source(hub, source))
        wait_for(
            lambda: b'"unindexed":0' in hub.request("GET", "/v1/sessions/search?q=unheardof"), seconds=3600
        )
        return time.perf_counter() - started

    def publish(self, hub):
        """Each run is published again and again, as stock installations do. Returns the records sent."""
        installations, sent = {source: wire.Installation(source) for source in SOURCES}, 0
        for (source, execution), roots in self.runs.items():
            facts = list(_facts(source, execution, roots))
            failed = (source, execution) in self.failed
            gaps = [wire.gap("invocation_failed", _invocation(source, roots[0]))] if failed else []
            operations = []
            for _ in range(max(1, round(len(roots) * _RECORDS_PER_SESSION / len(facts)) - 1)):
                operations += installations[source].snapshot(execution, facts, "open").operations(500)
            operations += installations[source].snapshot(execution, facts + gaps).operations(500)
            sent += sum(operation == "record" for operation, _ in operations)
            for start in range(0, len(operations), 5000):
                reply = hub.request("POST", "/v1/inventory/batch", batch_of(operations[start : start + 5000]))
            assert reply.endswith(b'"published"}]}'), reply[-200:]
        hub.settle()
        return sent


def as_source(hub, source):
    """The environment of a command that one source runs."""
    state = str(hub.installation.directory / source)
    return {
        "SESHMAGIC_URL": hub.url,
        "SESHMAGIC_TOKEN": hub.token,
        "SESHMAGIC_SOURCE": source,
        "SESHMAGIC_HOME": state,
    }


def batch_of(operations):
    return msgspec.json.encode(
        {"operations": [{"operation": kind, "body": body} for kind, body in operations]}
    )


def _folder(session):
    """A Codex session's children may lie under another day, so its days are not divided."""
    return ".codex/sessions" if session["source"] == "codex" else session["path"].rpartition("/")[0]


def _family(session):
    return [session, *(each for child in session["children"] for each in _family(child))]


def _invocation(source, session):
    return wire.ref(f"launch-{session['session_id']}", "invocation", source)


def _facts(source, execution, roots):
    def transcript(session):
        return wire.ref(session["session_id"], source=source, harness=session["source"])

    for root, phase in zip(roots, cycle(_PHASES)):
        for session in _family(root):
            nodes = _invocation(source, session), transcript(session)
            yield from map(wire.node, nodes)
            yield from (wire.membership(node, execution, phase) for node in nodes)
            yield wire.binding(*nodes)
            yield from (wire.edge(transcript(session), transcript(child)) for child in session["children"])
