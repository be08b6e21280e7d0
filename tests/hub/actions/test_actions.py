import pytest

from seshmagic.hub.admin.tokens import create_token
from seshmagic.hub.derive import extracting, risk_rules
from seshmagic.hub.derive.extracting import schedule_extractions
from seshmagic.protocol.actions import RuleChange
from seshmagic.protocol.errors import Malformed, NotFound
from seshmagic.protocol.replies import Grant
from tests.actions.calls import bash, claude_call
from tests.harnesses.transcripts import jsonl
from tests.support import wire
from tests.support.hub import Tenant
from tests.support.indexed import minute, store
from tests.support.reading import connect, spend

PULL = "https://github.com/acme/orchard/pull/17"


def put(hub, records, session_id="s", **options):
    return store(hub, session_id, jsonl(*records), **options)


def texts(client, **filters):
    return [action.text for action in client.actions.list(**filters).items]


def figures(client, group_by="tool", **filters):
    report = client.actions.tools(group_by, **filters)
    return {each.key: (each.call_count, each.error_count, each.denied_count) for each in report.items}


def test_actions_are_listed_newest_first_with_their_place(hub, client):
    records = [
        *bash("ls"),
        *bash("git push -f", "no", failed=True, toolDenialKind="user-rejected"),
        *claude_call("Read", {"file_path": ".env"}),
        *bash("git commit -m Fix", "[main abc1234] Fix"),
        *bash("gh pr create --fill", PULL),
        *bash("echo 'open"),
    ]
    put(hub, records, metadata={"git_remote": "git@github.com:acme/orchard.git"})

    risks = client.actions.list(kind="risk")

    assert [(each.rule, each.severity, each.outcome, each.event_id, each.text) for each in risks.items] == [
        ("secret_read", "medium", "succeeded", 5, ".env"),
        ("force_push", "high", "denied", 3, "git push -f"),
    ]
    assert {(each.harness, each.session_id, each.source_instance_id) for each in risks.items} == {
        ("claude", "s", "lab")
    }
    assert (risks.unindexed, risks.unparsed_commands) == (0, 1)
    assert (
        texts(client, severity="high")
        == texts(client, kind="command", permission="denied")
        == ["git push -f"]
    )
    assert [each.url for each in client.actions.list().items if each.url] == [
        PULL,
        "https://github.com/acme/orchard/commit/abc1234",
    ]
    assert texts(client, since=risks.items[1].at, until=risks.items[0].at, kind="command") == ["git push -f"]
    paged, cursor = [], None
    for _ in range(5):
        page = client.actions.list(limit=2, cursor=cursor)
        paged, cursor = paged + page.items, page.next_cursor
    assert (paged, cursor) == (client.actions.list().items, None)


def test_text_needs_the_read_scope_and_reading_it_is_logged(hub, client):
    put(hub, bash("deployctl --zebra; rm -rf /srv", "error: zebra", failed=True))
    put(hub, bash("ls theirs"), "t", source="other")
    listing = hub.client("metadata")

    for path in ("/v1/actions", "/v1/tools"):
        reply = listing.get(path)
        assert reply.json()["items"]
        assert "zebra" not in reply.text and "deployctl" not in reply.text
    assert listing.get("/v1/tools?group_by=command").status_code == 401
    reads = (
        "SELECT subject ->> 'session_id' FROM audit_entries WHERE tenant_id = :id AND action = 'text_read'"
    )
    assert hub.sql(reads, id=hub.id) == []
    bound = hub.client("read", source="other").get("/v1/actions").json()
    assert [each["text"] for each in bound["items"]] == ["ls theirs"]
    assert hub.sql(reads, id=hub.id) == [("t",)]
    assert hub.neighbour().admin.get("/v1/actions").json()["items"] == []
    assert not [row for row in hub.sql("SELECT sealed FROM facts") if b"zebra" in row.sealed]


