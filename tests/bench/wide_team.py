"""A sample of everything about people, budgets, alerts and sign-in."""

import re
import time
from urllib.parse import parse_qs

from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.bench.wide_timer import field
from tests.support.scripted_server import in_turn, scripted_server


def time_all(timer):
    for part in (_people, _budgets, _acknowledgements, _alerts, _sign_in):
        part(timer)


def _people(timer):
    timer.route("POST /v1/sources/{source}/assign", '"team":"red"', {"owner": "ada@x.example", "team": "red"})
    timer.command("sources set source-1 --owner bob@x.example", "bob@x.example")
    timer.page("POST /settings/people/assign", "303", {"source": "source-2", "owner": "eve@x.example"})
    timer.route("GET /v1/people", "ada@x.example")
    timer.page("GET /settings/people", "eve@x.example")
    timer.command("people list", "bob@x.example")
    timer.route("GET /v1/sessions/search?owner=ada@x.example", '"source_instance_id":"{source}"')
    timer.route("GET /v1/usage?group_by=source&team=red", '"key":"{source}"')
    timer.route("GET /v1/bulk-erasures/preview?owner=ada@x.example", '"source_instance_id":"{source}"')
    for use in "route", "page", "command":
        timer.command(f"token create --for {use}-{{n}}@x.example", "sm", rounds=timer.rounds)
    timer.route("DELETE /v1/people?email=route-{n}@x.example", "route-{n}@x.example")
    timer.page("POST /settings/people/remove", "303", {"email": "page-{n}@x.example"})
    timer.command("people remove command-{n}@x.example --yes", "command-{n}@x.example")


def _budgets(timer):
    timer.route("PUT /v1/budgets", "red-{n}", {"monthly_usd": 100, "scope": "team", "name": "red-{n}"})
    timer.command("budgets set 100 --team blue-{n}", "100")
    timer.route("GET /v1/budgets", "red-0")
    timer.command("budgets list", "blue-0")
    timer.command("budgets remove --team blue-{n}", "red-0")
    timer.route("DELETE /v1/budgets?scope=team&name=red-{n}", "204")


def _acknowledgements(timer):
    """A finding is reopened only once, since it is then no longer acknowledged."""
    timer.facts["finding_id"] = timer.get("/v1/audit/findings")["items"][0]["id"]
    path = "/v1/audit/findings/{finding_id}/acknowledgement"
    timer.route("POST " + path, '"note":"known"', {"note": "known"})
    timer.route("DELETE " + path, "204", rounds=1)
    timer.page("POST /audit/acknowledge", "303", {"id": "{finding_id}", "note": "known"})
    timer.page("POST /audit/reopen", "303", {"id": "{finding_id}"}, rounds=1)
    timer.command("audit acknowledge {finding_id} --note known", "cknowledged")
    timer.command("audit reopen {finding_id}", "eopened", rounds=1)


def _alerts(timer):
    def list_ids():
        timer.facts["alert_id"] = [each["id"] for each in timer.get("/v1/alerts")["items"]]

    with scripted_server(in_turn((200, {}))) as receiver:
        added = timer.route("POST /v1/alerts", '"secret":', {"url": receiver.url, "kinds": ["warning"]})
        timer.facts |= {"alert_id": [each["id"] for each in field(added, "alert")], "receiver": receiver.url}
        timer.route("GET /v1/alerts", "{alert_id}")
        timer.route("POST /v1/alerts/{alert_id}/test", '"is_delivered":true')
        timer.route("DELETE /v1/alerts/{alert_id}", "204")
        timer.page("POST /settings/alerts/add", "whsec_", {"url": receiver.url, "kinds": "warning"})
        list_ids()
        timer.page("POST /settings/alerts/test", "303", {"id": "{alert_id}"})
        timer.page("GET /settings/alerts", "delivered")
        timer.page("POST /settings/alerts/remove", "303", {"id": "{alert_id}"})
        timer.command("alerts add {receiver} --on warning", "whsec_")
        list_ids()
        timer.command("alerts test {alert_id}", "delivered")
        timer.command("alerts list", "{alert_id}")
        timer.command("alerts remove {alert_id}", "{alert_id}")


def _provider():
    """An OpenID provider that signs in whoever asks. It takes the code for the nonce."""
    key = RSAKey.generate_key(auto_kid=True)

    def respond(request):
        issuer = f"http://{request.headers['Host']}"
        if request.target == "/jwks_uri":
            return 200, {"keys": [key.as_dict(private=False)]}
        if request.target == "/token_endpoint":
            claims = {"iss": issuer, "aud": "hub", "iat": int(time.time()), "exp": int(time.time()) + 60}
            claims |= {"sub": "ada", "email": "ada@x.example", "email_verified": True}
            claims["nonce"] = parse_qs(request.body.decode())["code"][0]
            signed = jwt.encode({"alg": "RS256", "kid": key.kid}, claims, key)
            return 200, {"access_token": "unused", "token_type": "Bearer", "id_token": signed}
        endpoints = "authorization_endpoint", "token_endpoint", "jwks_uri"
        return 200, {"issuer": issuer} | {name: f"{issuer}/{name}" for name in endpoints}

    return scripted_server(respond)


def _sign_in(timer):
    def found(pattern, answers):
        return [re.search(pattern, each)[1] for each in answers]

    admin_cookie = timer.cookie
    with _provider() as provider:
        timer.facts["issuer"] = provider.url
        timer.command("sso set --issuer {issuer} --client-id hub --client-secret s --domain x.example", "hub")
        timer.command("sso show", "127.0.0.1")
        left = timer.page("GET /sign-in/provider", "authorization_endpoint")
        timer.facts |= {name: found(rf"\b{name}=([\w-]+)", left) for name in ("state", "nonce")}
        timer.facts["cookie"], timer.cookie = found(r"(seshmagic_\w+=[^;]+)", left), "{cookie}"
        back = timer.page("GET /sign-in/callback?state={state}&code={nonce}", "303")
    timer.cookie = found(r"(seshmagic_\w+=[^;]+)", back)[-1]
    timer.facts["key"] = [f"{n:064x}" for n in range(timer.rounds)]
    [proof, *_] = found(r'name="proof" value="(\w+)"', timer.page("GET /approve?key={key}", "ada@x.example"))
    timer.page("POST /approve", "pproved", {"proof": proof, "key": "{key}"})
    # A person sees only their own sources, so these are other statements than the admin's.
    timer.page("GET /sessions?q=test", "<mark>")
    timer.page("GET /?days=366", "{source}")
    timer.cookie = admin_cookie
    timer.command("sso remove", "default", rounds=1)
