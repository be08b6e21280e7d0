"""A sample of every change, and of the reads that show it. Those that set off long work come last."""

import json
from urllib.parse import urlencode

from seshmagic.protocol.appends import Append, encode_appends
from tests.bench.wide_fleet import batch_of
from tests.bench.wide_timer import field
from tests.harnesses.examples import claude_call, claude_result
from tests.support import wire
from tests.support.reading import own

_NEW_TRANSCRIPT = "/v1/transcripts?source_instance_id=extra&harness=claude&native_session_id=new-{n}"
_PROMPT = (
    json.dumps(
        {
            "type": "user",
            "uuid": "u",
            "sessionId": "s",
            "message": {"role": "user", "content": "hunter2 " * 1000},
        }
    )
    + "\n"
)


def time_all(timer):
    for part in (
        _replication,
        _actions,
        _deletion,
        _restoration,
        _administration,
        _forms,
        _commands,
        _whole_hub,
    ):
        part(timer)


def _replication(timer):
    installation = wire.Installation("extra")
    single = [installation.snapshot(f"single-{n}", 1) for n in range(timer.rounds)]
    batches = [batch_of(installation.snapshot(f"batch-{n}", 100).operations()) for n in range(timer.rounds)]
    timer.route("POST /v1/inventory/revisions", '"duplicate":false', lambda n: single[n].header)
    timer.route("POST /v1/inventory/records", '"duplicate":false', lambda n: single[n].records[0])
    timer.route("POST /v1/inventory/manifests", "204", lambda n: single[n].manifest())
    timer.route("POST /v1/inventory/publish", '"published"', lambda n: single[n].header)
    timer.route("POST /v1/inventory/batch", '"published"}]}', lambda n: batches[n])
    timer.route("POST " + _NEW_TRANSCRIPT, '"duplicate":false', wire.envelope("new-{n}", _PROMPT))
    envelopes = [
        wire.envelope(f"{use}-{{n}}", _PROMPT) for use in ("for-route", "for-page", "for-command", "kept")
    ]
    timer.route("POST /v1/sessions/batch", '"accepted"', {"envelopes": envelopes})
    timer.route("POST /v1/transcripts/append?source_instance_id=extra", '"duplicate":false', _append)
    timer.route("POST /v1/heartbeat", "204", {"source_instance_id": "extra"})
    timer.route("POST /v1/audit/witnesses", "204", {"name": "witness-{n}", "epoch": 1, "size": 1})
    timer.route("GET /v1/audit/witnesses", "witness-0")


def _append(n):
    header = wire.envelope(f"appended-{n}")
    del header["raw"]
    return encode_appends([(Append("claude", header, len(_PROMPT)), _PROMPT.encode())])


def _upload(timer, source, session_id, raw=_PROMPT):
    """Untimed. Gives the query that names the version."""
    body = wire.envelope(session_id, raw)
    path = "/v1/transcripts?" + urlencode(wire.identity(session_id, source))
    timer.hub.request("POST", path, json.dumps(body))
    return f"{path}&content_hash={wire.hash_of(body)}"


def _actions(timer):
    """The corpus has no risks, commits or pull requests, so these are each one among all of its calls."""
    url = "https://github.com/acme/orchard/pull/17"
    ran = {"git commit -m Mend": "[main abc1234] Mend", "gh pr create --fill": url, "git push --force": ""}
    calls = [
        record
        for number, (command, output) in enumerate(ran.items())
        for record in (
            claude_call(f"c{number}", "Bash", command=command),
            claude_result(f"c{number}", output),
        )
    ]
    _upload(timer, "extra", "author", own("author", *calls).decode())
    timer.hub.settle()
    timer.route("GET /v1/actions?kind=risk", '"session_id":"author"')
    timer.route("GET /v1/sessions/search?commit=abc1234", '"session_id":"author"')
    timer.route("GET /v1/pull-requests", url)
    timer.page("GET /actions", "git push --force")
    timer.page("GET /actions/pull-requests", url)
    timer.tool("list_pull_requests", url, {})
    timer.command("pull-requests", url)