def test_a_growing_session_is_extracted_only_where_it_grew(hub, client):
    records = [*bash("cat .env", "x" * 20_000), *bash("make", "error: no", failed=True)]
    records += bash("scp a example.org:")
    raw = jsonl(*records)
    stored = "SELECT sealed FROM facts WHERE tenant_id = :id AND number = 1"

    put(hub, records[:3])
    assert [each.outcome for each in client.actions.list(kind="command").items] == [None, "succeeded"]
    first = hub.sql(stored, id=hub.id)
    for at, size in enumerate([len(jsonl(*records[:4])) - 1, len(raw) - 20, len(raw)], 1):
        store(hub, "s", raw[:size], at)
        assert figures(client)["Bash"][1] == 1

    assert [each.outcome for each in client.actions.list(kind="command").items] == [
        "succeeded",
        "failed",
        "succeeded",
    ]
    assert [each.rule for each in client.actions.list(kind="risk").items] == ["secret_upload", "secret_read"]
    assert hub.sql(stored, id=hub.id) == first


def test_copied_history_counts_once_and_passes_to_the_fork_when_the_original_goes(hub, client):
    history = [*bash("git commit -m Fix", "[main abc1234] Fix"), *bash("make", "error: no", failed=True)]
    copied = [record | {"sessionId": "fork", "forkedFrom": {"sessionId": "s"}} for record in history]
    put(hub, [*copied, *bash("ls", session="fork")], "fork")
    assert figures(client) == {"Bash": (3, 1, 0)}
    original = put(hub, history)
    wire.upload_batch(hub.admin, original)

    def commits():
        return [
            (each.session_id, each.source_instance_id) for each in client.actions.list(kind="commit").items
        ]

    assert commits() == [("s", "lab")]
    assert figures(client) == {"Bash": (3, 1, 0)}
    assert figures(client, session_id="fork") == {"Bash": (1, 0, 0)}
    wire.delete(hub.admin, original).raise_for_status()
    assert commits() == [("fork", "lab")]
    assert figures(client) == {"Bash": (3, 1, 0)}


@pytest.mark.parametrize(("original", "fork"), [("a", "b"), ("b", "a")])
def test_a_resumed_original_keeps_the_calls_and_requests_that_a_fork_copied(hub, client, original, fork):
    history = [*bash("git commit -m Fix", "[main abc1234] Fix"), spend("a", 7)]
    for session_id, later, at in ((original, [], 1), (fork, bash("ls"), 2), (original, bash("pwd"), 3)):
        records = [record | {"sessionId": session_id} for record in history + later]
        put(hub, records, session_id, at=at, started_at=minute(0))

    rows = hub.admin.get("/v1/export/requests").json()["items"]
    assert [row["session_id"] for row in rows if row["output_tokens"] == 7] == [original]
    assert [each.session_id for each in client.actions.list(kind="commit").items] == [original]


def test_search_finds_the_session_that_made_it_and_not_one_that_printed_it(hub, client):
    put(hub, [*bash("git commit -m Fix", "[main abc12345] Fix"), *bash("gh pr create", PULL)])
    put(hub, [*bash("git log --oneline", "abc12345 Fix"), *bash("gh pr view", PULL)], "reader")

    def found(words="", **filters):
        hits = client.search(words, **filters).items
        return [(hit.session_id, each.event_id) for hit in hits for each in hit.made]

    for sha in ("abc1234", "ABC12345", "abc12345" + "0" * 32):
        assert found(commit=sha) == found("Fix", commit=sha) == [("s", 1)]
    assert found(pull_request=f"{PULL}/files") == [("s", 3)]
    assert (
        found(commit="abc12346") == found(pull_request=f"{PULL}0") == found("zebra", commit="abc1234") == []
    )
    for wrong in ({"commit": "abc"}, {"pull_request": "17"}):
        with pytest.raises(Malformed):
            client.search(**wrong)


def test_search_finds_a_commit_in_the_copy_of_the_owner_or_team_that_is_asked_for(hub, client):
    records = bash("git commit -m Fix", "[main abc12345] Fix")
    for source in "ada", "bob":
        hub.assign(source, owner=f"{source}@example.com", team=source)
        put(hub, records, source=source)

    for whose in {"owner": "bob@example.com"}, {"team": "bob"}:
        assert [hit.source_instance_id for hit in client.search(commit="abc1234", **whose).items] == ["bob"]


