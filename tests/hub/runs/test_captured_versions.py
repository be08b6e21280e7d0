"""A revision answers from the versions that it captured."""

import hashlib
import random
import re

import pytest

from seshmagic.client.export.folder import export_run
from seshmagic.hub.derive import runs as run_list
from seshmagic.hub.features import ROUTES
from tests.harnesses.examples import claude, claude_result
from tests.hub.deletion.test_erasure import erase
from tests.hub.policy.test_retention import keep_for, pass_days
from tests.support import wire
from tests.support.fuzzing import EFFORT
from tests.support.hub import Tenant, running_server
from tests.support.indexed import minute, store
from tests.support.postgres import create_database
from tests.support.reading import own, spend
from tests.web.visiting import signed_in, words

RUNS = "/v1/workflow-runs"
RUN = RUNS + "/lab/run"
SESSION, LAUNCH = wire.ref("s1"), wire.ref("launch", "invocation")
FAILED = [wire.binding(LAUNCH, SESSION), wire.gap("invocation_failed", LAUNCH)]


def turn(name, tokens, at):
    return spend(name, tokens, at=minute(at)), claude_result(name, name, failed=True) | {
        "timestamp": minute(at)
    }


FIRST = own("s1", *turn("disk full", 7, 0))
LONGER = FIRST + own("s1", *turn("no route", 900, 300))


def told(http, run=RUN, **query):
    summary, failures, usage = (
        http.get(run + part, params=query).json() for part in ("", "/failures", "/usage")
    )
    error = failures["items"][0]["last_error"]
    assert summary["follows_latest"] == failures["follows_latest"] == usage["follows_latest"]
    return {
        "hash": summary["bodies"][0]["content_hash"],
        "ended_at": summary["ended_at"][11:16],
        "error": error and error["text"],
        "tokens": usage["usage"] and usage["usage"]["output_tokens"],
        "follows_latest": summary["follows_latest"],
    }


def listed(http, **query):
    return http.get(RUNS, params=query).raise_for_status().json()["items"]


def shown(user, hub):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    return user.run("runs", "show", "run").out


def local_capture(raw):
    capture = wire.capture(SESSION, wire.envelope())
    digest = hashlib.sha256(raw).hexdigest()
    capture["payload"] |= {
        "destination": "local",
        "transcript_revision": digest,
        "archived_byte_hash": digest,
    }
    return capture


@pytest.mark.parametrize("where", ["remote", "local"])
def test_a_later_version_changes_no_answer_and_does_not_move_the_run(hub, where):
    lab, first = wire.Installation(), store(hub, "s1", FIRST)
    capture = wire.capture(SESSION, first) if where == "remote" else local_capture(FIRST)
    pinned = lab.publish(hub.admin, "run", [*FAILED, capture])
    store(hub, "s2", b"{}\n", at=60)
    lab.publish(hub.admin, "other", [wire.node(wire.ref("s2"))])
    order = listed(hub.admin)

    store(hub, "s1", LONGER, at=300, metadata={"workflow_id": "later"})

    assert told(hub.admin, revision_id=pinned.id) == {
        "hash": wire.hash_of(first),
        "ended_at": "09:00",
        "error": "disk full",
        "tokens": 7,
        "follows_latest": False,
    }
    assert listed(hub.admin) == order and order[1]["execution_id"] == "run"


def test_a_revision_that_names_no_held_version_says_that_it_follows_the_latest(hub):
    awaited = wire.envelope("s1", FIRST.decode(), minute(0))
    wire.Installation().publish(hub.admin, "run", [*FAILED, wire.capture(SESSION, awaited)])
    longer = store(hub, "s1", LONGER, at=300)

    assert list(told(hub.admin).values()) == [wire.hash_of(longer), "14:00", "no route", 907, True]
    assert "follow the latest" in words(signed_in(hub).get("/run?source=lab&execution=run&revision=run-r1"))

    wire.upload(hub.admin, awaited)
    assert list(told(hub.admin).values()) == [wire.hash_of(awaited), "09:00", "disk full", 7, False]
    assert [(run["ended_at"][11:16], run["follows_latest"]) for run in listed(hub.admin)] == [
        ("09:00", False)
    ]