def _restoration(timer):
    def delete(use):
        for n in range(timer.rounds):
            timer.hub.request("DELETE", _upload(timer, "extra", f"{use}-{n}"))
        timer.facts["id"] = [each["id"] for each in timer.get("/v1/deletions")["items"]]

    def chosen(n):
        return {"ids": [timer.facts["id"][n]]}

    for verdict in "restore", "purge":
        delete(f"{verdict}-by-route")
        timer.route(f"POST /v1/deletions/{verdict}", '"settled":[{id}]', chosen)
        delete(f"{verdict}-by-command")
        timer.command(f"deletions {verdict} {{id}} --yes", "1")
    delete("by-page")
    timer.route("GET /v1/deletions", "by-page-0")
    timer.page("GET /audit/deletions", "by-page-0")
    timer.command("deletions list", "by-page-0")
    timer.page("POST /audit/deletions", "303", {"id": "{id}", "verdict": "restore"})
    timer.route("PUT /v1/policy/recovery", "3600", {"recovery_window_seconds": 3600})
    timer.route("GET /v1/policy/recovery", "3600")


def _deletion(timer):
    timer.facts["new_hash"] = [wire.hash_of(wire.envelope(f"new-{n}", _PROMPT)) for n in range(timer.rounds)]
    timer.route("DELETE " + _NEW_TRANSCRIPT + "&content_hash={new_hash}", "204")
    timer.facts["session_id"] = [f"for-route-{n}" for n in range(timer.rounds)]
    timer.route("DELETE /v1/sessions/{session_id}?harness=claude", '"session_id":"{session_id}"')
    cursors = field(timer.route("GET /v1/tombstones", "{new_hash}"), "cursor")
    timer.route("POST /v1/tombstones/ack", "204", {"source_instance_id": "extra", "cursor": cursors[0]})
    timer.route("GET /v1/erasures", "for-route-0")
    for n in range(timer.rounds):
        _upload(timer, f"leaving-{n}", f"left-{n}")
    timer.route("GET /v1/bulk-erasures/preview?source_instance_id=leaving-{n}", '"sessions":1')
    timer.route("POST /v1/bulk-erasures", '"sessions":1', {"source_instance_id": "leaving-{n}"})
    timer.route("GET /v1/bulk-erasures", "leaving-0")


def _administration(timer):
    timer.facts["source"] = [f"retired-{n}" for n in range(timer.rounds)]
    grant = {"scope": "capture", "source_instance_id": "{source}"}
    timer.facts["secret"] = field(timer.route("POST /v1/tokens", '"secret":', {"grants": [grant]}), "secret")
    timer.route("POST /v1/tokens/revoke", '"revoked_at":"', {"token": "{secret}"})
    timer.route("POST /v1/sources/{source}/retire", '"retired_at":"')
    timer.route("POST /v1/policy/preview", '"versions":0', {"retention_days": 30})
    timer.route("PUT /v1/policy", '"retention_days":30', {"retention_days": 30})


def _forms(timer):
    timer.page("POST /settings/tokens", "by-form-{n}", {"scopes": "read", "name": "by-form-{n}"})
    tokens = timer.get("/v1/tokens")["items"]
    timer.facts["token_id"] = [each["id"] for each in tokens if (each["name"] or "").startswith("by-form")]
    timer.page("POST /settings/revoke", "303", {"id": "{token_id}"})
    timer.page("POST /settings/policy", "303", {"retention_days": "60"})
    erased = {"harness": "claude", "id": "for-page-{n}", "confirmed": "true"}
    timer.page("POST /session/erase", "session_id=for-page-{n}", erased)
    timer.page("GET /audit/erasures", "for-page-0")
    timer.page("POST /sign-out", "Max-Age=0", {}, rounds=1)