def test_a_pull_request_costs_its_share_of_the_session_and_its_subagents(hub, client):
    before = [*bash("ls"), *claude_call("Agent", {}, toolUseResult={"agentId": "x"})]
    helper = [record | {"isSidechain": True, "agentId": "x"} for record in bash("ls")]
    first = [*before, *bash("gh pr create", PULL)]
    put(hub, [*first, *bash("gh pr create", f"{PULL}0"), *bash("ls")])
    put(hub, helper, "agent-x")
    copied = [record | {"sessionId": "fork", "forkedFrom": {"sessionId": "s"}} for record in first]
    put(hub, [*copied, *bash("gh pr create", f"{PULL}1", session="fork")], "fork")

    listed = client.actions.pull_requests().items

    assert [(each.opened.url, each.request_count) for each in listed] == [
        (f"{PULL}1", 1),
        (f"{PULL}0", 2),
        (PULL, 4),
    ]
    assert listed[0].cost_usd == pytest.approx((1000 * 3 + 100 * 15) / 1e6)
    assert sum(each.cost_usd for each in listed) == pytest.approx(client.usage.totals().total.cost_usd)


def test_a_session_that_moves_to_another_source_is_charged_to_its_pull_requests_once(hub, client):
    first = [*bash("ls"), *bash("gh pr create", PULL), *bash("ls")]
    put(hub, first, source="desk")
    put(hub, [*first, *bash("gh pr create", f"{PULL}0")], source="lab")

    listed = client.actions.pull_requests().items

    assert [(each.opened.url, each.request_count) for each in listed] == [(f"{PULL}0", 1), (PULL, 3)]


def test_an_action_that_a_rewrite_dropped_is_printed_with_its_version(hub, user):
    dropped = put(hub, bash("git commit -m Fix", "[main abc1234] Fix"))
    latest = put(hub, bash("ls"), at=1)
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)

    for command in (["actions"], ["search", "--commit", "abc1234"]):
        said = user.run(*command).out
        assert f"version {wire.hash_of(dropped)}" in said and wire.hash_of(latest) not in said


def test_a_resumed_session_s_commits_belong_to_the_run_that_made_them(hub, client, user):
    lab, records, agent = wire.Installation(), [], wire.ref("s")
    for run, sha, day in (("monday", "aaa1111", "2026-09-14"), ("tuesday", "bbb2222", "2026-09-15")):
        records += bash(f"git commit -m {run}", f"[main {sha}] {run}", day=day)
        body = wire.envelope("s", jsonl(*records).decode(), f"{day}T23:59:59Z")
        wire.upload(hub.admin, body).raise_for_status()
        capture = {"node": agent, "availability": "present", "receipt_sequence": 0, "evidence": wire.proof()}
        capture |= {"destination": "remote", "transcript_revision": wire.hash_of(body)}
        lab.publish(hub.admin, run, [wire.node(agent), {"kind": "capture", "payload": capture}])
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)

    def shas(*command):
        return [each["sha"] for each in user.run(*command, "--json").json["made"]]

    assert (shas("runs", "show", "monday"), shas("runs", "show", "tuesday")) == (["aaa1111"], ["bbb2222"])
    assert shas("sessions", "show", "s") == ["bbb2222", "aaa1111"]
    assert "run monday: commit aaa1111  monday" in user.run("search", "--commit", "aaa1111").out
    assert "git commit -m tuesday" in user.run("actions", "--run", "tues").out
    assert user.run("tools", "--run", "monday", "--json").json["items"][0]["call_count"] == 1


