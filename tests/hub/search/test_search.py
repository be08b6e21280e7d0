import asyncio
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest

from seshmagic.harnesses.transcript import read_transcript
from seshmagic.hub.admin.resanitising import schedule_outdated
from seshmagic.hub.core.embedded.binaries import postgres_binaries
from seshmagic.hub.derive.words import Hasher
from seshmagic.hub.read.search import service
from seshmagic.hub.read.search import statements as store
from seshmagic.redaction import RULES_VERSION, Redacted
from tests.harnesses.examples import EXAMPLES, ROOT, claude, claude_call, claude_reply, claude_result
from tests.harnesses.transcripts import jsonl
from tests.support import indexed, wire
from tests.support.hub import Tenant, running_server
from tests.support.indexed import minute, prompts
from tests.support.postgres import create_database

PLANTED = {
    "zyxquorvat": ("user", "text"),
    "量子鍵配送": ("assistant", "text"),
    "krazzlefunt": ("assistant", "tool_use"),
    "größenwahnflügel": ("tool_result", "tool_result"),
    "plimbrovexa": ("assistant", "tool_use"),
}
EVENTFUL = jsonl(
    claude("user", "please fix zyxquorvat today"),
    claude_reply("m1", {"type": "text", "text": "これは量子鍵配送です"}),
    claude_call("c1", "Bash", command="grep krazzlefunt"),
    claude_result("c1", "first\ngrößenwahnflügel\nlast", failed=True),
    claude_call("c2", "Write", file_path="/work/orchard/src/plimbrovexa.py", content="pass"),
)
FILLER = "filler " * 40_000


@pytest.fixture(params=[500, 0], ids=["rare", "common"])
def either_plan(request, monkeypatch):
    monkeypatch.setattr(store, "MOST_RARE_BLOCKS", request.param)


def search(hub, q="", http=None, **query):
    hub.finish_jobs()
    return (http or hub.admin).get("/v1/sessions/search", params={"q": q, **query}).raise_for_status().json()


def ids(hub, q="", **query):
    return [hit["session_id"] for hit in search(hub, q, **query)["items"]]