@pytest.mark.parametrize("fate", ["queued", "withheld", "deleted", "delivered"])
def test_a_run_whose_last_version_is_not_held_says_so(hub, client, tmp_path, fate):
    facts = [wire.capture(SESSION, store(hub, "s1", FIRST))]
    for sequence, raw in enumerate((FIRST, LONGER + b"as it was before redaction")):
        facts.append(local_capture(raw))
        facts[-1]["payload"] |= {"receipt_sequence": sequence}
        facts[-1]["payload"]["evidence"]["producer_id"] = "seshmagic-1"
    if fate == "withheld":
        facts = [facts[-1], wire.gap("body_withheld", SESSION)]
    elif fate != "queued":
        facts.append(wire.capture(SESSION, last := store(hub, "s1", LONGER, at=300)))
    wire.Installation().publish(hub.admin, "run", facts)
    if fate == "deleted":
        hub.finish_jobs()
        wire.delete(hub.admin, last)
    run, lacks = client.runs.find("run"), fate != "delivered"

    manifest = export_run(client, run, tmp_path / "export")

    assert [(body.state, body.outdated) for body in client.runs.summary(run).bodies] == [("present", lacks)]
    assert ("outdated-transcript" in client.usage.of_run(run).diagnostics) == lacks
    assert (manifest.complete, len(manifest.transcripts)) == (not lacks, 1)


def test_a_run_is_charged_for_what_its_harness_dropped_when_it_rewrote_the_file(hub):
    bodies = store(hub, "s1", FIRST), store(hub, "s1", own("s1", *turn("compacted", 20, 5)), at=5)
    wire.Installation().publish(
        hub.admin, "run", [*FAILED, *(wire.capture(SESSION, each) for each in bodies)]
    )

    assert (told(hub.admin)["tokens"], told(hub.admin)["error"]) == (27, "compacted")


@pytest.mark.parametrize(("captures", "summarised"), [(True, False), (True, True), (False, True)])
@pytest.mark.parametrize("fate", ["erased", "deleted", "expired"])
def test_dates_and_workflow_outlive_the_transcript(quiet_server, fate, summarised, captures):
    hub = Tenant(quiet_server)
    body = store(hub, "s1", FIRST, metadata={"workflow_id": "nightly"})
    wire.Installation().publish(hub.admin, "run", [*FAILED, *[wire.capture(SESSION, body)] * captures])
    if summarised:
        hub.finish_jobs()

    if fate == "erased":
        erase(hub)
    elif fate == "deleted":
        wire.delete(hub.admin, body)
    else:
        pass_days(hub, 5)
        keep_for(hub, 1)
    hub.finish_jobs()

    summary = hub.admin.get(RUN).json()
    assert summary["bodies"][0]["state"] == ("expired" if fate == "expired" else "deleted")
    for run in (summary, *listed(hub.admin)):
        assert [run[name] for name in ("started_at", "ended_at", "times_from", "workflow_id")] == [
            "2026-05-02T08:00:00Z",
            "2026-05-02T09:00:00Z",
            "activity",
            "nightly",
        ]


def test_a_later_version_gives_only_the_tokens_of_a_captured_one_that_was_deleted(hub):
    first = store(hub, "s1", FIRST)
    wire.Installation().publish(hub.admin, "run", [*FAILED, wire.capture(SESSION, first)])
    store(hub, "s1", LONGER, at=300)
    before = told(hub.admin)

    wire.delete(hub.admin, first)
    assert list(told(hub.admin).values()) == [None, "09:00", None, 7, False]

    [deletion] = hub.admin.get("/v1/deletions").json()["items"]
    hub.admin.post("/v1/deletions/restore", json={"ids": [deletion["id"]]}).raise_for_status()
    assert told(hub.admin) == before


def test_an_erasure_keeps_no_hash_that_no_inventory_holds(hub):
    first = store(hub, "s1", FIRST)
    store(hub, "s1", LONGER, at=300)
    wire.Installation().publish(hub.admin, "run", [wire.capture(SESSION, first)])

    erase(hub)

    erased = "SELECT session_key FROM tombstones WHERE tenant_id = :id"
    kept = hub.sql(f"SELECT content_hash FROM former_versions WHERE session_key IN ({erased})", id=hub.id)
    assert {row[0] and f"sha256:{row[0].hex()}" for row in kept} == {wire.hash_of(first), None}


@pytest.mark.parametrize("first_is_deleted", [False, True])
def test_a_run_that_resumes_a_failed_session_takes_neither_its_error_nor_its_tokens(hub, first_is_deleted):
    lab, first = wire.Installation(), store(hub, "s1", FIRST)
    lab.publish(hub.admin, "run", [*FAILED, wire.capture(SESSION, first)])
    resumed = store(hub, "s1", FIRST + own("s1", spend("more", 50, at=minute(9))), at=9)
    lab.publish(hub.admin, "next", [*FAILED, wire.capture(SESSION, resumed)])
    if first_is_deleted:
        wire.delete(hub.admin, first)

    after = told(hub.admin, RUNS + "/lab/next")

    assert (after["error"], after["tokens"]) == (None, 50)


