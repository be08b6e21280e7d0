"""Erasing a session, and the forms of Settings."""

import re

from tests.hub.deletion.test_erasure import codex
from tests.support import wire
from tests.support.indexed import prompts, store
from tests.web.visiting import send_form, signed_in, words


def erased(hub):
    return [each["session_id"] for each in hub.admin.get("/v1/erasures").json()["items"]]


def test_erasing_says_that_a_fork_under_its_id_goes_and_offers_the_related_sessions(hub):
    wire.upload_batch(hub.admin, codex("p", "p"), codex("p", "within", "p"), codex("apart", "apart", "p"))
    http = signed_in(hub)

    going, _, staying = words(http.get("/session/erase?harness=codex&id=p")).partition("stay unless")
    send_form(http, "/session/erase", harness="codex", id="p", confirmed="true", related="true")

    assert "The fork within" in going and "apart" not in going
    assert "apart fork of p" in staying and "within" not in staying
    assert erased(hub)[0] == "p" and sorted(erased(hub)) == ["apart", "p", "within"]


def test_related_sessions_stay_unless_asked_for_and_the_receipt_has_the_exact_path(hub):
    parent = codex("p", "p") | {"metadata": {"source_path": "sessions/rollout-p.jsonl"}}
    wire.upload_batch(hub.admin, parent, codex("apart", "apart", "p"))
    http = signed_in(hub)

    reply = send_form(http, "/session/erase", harness="codex", id="p", confirmed="true")

    assert erased(hub) == ["p"]
    # The class `sentence` would capitalise it.
    assert "<div>sessions/rollout-p.jsonl on " in http.get(reply.headers["location"]).text


def test_a_mistyped_id_is_refused(hub):
    store(hub, "s1", prompts("hello"))
    http, named = signed_in(hub), {"harness": "claude", "id": "s2"}

    for reply in (
        http.get("/session/erase", params=named),
        send_form(http, "/session/erase", confirmed="true", **named),
    ):
        assert reply.status_code == 404 and "never seen claude session s2" in words(reply)
    assert erased(hub) == []


def test_a_mistyped_source_is_refused_on_the_page_which_keeps_what_was_typed(hub):
    store(hub, "s1", prompts("hello"), source="laptop")
    http = signed_in(hub)

    reply = send_form(
        http, "/settings/tokens", page="/settings", scopes="audit", source="latpop", name="mine"
    )

    assert reply.status_code == 400 and "no source is named latpop (did you mean laptop?)" in words(reply)
    assert re.search(r'(?s)value="mine".*value="audit" selected.*value="latpop"', reply.text)
    assert "smg_" not in reply.text


def test_a_refused_form_shows_no_page_that_its_token_may_not_see(hub):
    http = signed_in(hub, hub.token("read"))

    assert send_form(http, "/approve", page="/settings", key="x").status_code == 403


def test_revoking_the_last_admin_token_asks_first(hub):
    http, own = signed_in(hub), hub.admin.get("/v1/whoami").json()["id"]
    other = hub.http(hub.token("admin")).get("/v1/whoami").json()["id"]

    assert send_form(http, "/settings/revoke", id=other).status_code == 303
    assert "Revoke the last admin token?" in words(send_form(http, "/settings/revoke", id=own))
    assert hub.admin.get("/v1/whoami").status_code == 200
    send_form(http, "/settings/revoke", id=own, confirmed="true")
    assert hub.admin.get("/v1/whoami").status_code == 401


def test_a_tab_of_an_earlier_sign_in_signs_out_but_another_site_cannot(hub):
    http = signed_in(hub)

    assert http.post("/sign-out", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert http.get("/runs").status_code == 200
    for _ in range(2):
        assert http.post("/sign-out", data={"proof": "stale"}).headers["location"] == "/sign-in"
    assert http.get("/runs").status_code == 303


def test_spaces_around_a_typed_team_do_not_make_another_team(hub):
    store(hub, "s1", prompts("hello"), source="laptop")
    http = signed_in(hub)

    send_form(http, "/settings/people/assign", source="laptop", team="mobile ")
    send_form(http, "/settings/tokens", scopes="read", team=" mobile")

    assert [each["team"] for each in hub.admin.get("/v1/sources").json()["items"]] == ["mobile"]
    assert [{"scope": "read", "team": "mobile"}] in [
        each["grants"] for each in hub.admin.get("/v1/tokens").json()["items"]
    ]