def _commands(timer):
    hub, command = timer.hub, timer.command
    timer.facts |= {"url": hub.url, "tenant": timer.get("/v1/whoami")["tenant"]}
    for n in range(timer.rounds):
        (hub.installation.home / f"00000000-0000-4000-8000-00000000000{n}.jsonl").write_text(_PROMPT)
    command("login {url}", "{tenant}", stdin=hub.token)
    command("logout", "Logged out")
    (laptop := hub.installation.directory / "laptop").mkdir()
    its_own = {"HOME": str(laptop), "SESHMAGIC_HOME": str(laptop / "state"), "SESHMAGIC_SOURCE": "laptop"}
    command("connect {url} --no-service --yes", "Connected as laptop", rounds=1, environment=its_own)
    command("push 00000000-0000-4000-8000-00000000000{n}.jsonl", "Sent 1 ")
    command("run --execution local-{n} --end -- true", "local-{n}")
    command("sync --json", "{")
    local_call = timer.tool_call("syn_get_session_inventory", {"execution_id": "local-0"})
    command("mcp", '"isError":false', stdin=local_call + "\n")
    timer.covered.add("syn_get_session_inventory")
    command("erase claude for-command-{n} --yes", "for-command-{n}")
    command("erasures", "for-command-0")
    command("policy set --retention 90d --yes", "90")
    command("sources enrol enrolled-{n}", "SESHMAGIC_TOKEN")
    command("sources retire enrolled-{n} --yes", "enrolled-{n}")
    timer.facts["secret"] = [each.split()[0] for each in command("token create --scope read", "sm")]
    command("token revoke {secret}", "evoked")
    command("tenant create other-{n}", "other-{n}")
    imported = "SESSIONS_READ_TOKEN=an-imported-token-of-some-length-{n}"
    command("token import - --tenant other-{n}", "read", stdin=imported)
    command("tenant remove other-{n} --yes", "other-{n}")
    command("jobs retry", "0")


def _whole_hub(timer):
    """Each of these reads every transcript, or has a job do so."""

    def once(sample, expected):
        timer.command(sample, expected, rounds=1)

    timer.facts["name"] = "own-rule"
    timer.route("POST /v1/prices", '"input":1', {"model": "by-route-{n}", "input": 1})
    timer.route("DELETE /v1/prices?model=by-route-{n}", "204")
    timer.command("prices set by-command-{n} --input 1", "by-command-{n}")
    timer.command("prices remove by-command-{n}", "by-command-{n}")
    timer.route("POST /v1/actions/rules/{name}", "own-rule", {"pattern": "absent text"}, rounds=1)
    once("rules add other-rule --pattern absent", "other-rule")
    timer.command("rules disable other-rule", "other-rule")
    timer.command("rules enable other-rule", "other-rule")
    timer.route("DELETE /v1/actions/rules/{name}", "204", rounds=1)
    once("rules remove other-rule", "other-rule")
    timer.hub.settle()
    once("check", "Nothing wrong")
    once("check --deep", "Nothing wrong")
    once("backup backup", "holds the hub")
    once("recover", "no sign")
    once("audit new-epoch --tenant {tenant} --yes", "{tenant}")
    timer.route("POST /v1/redaction/preview", '"scanned":', {"text": "hunter2 hunter2"}, rounds=1)
    once("redact add --pattern hunter[0-9] --yes", "kept-0")
    added = timer.route(
        "POST /v1/redaction/rules", '"name":"rule"', {"text": "absent text", "name": "rule"}, rounds=1
    )
    rules = json.loads(timer.route("GET /v1/redaction/rules", '"name":"rule"')[0])["items"]
    timer.facts["rule_id"] = next(rule["id"] for rule in rules if rule["is_pattern"])
    timer.facts["other_rule_id"] = field(added, "id")[0]
    timer.hub.settle()
    timer.route("GET /v1/redaction/rules/{rule_id}", "kept-0")
    timer.command("redact list", "{rule_id}")
    timer.command("redact show {rule_id}", "kept-0")
    timer.route("DELETE /v1/redaction/rules/{rule_id}", "204", rounds=1)
    once("redact remove {other_rule_id}", "{other_rule_id}")


def time_offline_commands(timer):
    """Stops the hub."""
    installation = timer.hub.installation
    installation.close()
    timer.facts["key_file"] = installation.data / "master.key"
    empty = {"SESHMAGIC_DATA_DIR": str(installation.directory / "restored")}
    timer.command("restore backup --key-file {key_file}", "Recovered", rounds=1, environment=empty)
    timer.command("key rotate", "key", rounds=1)