def test_only_the_attempt_that_failed_is_marked_when_a_retry_resumes_its_session(hub, user):
    retry = wire.ref("retry", "invocation")
    places = [
        wire.membership(member, "run", "build", attempt)
        for attempt, launch in (("1", LAUNCH), ("2", retry))
        for member in (launch, SESSION)
    ]
    store(hub, "s1", FIRST)
    wire.Installation().publish(hub.admin, "run", [*places, *FAILED, wire.binding(retry, SESSION)])

    [failed] = hub.admin.get(RUN).json()["failed_agents"]
    page = words(signed_in(hub).get("/run?source=lab&execution=run&revision=run-r1"))
    first, second = page.partition("build attempt 1")[2].partition("Tokens by")[0].split("build attempt 2")

    assert failed["placements"] == [{"phase_id": "build", "attempt_id": "1"}]
    assert "Exited with an error" in first and "disk full" in first
    assert "error" not in second and "disk full" not in second
    assert "invocation_failed in build/1" in shown(user, hub)


@pytest.mark.parametrize("owner", [None, "desk"])
def test_a_bound_token_sees_nothing_of_a_batch_upload_that_is_not_its_sources(hub, owner):
    lab, bound = wire.Installation(), hub.client("read", source="lab")
    lab.publish(hub.admin, "older", 0)
    lab.publish(hub.admin, "run", FAILED)

    def answers():
        filters = ({}, {"workflow_id": "theirs"}, {"tags": "secret"}, {"until": "2026-06-01T00:00:00Z"})
        report = bound.get("/v1/audit/report").json()["items"]
        workflows = bound.get("/v1/workflows", params={"period": "2026"}).json()
        return (
            [listed(bound, **each) for each in filters],
            bound.get(RUN).json(),
            told(bound),
            report,
            workflows,
        )

    before = answers()
    body = wire.envelope("s1", FIRST.decode(), metadata={"workflow_id": "theirs", "tags": ["secret"]})
    wire.upload_batch(hub.client("write", source=owner), body)

    assert answers() == before
    assert [run["execution_id"] for run in listed(hub.admin, tags="secret")] == ["run"] * (owner is None)
    assert len(listed(hub.admin)) == hub.admin.get("/status").json()["runs"] == 2
    pass_days(hub, 5)
    keep_for(hub, 1)
    assert answers() == before


@pytest.mark.parametrize("job", ["summary", "dates"])
@pytest.mark.parametrize(("failures", "stale"), [(1, 0), (99, 1)])
def test_after_a_job_fails_the_list_is_fresh_or_says_that_it_is_not(
    quiet_server, monkeypatch, job, failures, stale
):
    hub, left, save = Tenant(quiet_server), iter(range(failures)), run_list._save

    async def failing(*arguments):
        if next(left, None) is not None:
            raise RuntimeError
        await save(*arguments)

    if job == "summary":
        store(hub, "s1", FIRST)
        hub.finish_jobs()
    wire.Installation().publish(hub.admin, "run", FAILED)
    if job == "dates":
        hub.finish_jobs()
        store(hub, "s1", FIRST)
    monkeypatch.setattr(run_list, "_save", failing)

    page = hub.admin.get(RUNS).json()

    assert (page["stale"], [run["times_from"] for run in page["items"]] == ["activity"]) == (stale, not stale)
    assert hub.client("read", source="lab").get(RUNS).json()["stale"] == stale
    assert hub.client("read", source="desk").get(RUNS).json()["stale"] == 0
    assert ("not included yet" in words(signed_in(hub).get("/runs"))) == bool(stale)


def test_a_stock_run_has_an_outcome_and_the_labels_of_its_transcripts(hub):
    lab, tags = wire.Installation(), ["execution_id:run", "workflow_id:nightly", "deployment:eu", "ci"]
    store(hub, "s1", FIRST, metadata={"tags": tags, "repo": "acme/orchard"})
    lab.publish(hub.admin, "run", FAILED)
    lab.publish(hub.admin, "cancelled", [wire.node(LAUNCH), wire.gap("invocation_cancelled", LAUNCH)])
    lab.publish(hub.admin, "fine", 2)
    lab.publish(hub.admin, "going", 1, "open")

    def names(**query):
        return sorted(run["execution_id"] for run in listed(hub.admin, **query))

    assert {run["execution_id"]: (run["outcome"], run["agent_count"]) for run in listed(hub.admin)} == {
        "run": ("failed", 1),
        "cancelled": ("stopped", 1),
        "fine": ("succeeded", 2),
        "going": ("running", 1),
    }
    assert hub.admin.get(RUN).json()["labels"] == {
        "workflow": ["nightly"],
        "tag": ["ci", "deployment:eu"],
        "repository": ["acme/orchard"],
    }
    assert (names(failed=True), names(outcome="stopped")) == (["cancelled", "run"], ["cancelled"])
    assert names(tags="ci,deployment:eu") == names(workflow_id="nightly") == ["run"]
    assert names(tags="ci,other") == []


