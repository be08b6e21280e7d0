"""A sample of every change, and of the reads that show it. Those that set off long work come last."""

import json
import re

from tests.bench.wide_fleet import batch_of
from tests.support import wire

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
    for part in (_replication, _deletion, _administration, _forms, _commands, _whole_hub):
        part(timer)


def _field(answers, *path):
    values = list(map(json.loads, answers))
    for name in path:
        values = [value[name] for value in values]
    return values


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
    timer.route("POST /v1/audit/witnesses", "204", {"name": "witness-{n}", "epoch": 1, "size": 1})
    timer.route("GET /v1/audit/witnesses", "witness-0")


def _deletion(timer):
    timer.facts["new_hash"] = [wire.hash_of(wire.envelope(f"new-{n}", _PROMPT)) for n in range(timer.rounds)]
    timer.route("DELETE " + _NEW_TRANSCRIPT + "&content_hash={new_hash}", "204")
    timer.facts["session_id"] = [f"for-route-{n}" for n in range(timer.rounds)]
    timer.route("DELETE /v1/sessions/{session_id}?harness=claude", '"session_id":"{session_id}"')
    cursors = _field(timer.route("GET /v1/tombstones", "{new_hash}"), "cursor")
    timer.route("POST /v1/tombstones/ack", "204", {"source_instance_id": "extra", "cursor": cursors[0]})
    timer.route("GET /v1/erasures", "for-route-0")


def _administration(timer):
    timer.facts["source"] = [f"retired-{n}" for n in range(timer.rounds)]
    grant = {"scope": "capture", "source_instance_id": "{source}"}
    timer.facts["secret"] = _field(timer.route("POST /v1/tokens", '"secret":', {"grants": [grant]}), "secret")
    timer.route("POST /v1/tokens/revoke", '"revoked_at":"', {"token": "{secret}"})
    timer.route("POST /v1/sources/{source}/retire", '"retired_at":"')
    timer.route("POST /v1/policy/preview", '"versions":0', {"retention_days": 30})
    timer.route("PUT /v1/policy", '"retention_days":30', {"retention_days": 30})


def _forms(timer):
    proof = {"proof": re.search(r'name="proof" value="(\w+)"', timer.page("GET /settings", "proof")[0])[1]}
    timer.page("POST /settings/tokens", "by-form-{n}", proof | {"scopes": "read", "name": "by-form-{n}"})
    tokens = json.loads(timer.hub.request("GET", "/v1/tokens"))["items"]
    timer.facts["token_id"] = [each["id"] for each in tokens if (each["name"] or "").startswith("by-form")]
    timer.page("POST /settings/revoke", "303", proof | {"id": "{token_id}"})
    timer.page("POST /settings/policy", "303", proof | {"retention_days": "60"})
    erased = {"harness": "claude", "id": "for-page-{n}", "confirmed": "yes"}
    timer.page("POST /session/erase", "session_id=for-page-{n}", proof | erased)
    timer.page("GET /audit/erasures", "for-page-0")
    timer.page("POST /sign-out", "Max-Age=0", proof, rounds=1)


def _commands(timer):
    hub, command = timer.hub, timer.command
    timer.facts |= {"url": hub.url, "tenant": json.loads(hub.request("GET", "/v1/whoami"))["tenant"]}
    for n in range(timer.rounds):
        (hub.installation.home / f"00000000-0000-4000-8000-00000000000{n}.jsonl").write_text(_PROMPT)
    command("login {url}", "{tenant}", stdin=hub.token)
    command("logout", "Logged out")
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
    timer.facts["other_rule_id"] = _field(added, "id")[0]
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
