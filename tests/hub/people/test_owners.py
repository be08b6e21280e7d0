"""Owners, teams and people, by the commands that an admin uses."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from seshmagic.hub.read import relations
from tests.support import wire
from tests.support.reading import own, spend

ADA, BOB = "ada@example.com", "bob@example.com"


def send(hub, source, name, output=1):
    at = datetime.now(UTC).isoformat()
    body = wire.envelope(name, own(name, spend(name, output, "claude-opus-4-5", at)).decode())
    wire.upload(hub.admin, body, source).raise_for_status()
    return body


def sessions(http):
    return sorted(
        item["session_id"] for item in http.get("/v1/sessions/corpus").raise_for_status().json()["items"]
    )


def test_limits_repeat_and_add_up(hub, admin):
    for name in "abcde":
        send(hub, name, name)
    admin("sources", "set", "c", "--owner", "Ada@Example.com")
    admin("sources", "set", "d", "--team", "red")

    limits = "--source", "a", "--source", "b", "--team", "red", "--owner", ADA
    made = admin("token", "create", "--scope", "read", *limits)

    assert sessions(hub.http(made["token"])) == ["a", "b", "c", "d"]
    assert sessions(hub.http(admin("token", "create", "--for", ADA)["token"])) == ["c"]


def test_people_who_ask_at_once_share_statements_but_not_answers(hub):
    def ask(name):
        paths = "/v1/sessions/corpus", "/v1/sessions/search?q=done", "/v1/usage?group_by=owner", "/v1/sources"
        texts = [clients[name].get(path).raise_for_status().text for path in paths]
        found = [other for other in clients if clients[name].get(f"/v1/sessions/{other}/raw").is_success]
        return found, {frozenset(re.findall(r"person\d", text)) for text in texts}

    clients = {}
    for name in ("person1", "person2", "person3"):
        hub.assign(name, owner=f"{name}@example.com")
        send(hub, name, name)
        clients[name] = hub.client("read", owner=f"{name}@example.com")
    hub.finish_jobs()
    ask("person1")
    built = set(relations._built)

    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(ask, [*clients] * 4))

    assert answers == [([name], {frozenset([name])}) for name in clients] * 4
    assert set(relations._built) == built


def test_an_owner_or_a_team_cannot_limit_writing_or_administering(hub, admin, user):
    for scope in ("capture", "write", "admin", "audit"):
        assert user.run("token", "create", "--scope", scope, "--team", "red").status == 1
    assert user.run("sources", "enrol", "lab", "--owner", "ada").status == 2
    assert "no source is named lba" in user.run("sources", "set", "lba", "--team", "red").err
    assert len(admin("token", "list")["items"]) == 1


def test_a_move_takes_effect_at_once_on_cached_pages_too(hub):
    hub.assign("lab", team="red")
    send(hub, "lab", "s1")
    wire.Installation().publish(hub.admin, "run", [wire.node(wire.ref("s1"))])
    red, blue = hub.client("read", team="red"), hub.client("read", team="blue")
    revision = red.get("/v1/workflow-runs/lab/run").json()["revision_id"]
    paths = ["/v1/sessions/s1/events", f"/v1/workflow-runs/lab/run/sessions?revision_id={revision}"] * 3

    def statuses():
        return [{http.get(path).status_code for path in paths} for http in (red, blue)]

    assert statuses() == [{200}, {404}]
    # As by another process, which cannot clear this one's caches.
    hub.sql("UPDATE sources SET team = 'blue' WHERE tenant_id = :id", id=hub.id)
    assert statuses() == [{404}, {200}]


def test_a_session_keeps_its_first_owner_and_usage_follows(hub, admin):
    send(hub, "lab", "early", 1)
    admin("sources", "set", "lab", "--owner", ADA, "--team", "red")
    send(hub, "lab", "hers", 10)
    admin("sources", "set", "lab", "--owner", "")
    send(hub, "lab", "pooled", 100)
    admin("sources", "enrol", "lab", "--owner", BOB, "--team", "blue")
    send(hub, "lab", "his", 1_000_000)
    send(hub, "other", "nobodys", 10_000)
    admin("budgets", "set", "30", "--team", "blue")
    admin("budgets", "set", "20", "--owner", BOB)
    admin("budgets", "set", "20", "--owner", ADA)

    groups = admin("usage", "--by", "owner,team")["items"]

    assert sessions(hub.client("read", owner=ADA)) == ["early", "hers"]
    assert [(*each["keys"], each["usage"]["output_tokens"]) for each in groups] == [
        (ADA, "blue", 11),
        (BOB, "blue", 1_000_100),
        (None, None, 10_000),
    ]
    assert {each["session_id"] for each in admin("sessions", "list", "--owner", BOB)["items"]} == {
        "his",
        "pooled",
    }
    assert admin("usage", "--team", "blue", "--owner", ADA.upper())["total"]["usage"]["output_tokens"] == 11
    assert admin("usage", "--team", "red")["items"] == []

    def findings(http, whose=""):
        found = http.get(f"/v1/audit/findings?kind=budget_exceeded,budget_nearly_spent&{whose}").json()[
            "items"
        ]
        return [(each["kind"], each["detail"].partition(" has")[0]) for each in found]

    assert findings(hub.admin) == [("budget_exceeded", f"owner {BOB}"), ("budget_nearly_spent", "team blue")]
    assert findings(hub.client("read", team="blue")) == [("budget_nearly_spent", "team blue")]
    assert findings(hub.admin, "team=blue") == [("budget_nearly_spent", "team blue")]
    assert findings(hub.admin, f"owner={BOB}") == [("budget_exceeded", f"owner {BOB}")]


def test_a_removal_ends_every_token_of_a_person_and_the_log_still_names_them(hub, admin, user):
    laptop = admin("sources", "enrol", "lab", "--owner", ADA)["SESHMAGIC_TOKEN"]
    hers, his = (admin("token", "create", "--for", email, "--scope", "read")["token"] for email in (ADA, BOB))
    wire.upload(hub.http(laptop), wire.envelope("s1")).raise_for_status()
    wire.read_raw(hub.http(hers)).raise_for_status()
    admin("audit", "verify")
    assert user.run("people", "remove", ADA).status != 0

    assert len(admin("people", "remove", ADA, "--yes")["revoked"]) == 2

    assert [hub.http(each).get("/v1/whoami").status_code for each in (laptop, hers, his)] == [401, 401, 200]
    people = admin("people", "list")["items"]
    assert [(p["email"], bool(p["removed_at"]), p["sources"], len(p["tokens"])) for p in people] == [
        (ADA, True, ["lab"], 0),
        (BOB, False, [], 1),
    ]
    entries = admin("audit", "log", "--session", "s1")["items"]
    assert [(each["action"], each["actor_name"]) for each in entries] == [
        ("text_read", ADA),
        ("version_stored", "lab"),
    ]
    assert ADA in user.run("audit", "log", "--actor", ADA).out
    admin("audit", "verify")
    assert user.run("people", "remove", "nobody@example.com", "--yes").status == 1


def test_a_removal_ends_the_tokens_that_they_minted_for_nobody(hub, admin):
    def mint(by, grant, **holder):
        return hub.http(by).post("/v1/tokens", json={"grants": [grant], **holder}).json()["secret"]

    hers = mint(hub.admin_token, {"scope": "admin"}, person=ADA)
    spare, in_use = (mint(hers, {"scope": "admin"}) for _ in range(2))
    by_spare, his = mint(spare, {"scope": "read"}), mint(hers, {"scope": "read"}, person=BOB)
    machine = mint(hers, {"scope": "capture", "source_instance_id": "lab"})

    removal = admin("people", "remove", ADA, "--yes", "--token", in_use)

    working = [hub.http(each).get("/v1/whoami") for each in (hers, spare, by_spare, in_use, his, machine)]
    assert [reply.status_code for reply in working] == [401] * 3 + [200] * 3
    assert removal["kept"] == sorted(reply.json()["id"] for reply in working[3:])


def test_the_first_client_gets_no_grant_that_it_cannot_decode(hub):
    http = hub.client("read", team="red")

    grants = http.get("/v1/whoami", headers={"User-Agent": "seshmagic"}).json()["grants"]

    assert grants == [{"scope": "read", "source_instance_id": "team red"}]
    assert http.get("/v1/whoami").json()["grants"] == [{"scope": "read", "team": "red"}]


def test_a_team_from_a_list_with_crlf_is_the_same_team_to_every_command(hub, admin):
    send(hub, "lab", "s1", output=1000)
    team = "--team", "red \r"
    admin("sources", "set", "lab", *team)

    token = admin("token", "create", "--scope", "read", *team)["token"]
    admin("budgets", "set", "5", *team)

    assert sessions(hub.http(token)) == ["s1"]
    assert len(admin("sessions", "list", *team)["items"]) == 1
    assert [each["name"] for each in hub.admin.get("/v1/budgets").json()["items"]] == ["red"]
    admin("budgets", "remove", *team)


def test_an_address_with_an_invisible_character_makes_no_second_person(hub, admin, user):
    send(hub, "lab", "s1")

    assigned = user.run("sources", "set", "lab", "--owner", f"\ufeff{ADA}")
    minted = user.run("token", "create", "--for", f"{ADA}\u200b")

    assert "U+FEFF" in assigned.err and "U+200B" in minted.err
    assert hub.admin.get("/v1/people").json()["items"] == []


def test_the_routes_take_each_spelling_of_an_address_or_a_team_for_the_same(hub):
    rene, other_rene, team, other_team = (
        "ren\u00e9@example.com",
        "RENE\u0301@example.com",
        "\u00e9",
        " e\u0301\r",
    )
    assigned = hub.assign("lab", owner=other_rene, team=other_team)
    send(hub, "lab", "s1")
    assert (assigned["owner"], assigned["team"]) == (rene, team)

    for scope, name in (("owner", other_rene), ("team", other_team)):
        new = {"grants": [{"scope": "read", scope: name}], "person": other_rene}
        assert sessions(hub.http(hub.admin.post("/v1/tokens", json=new).json()["secret"])) == ["s1"]
        assert hub.admin.get("/v1/sessions/corpus", params={scope: name}).json()["items"]
        hub.admin.put("/v1/budgets", json={"monthly_usd": 5, "scope": scope, "name": name}).raise_for_status()

    assert [each["name"] for each in hub.admin.get("/v1/budgets").json()["items"]] == [rene, team]
    assert [each["email"] for each in hub.admin.get("/v1/people").json()["items"]] == [rene]
    assert len(hub.admin.delete("/v1/people", params={"email": other_rene}).json()["revoked"]) == 2


def test_a_team_with_an_invisible_character_is_refused(hub):
    for team in ("plat\u200bform", "a\x1b[2Jb", "a\nb", "\u202eab"):
        replies = [
            hub.admin.post("/v1/sources/lab/assign", json={"team": team}),
            hub.admin.post("/v1/tokens", json={"grants": [{"scope": "read", "team": team}]}),
            hub.admin.put("/v1/budgets", json={"monthly_usd": 5, "scope": "team", "name": team}),
            hub.admin.get("/v1/sessions/corpus", params={"team": team}),
        ]
        assert [(each.status_code, "invisible" in each.text) for each in replies] == [(400, True)] * 4

    assert hub.assign("lab", team="Data & ML \u6771\u4eac")["team"] == "Data & ML \u6771\u4eac"


def test_an_address_with_what_was_copied_around_it_is_refused(hub):
    hub.assign("lab", owner="o'neil+ci@m\u00fcnchen.example")

    for copied in (f"<{ADA}>", f"mailto:{ADA}", f"'{ADA}'", f'"{ADA}"', f"{ADA};", f"{ADA}.", f"({ADA})"):
        budget = {"monthly_usd": 5, "scope": "owner", "name": copied}
        assert hub.admin.post("/v1/sources/lab/assign", json={"owner": copied}).status_code == 400
        assert "email address" in hub.admin.put("/v1/budgets", json=budget).text