def test_a_withheld_body_is_not_called_lost(hub, user):
    lab = wire.Installation()
    lab.publish(hub.admin, "run", [wire.node(SESSION), wire.gap("body_withheld", SESSION)])
    lab.publish(hub.admin, "lost", [wire.node(wire.ref("s2"))])

    page = words(signed_in(hub).get("/run?source=lab&execution=run&revision=run-r1"))
    report = hub.admin.get("/v1/audit/report", params={"kind": "missing_bodies"}).json()

    assert [finding["execution_id"] for finding in report["items"]] == ["lost"]
    assert "Transcripts withheld 1" in page and "lacks" not in page
    assert "0 not received, 0 deleted, 1 withheld" in shown(user, hub)


# What says where a revision stands among the others, or in the log, moves on.
MOVING = {"is_head", "checkpoint", "hashes"}


def steady(value):
    if isinstance(value, dict):
        return {name: steady(each) for name, each in value.items() if name not in MOVING}
    return list(map(steady, value)) if isinstance(value, list) else value


def pinned_answers(http, revision):
    """From every route that takes a `revision_id`."""
    execution, found = revision.header["run"]["execution_id"], {}
    query = {"revision_id": revision.id, "to_revision_id": revision.id, "to_execution_id": execution}
    names = {"source": "lab", "execution": execution, "source_instance_id": "lab", "execution_id": execution}
    for route in ROUTES:
        accepted = route.query_shape.__struct_encode_fields__ if route.query_shape else ()
        if "revision_id" in accepted:
            path = re.sub(r"\{(\w+)\}", lambda part: names[part[1]], route.path)
            reply = http.get(
                path, params={name: value for name, value in (names | query).items() if name in accepted}
            )
            found[path] = steady(reply.raise_for_status().json())
    return found


class Lab:
    """An installation whose sessions grow, are rewritten, forked, and resumed by other runs."""

    def __init__(self, dice):
        self.dice, self.installation, self.clock = dice, wire.Installation(), 0
        self.files = dict.fromkeys(("s1", "s2", "s3"), b"")
        self.facts = {}

    def write(self, hub, name):
        self.clock += 1
        records = turn(f"{name} at {self.clock}", self.dice.randint(1, 999), self.clock)
        kept = self.files[name] if self.dice.random() < 0.8 else b""
        self.files[name] = kept + own(name, claude("user", f"step {self.clock}"), *records)
        at = self.dice.choice([self.clock] * 4 + [-(10**7), 10**8])
        metadata = {"workflow_id": f"w{self.clock}", "tags": [f"t{self.clock}"]}
        return store(hub, name, self.files[name], at, metadata=metadata)

    def publish(self, hub, execution):
        facts = self.facts.setdefault(execution, [])
        for name in self.dice.sample(sorted(self.files), 2):
            session, launch = wire.ref(name), wire.ref(f"launch-{self.clock}", "invocation")
            facts += [wire.binding(launch, session), wire.capture(session, self.write(hub, name))]
            facts += [wire.membership(launch, execution, attempt=str(self.clock))]
            facts += [wire.gap("invocation_failed", launch)] * (self.dice.random() < 0.6)
        return self.installation.publish(hub.admin, execution, facts)

    def fork(self, hub, name):
        self.clock += 1
        raw = self.files[name] + own(
            f"fork-{self.clock}", spend(f"fork-{self.clock}", 5, at=minute(self.clock))
        )
        store(hub, f"fork-{self.clock}", raw, self.clock)


def test_no_later_version_revision_or_restart_changes_an_answer_about_a_pinned_revision(postgres_url):
    database, key, checks = create_database(postgres_url), b"k" * 32, []
    with running_server(database, master_key=key, run_jobs=False) as server:
        for seed in range(2 * EFFORT):
            hub, dice = Tenant(server), random.Random(seed)
            lab, pinned = Lab(dice), []
            token = hub.token("read", source=dice.choice([None, "lab"]))
            for _ in range(16):
                name = dice.choice(sorted(lab.files))
                match dice.randrange(8):
                    case 0 | 1 | 2:
                        revision = lab.publish(hub, dice.choice(["mon", "tue", "wed"]))
                        pinned.append((revision, pinned_answers(hub.http(token), revision)))
                    case 3 | 4:
                        lab.write(hub, name)
                    case 5:
                        lab.fork(hub, name)
                    case 6:
                        store(hub, name, lab.files[name] + b"{}\n", lab.clock, "desk")
                    case 7:
                        hub.finish_jobs()
            checks += [(token, *each) for each in pinned]
    with running_server(database, master_key=key) as server:
        for token, revision, before in checks:
            assert pinned_answers(server.http(token), revision) == before
    assert len(checks) > 10 and all(len(before) >= 9 for _, _, before in checks)
    assert "session-divided-among-runs" in str(checks) and "'last_error': {" in str(checks)