def test_another_source_changes_nothing_for_a_bound_token(hub, client):
    records = bash("rm -rf /srv")
    put(hub, records, source="z")
    with connect(hub, hub.token("read", source="z")) as bound:
        before = bound.actions.list(), bound.actions.tools()
        put(hub, records, source="a")

        assert (bound.actions.list(), bound.actions.tools()) == before
    assert [each.source_instance_id for each in client.actions.list(kind="risk").items] == ["z"]
    hub.assign("a", owner="ada@example.com", team="red")
    for whose in ({"source_instance_id": "a"}, {"owner": "ada@example.com"}, {"team": "red"}):
        assert (len(texts(client, kind="risk", **whose)), figures(client, **whose)) == (
            1,
            {"Bash": (1, 0, 0)},
        )


def test_a_clock_in_the_future_does_not_keep_an_action_on_top(hub, client):
    put(hub, bash("ls", day="2999-01-01"))

    assert client.actions.list().items[0].at.year < 2999


def test_tools_are_added_up_by_tool_server_and_command(hub, client):
    records = [
        *bash("pytest a", "Error: port 3000 is in use", failed=True, day="2026-09-01"),
        *bash("cd api && pytest b", "Error: port 8080 is in use", failed=True),
        *bash("make", "no", failed=True, toolDenialKind="permission-rule"),
        *claude_call("mcp__jira__search", {}),
        *claude_call("mcp__jira__create", {}, "cannot", failed=True),
    ]
    put(hub, records)

    assert figures(client) == {
        "Bash": (3, 2, 1),
        "mcp__jira__search": (1, 0, 0),
        "mcp__jira__create": (1, 1, 0),
    }
    assert figures(client, "server") == {"jira": (2, 1, 0)}
    assert figures(client, "command") == {"pytest": (2, 2, 0), "make": (1, 0, 1)}
    assert figures(client, "command", until="2026-09-02T00:00:00Z") == {"pytest": (1, 1, 0)}
    assert figures(client, until="2026-01-01T00:00:00Z") == {}
    most = client.actions.tools().items[0]
    assert (most.timed_count, most.total_duration_ms, most.mean_duration_ms) == (2, 4000, 2000)
    assert [(each.text, each.count) for each in most.commonest_errors] == [("Error: port … is in use", 2)]


def test_a_tenant_turns_a_rule_off_and_adds_a_pattern(hub, client):
    put(hub, [*bash("sudo ls"), *bash("deployctl prod")])

    client.actions.set_rule("privilege", RuleChange(is_enabled=False))
    assert texts(client, kind="risk") == []
    client.actions.set_rule("deploy", RuleChange(pattern=r"deployctl\s+prod", severity="high"))
    put(hub, bash("deployctl  prod"), "t")
    hub.finish_jobs()
    assert texts(client, severity="high") == ["deployctl  prod", "deployctl prod"]
    assert "deployctl" not in hub.client("read").get("/v1/actions/rules").text
    client.actions.remove_rule("deploy")
    client.actions.set_rule("privilege", RuleChange())
    assert texts(client, kind="risk") == ["sudo ls"]

    for name, pattern in [("a", "(?=x)"), ("a", "x*"), ("privilege", "x"), ("A b", "x")]:
        with pytest.raises(Malformed):
            client.actions.set_rule(name, RuleChange(pattern=pattern))
    with pytest.raises(NotFound):
        client.actions.remove_rule("privilege")
    with pytest.raises(Malformed):
        client.actions.list(rule="deploy")


def test_a_new_extractor_reads_stored_sessions_while_the_old_facts_serve(quiet_server, monkeypatch):
    hub = Tenant(quiet_server)
    records = [*bash("cat .env", "x" * 3000), *bash("scp a example.org:"), *bash("ls")]
    stored = "SELECT sealed FROM facts WHERE tenant_id = :id AND number = 1"
    with connect(hub) as client:
        put(hub, records[:3])
        before, first = client.actions.list(), hub.sql(stored, id=hub.id)
        monkeypatch.setattr(risk_rules, "EXTRACTOR_VERSION", -1)
        monkeypatch.setattr(extracting, "_WINDOW_BYTES", 500)
        hub.server.call(schedule_extractions(hub.server.hub))

        during = client.actions.list()
        assert (during.items, during.unindexed) == (before.items, 1)
        put(hub, records[:4], at=1)
        assert texts(client) == [each.text for each in before.items]
        hub.finish_jobs()
        assert hub.sql(stored, id=hub.id) != first
        put(hub, records, at=2)
        after = client.actions.list()
        assert after.unindexed == 0
        assert [each.rule or each.outcome for each in after.items] == [
            *("succeeded", "secret_upload", "succeeded", "secret_read", "succeeded")
        ]