def all_pages(hub, q, **query):
    pages = [search(hub, q, **query)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(search(hub, q, cursor=cursor, **query))
    return [[hit["session_id"] for hit in page["items"]] for page in pages]


def test_planted_words_are_found_with_their_events_and_are_in_no_dump(postgres_url):
    with running_server(url := create_database(postgres_url), run_jobs=False) as server:
        hub = Tenant(server)
        indexed.store(hub, "s1", EVENTFUL)
        indexed.store(hub, "other", prompts("nothing of note"))
        indexed.store(
            hub,
            "document",
            EXAMPLES["gemini-chat"] + jsonl({"id": "x", "type": "user", "content": "vorplexidun"}),
            source_format="gemini-chat",
        )
        assert hub.admin.get("/v1/sessions/search?q=zyxquorvat").json() == {
            "items": [],
            "next_cursor": None,
            "unindexed": 3,
        }
        assert hub.admin.get("/status").json()["unindexed"] == 3

        events = read_transcript("claude-code-jsonl", EVENTFUL).rows.events
        for word, origin in PLANTED.items():
            [hit] = search(hub, word)["items"]
            [match] = hit["matches"]
            assert (hit["session_id"], hit["harness"], hit["source_instance_id"]) == ("s1", "claude", "lab")
            assert match["snippet"][slice(*match["highlight"])] == word
            assert (match["role"], match["kind"]) == origin
            assert word in events[match["event_id"] - 1].text
        assert ids(hub, "vorplexidun") == ["document"]
        assert hub.admin.get("/status").json()["unindexed"] == 0

        dump = subprocess.run([postgres_binaries() / "pg_dump", url], capture_output=True, check=True).stdout
    assert b"runner-7" in dump and b"runner-7".hex().encode() in dump
    for word in (*PLANTED, "vorplexidun", "orchard"):
        assert word.encode() not in dump and word.encode().hex().encode() not in dump


@pytest.mark.parametrize("source_format", EXAMPLES)
def test_every_text_of_every_format_is_found(hub, source_format):
    indexed.store(hub, "s1", EXAMPLES[source_format], source_format=source_format)
    rows = read_transcript(source_format, EXAMPLES[source_format]).rows
    texts = {row.text for row in (*rows.events, *rows.markers)} | {edit.file_path for edit in rows.file_edits}

    phrases = ['"' + text.replace('"', " ") + '"' for text in texts if text and any(map(str.isalnum, text))]

    assert ids(hub, " ".join(phrases)) == ["s1"]
    for call in rows.tool_calls:
        assert ids(hub, tool=call.name) == ["s1"]


def test_all_words_must_occur_in_the_session_however_far_apart(hub, either_plan):
    indexed.store(hub, "both", prompts("alpha", FILLER, FILLER, "omega"))
    indexed.store(hub, "one", prompts("alpha"))

    [hit] = search(hub, "OMEGA alpha")["items"]

    assert (hit["session_id"], [match["event_id"] for match in hit["matches"]]) == ("both", [4, 1])


def test_a_phrase_is_found_behind_any_number_of_near_misses(hub, either_plan):
    misses = [f"refused connection {FILLER}"] * 5
    indexed.store(hub, "late", prompts(*misses, "Connection refused"))
    indexed.store(hub, "never", prompts(*misses, "connection", "refused"), 1)

    assert ids(hub, "connection refused") == ["never", "late"]
    assert ids(hub, '"connection refused"') == ["late"]


def test_a_word_at_the_end_of_a_huge_unfinished_line_is_found(hub):
    indexed.store(hub, "s1", prompts(" ".join(f"w{n}" for n in range(200_000)) + " needle").rstrip())

    assert search(hub, "needle")["items"][0]["matches"][0]["snippet"].endswith("w199999 needle")


def test_two_words_that_share_a_hash_are_told_apart(hub, monkeypatch):
    monkeypatch.setattr(Hasher, "_digest", lambda *_: bytes(8))
    indexed.store(hub, "apples", prompts("apple"))
    indexed.store(hub, "pears", prompts("pear"))

    assert ids(hub, "apple") == ["apples"]


def test_pages_give_every_hit_once_newest_first(hub, either_plan, monkeypatch):
    for number in range(30):
        indexed.store(hub, f"s{number}", prompts("one two" if number % 7 == 0 else "two one"), number // 2)

    assert all_pages(hub, '"one two"', limit=2) == [["s28", "s21"], ["s14", "s7"], ["s0"]]
    assert sorted(map(len, all_pages(hub, "one", limit=15))) == [15, 15]
    monkeypatch.setattr(service, "_MOST_SCANNED_BYTES", 0)
    assert all_pages(hub, '"one two"', limit=2) == [["s28", "s21"], ["s14", "s7"], ["s0"]]


def run_out_of_time_after(monkeypatch, group_count):
    """Each page's time is up while it checks the group of candidates that follows these."""
    timeout, check, pages = asyncio.timeout, service._Finder._check, []

    def noted_timeout(seconds):
        limit = timeout(seconds)
        pages.append((limit, []))
        return limit

    async def check_or_stall(finder, candidates):
        limit, groups = pages[-1]
        groups.append(candidates)
        if len(groups) > group_count:
            limit.reschedule(0)
            await finder._tx.exec_driver_sql("SELECT pg_sleep(3600)")
        return await check(finder, candidates)

    monkeypatch.setattr(service, "asyncio", SimpleNamespace(timeout=noted_timeout, gather=asyncio.gather))
    monkeypatch.setattr(service._Finder, "_check", check_or_stall)
    monkeypatch.setattr(service, "_MOST_SCANNED_BYTES", 0)


def test_a_page_ends_at_its_time_limit_and_the_next_goes_on_from_there(hub, either_plan, monkeypatch):
    for number in range(15):
        indexed.store(hub, f"s{number}", prompts("one two" if number % 7 == 0 else "two one"), number // 2)
    run_out_of_time_after(monkeypatch, 3)

    assert all_pages(hub, '"one two"', limit=2) == [["s14"], [], ["s7"], [], ["s0"]]
    assert not hub.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")


def test_a_page_outlasts_its_usual_time_until_it_has_a_hit(hub, either_plan, monkeypatch):
    for number in range(16):
        indexed.store(hub, f"s{number}", prompts("one two" if number % 7 == 0 else "two one"), number)
    monkeypatch.setattr(service, "PAGE_SECONDS", 0)
    monkeypatch.setattr(service, "_MOST_SCANNED_BYTES", 0)

    assert all_pages(hub, '"one two"', limit=5) == [["s14"], ["s7"], ["s0"]]


def test_a_rare_phrase_is_found_in_any_block_of_a_long_session(hub, either_plan):
    filler = [f"two one {number} " + "x" * 100_000 for number in range(12)]
    for at in (0, 5, 6, 12):
        indexed.store(hub, f"s{at}", prompts(*filler[:at], "one two", *filler[at:]), at)
    for number in range(20, 24):
        indexed.store(hub, f"s{number}", prompts("two one"), number)

    pages = all_pages(hub, '"one two"', limit=1)
    [hit] = hub.admin.get("/v1/sessions/search", params={"q": '"one two"', "limit": 1}).json()["items"]

    assert (pages, hit["matches"][0]["line"]) == ([["s12"], ["s6"], ["s5"], ["s0"]], 13)


def test_a_search_that_gets_through_no_session_in_time_is_refused(hub, monkeypatch):
    indexed.store(hub, "s1", prompts("one two"))
    hub.finish_jobs()
    run_out_of_time_after(monkeypatch, 0)

    reply = hub.admin.get("/v1/sessions/search", params={"q": '"one two"'})

    assert reply.status_code == 503 and "fewer phrases" in reply.text


def test_of_64_phrases_the_first_that_is_absent_spares_the_others(hub, either_plan, monkeypatch):
    phrases = [f"{first} {second}" for first in "abcdefgh" for second in "stuvwxyz"]
    indexed.store(hub, "all", prompts(*phrases))
    indexed.store(hub, "all but the last", prompts(*phrases[:-1]))
    indexed.store(hub, "none", prompts(*(phrase[::-1] for phrase in phrases)))
    looked_for, find_matches = Counter(), service.Checker.find_matches

    async def counted(checker, checks):
        looked_for.update(check.candidate.version.session_id for check in checks)
        await find_matches(checker, checks)

    monkeypatch.setattr(service.Checker, "find_matches", counted)
    [hit] = search(hub, " ".join(f'"{phrase}"' for phrase in phrases))["items"]

    assert (hit["session_id"], [match["term"] for match in hit["matches"]]) == ("all", phrases)
    assert looked_for == {"all": 64, "all but the last": 64, "none": 1}


def test_each_filter_narrows_a_search(hub, either_plan):
    metadata = {"repo": "acme/orchard", "model": "alias", "tags": ["nightly"]}
    indexed.store(hub, "s1", EVENTFUL, 10, metadata=metadata)
    indexed.store(
        hub, "s2", prompts("fix Bash plimbrovexa.py"), 0, source="desk", harness="other", started_at=minute(0)
    )
    wire.Installation().publish(hub.admin, "run-1", [wire.node(wire.ref(name)) for name in ("s1", "s2")])

    assert ids(hub, "fix") == ["s1", "s2"]
    for query in (
        {"source_instance_id": "lab"},
        {"harness": "claude"},
        {"execution_id": "run-1"},
        {"repo": "acme/orchard"},
        {"model": "alias"},
        {"model": "opus"},
        {"tags": "nightly"},
        {"tool": "bash"},
        {"file": "src/plimbrovexa.py"},
        {"file": "/work/orchard/src/plimbrovexa.py"},
        {"since": minute(5)},
        {"until": minute(-5)},
    ):
        assert ids(hub, "fix", **query) == ids(hub, **query) == ["s1"], query
    for query in ({"execution_id": "run-2"}, {"model": "op"}, {"tool": "Read"}, {"file": "vexa.py"}):
        assert ids(hub, "fix", **query) == ids(hub, **query) == [], query


def test_a_session_that_came_by_both_routes_is_one_hit(hub):
    body = indexed.store(hub, "s1", prompts("shared"))
    wire.upload_batch(hub.admin, body)
    assert [hit["source_instance_id"] for hit in search(hub, "shared")["items"]] == ["lab"]

    wire.upload_batch(
        hub.admin, body | {"raw": body["raw"] + prompts("later").decode(), "last_activity_at": minute(1)}
    )

    assert ids(hub, "later") == ids(hub, "shared") == ["s1"]


def test_a_search_stays_within_its_tenant_source_and_scope(hub, either_plan):
    indexed.store(hub, "ours", EVENTFUL)
    indexed.store(hub, "desk", EVENTFUL, source="desk")
    indexed.store(neighbour := hub.neighbour(), "theirs", EVENTFUL)
    metadata_only = hub.client("metadata")

    assert ids(neighbour, "zyxquorvat") == ["theirs"]
    assert ids(hub, "zyxquorvat", http=hub.client("read", source="lab")) == ["ours"]
    assert len(ids(hub, http=metadata_only)) == 2
    for query in ("q=zyxquorvat", "tool=Bash", "file=plimbrovexa.py"):
        assert metadata_only.get(f"/v1/sessions/search?{query}").status_code == 401
    reads = (
        "SELECT subject ->> 'session_id' FROM audit_entries WHERE tenant_id = :id AND action = 'text_read'"
    )
    assert hub.sql(reads, id=hub.id) == [("ours",)]


def test_appended_words_are_found_and_deleted_ones_are_not(hub):
    first = indexed.store(hub, "s1", prompts("kept"))
    assert ids(hub, "regretted") == []
    second = indexed.store(hub, "s1", first["raw"].encode() + prompts("regretted"), 1)
    assert ids(hub, "kept regretted") == ["s1"]

    wire.delete(hub.admin, second).raise_for_status()

    assert hub.admin.get("/v1/sessions/search?q=regretted").json()["items"] == []
    assert (ids(hub, "regretted"), ids(hub, "kept")) == ([], ["s1"])


def test_sanitising_again_removes_a_secret_from_hits_and_snippets(hub, monkeypatch):
    secret = "ghp_" + "Zq8vK2mX7pL4nR9tW3yB6cD1fG5hJ0sAeUiO"
    with monkeypatch.context() as older_rules:
        older_rules.setattr("seshmagic.hub.ingest.sanitising.redact", lambda data, *_: Redacted(data, {}))
        indexed.store(hub, "s1", prompts(f"use {secret} now"))
    assert ids(hub, secret) == ["s1"]

    ours = "copy_key IN (SELECT key FROM copies WHERE tenant_id = :id)"
    hub.sql(f"UPDATE versions SET sanitiser_version = {RULES_VERSION - 1} WHERE {ours}", id=hub.id)
    hub.server.call(schedule_outdated(hub.server.hub))

    assert ids(hub, secret) == []
    assert search(hub, "now")["items"][0]["matches"][0]["snippet"] == "use [REDACTED] now"


@pytest.mark.parametrize(
    "query", ["q=%00", "q=...", "q=a&cursor=AAAA", "q=a&limit=0", "tool=", "q=a&since=x"]
)
def test_a_bad_query_is_refused(hub, query):
    assert hub.admin.get(f"/v1/sessions/search?{query}").status_code == 400


def test_the_command_shows_where_each_word_was_said_and_obeys_no_escape(hub, user):
    indexed.store(hub, "s1", EVENTFUL + prompts("title \x1b]0;owned\x07 set"), 1)
    indexed.store(hub, "s2", prompts("set the title"))
    hub.finish_jobs()
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)

    shown = user.run("search", "grossenwahnflugel", "title", "--tool", "Bash")

    assert "claude s1" in shown.out and "event 4, Bash output: first größenwahnflügel last" in shown.out
    assert "\x1b" not in shown.out and "owned" in shown.out
    assert "raise --limit" in user.run("search", "title", "-n", "1").err
    assert [
        hit["session_id"] for hit in user.run("search", "--phrase", "the", "title", "--json").json["items"]
    ] == ["s2"]
    assert user.run("search", "absent").err == "No sessions found.\n"
    assert user.run("search").status == 2


def test_words_that_one_snippet_shows_share_it(hub, client, user):
    indexed.store(hub, "s1", prompts("then the connection was refused" + " again" * 40 + " by the proxy"))
    hub.finish_jobs()
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)

    [hit] = client.search("refused the proxy").items

    found = [[part for part, is_found in each.parts() if is_found] for each in hit.snippets()]
    assert found == [["the", "refused"], ["proxy"]]
    assert hit.snippets()[0].parts()[0] == ("then ", False)
    assert user.run("search", "connection", "refused").out.count("then the connection was refused") == 1


def test_a_pushed_line_that_is_dated_before_the_last_is_found(hub, user, tmp_path):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    log = tmp_path / f"{ROOT}.jsonl"
    lines = [claude("user", word, timestamp=minute(at)) for word, at in (("one", 0), ("two", 9), ("late", 5))]

    for count in (2, 3):
        log.write_bytes(jsonl(*lines[:count]))
        assert user.run("push", str(log)).status == 0

    assert ids(hub, "late") == [ROOT]