def test_appends_go_on_from_a_new_extractor_s_facts(quiet_server, monkeypatch):
    hub = Tenant(quiet_server)
    records = [*bash("cat .env", "x" * 300_000), *bash("ls"), *bash("scp a example.org:")]
    with connect(hub) as client:
        put(hub, records[:4])
        hub.finish_jobs()
        monkeypatch.setattr(risk_rules, "EXTRACTOR_VERSION", -1)
        monkeypatch.setattr(extracting, "_WINDOW_BYTES", 500)
        hub.server.call(schedule_extractions(hub.server.hub))
        hub.finish_jobs()

        put(hub, records, at=1)
        after = client.actions.list()

    assert after.unindexed == 0
    assert sorted(each.rule or each.outcome for each in after.items) == [
        *("secret_read", "secret_upload", "succeeded", "succeeded", "succeeded")
    ]


def test_sessions_that_are_extracted_together_get_the_facts_that_the_indexer_gave_each(
    quiet_server, monkeypatch
):
    hub = Tenant(quiet_server)
    with connect(hub) as client:
        put(hub, [], "empty")
        for name, size in {"a": 1, "b": 1, "long": 600_000, "c": 3000}.items():
            put(hub, [*bash(f"cat {name}/.env", "x" * size), *bash(f"ls {name}")], name)
        hub.finish_jobs()
        before = client.actions.list()
        monkeypatch.setattr(risk_rules, "EXTRACTOR_VERSION", -1)
        monkeypatch.setattr(extracting, "_WINDOW_BYTES", 5000)
        hub.server.call(schedule_extractions(hub.server.hub))
        assert client.actions.list().unindexed >= 4
        hub.finish_jobs()

        assert client.actions.list() == before and len(before.items) == 12


@pytest.mark.parametrize("few", [0, 1000])
def test_a_narrowed_list_is_the_same_for_few_readings_and_for_many(hub, client, monkeypatch, few):
    monkeypatch.setattr("seshmagic.hub.read.actions.listing._FEW_READINGS", few)
    put(hub, bash("ls ours"))
    put(hub, bash("echo 'theirs"), "t", source="other")

    bound = hub.http(hub.token("read", source="lab")).get("/v1/actions").json()

    assert ([each["text"] for each in bound["items"]], bound["unparsed_commands"]) == (["ls ours"], 0)
    assert (texts(client, session_id="t"), texts(client, session_id="none")) == (["echo 'theirs"], [])


def test_facts_are_scrubbed_and_erased_with_their_session(hub, client):
    put(hub, bash("deployctl --pass tangerine42"))
    assert figures(client)

    hub.admin.post("/v1/redaction/rules", json={"text": "tangerine42"}).raise_for_status()
    hub.finish_jobs()
    assert texts(client) == ["deployctl --pass [REDACTED]"]
    client.erasures.erase("claude", "s")
    assert (texts(client), figures(client)) == ([], {})
    assert hub.sql("SELECT * FROM facts WHERE tenant_id = :id", id=hub.id) == []


def test_a_token_that_reads_one_source_and_lists_all_gets_only_that_source_s_text(hub):
    put(hub, bash("ls ours", "error: ours", failed=True))
    put(hub, bash("ls theirs", "error: theirs", failed=True), "t", source="other")
    grants = [Grant("metadata"), Grant("read", "lab")]
    token = hub.server.call(create_token(hub.server.hub, hub.name, grants)).secret

    with connect(hub, token) as mixed:
        assert texts(mixed) == [None, "ls ours"]
        assert mixed.actions.tools().items[0].commonest_errors is None
        assert figures(mixed, "command") == {"ls": (1, 1, 0)}
