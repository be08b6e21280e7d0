"""A sample of every read, beside a text that its answer must contain."""

import re

from seshmagic.web.templating import STATIC_FILES

_RUN = "GET /v1/workflow-runs/{source}/{execution}"
_LARGEST_RUN = "GET /v1/workflow-runs/{source}/largest"
_SESSION = "GET /v1/sessions/{session_id}"
IDENTITY = "source_instance_id={source}&harness=claude&native_session_id={session_id}"

_ROUTES = [
    ("GET /healthz", "ok"),
    ("GET /readyz", "ok"),
    ("GET /metrics", "seshmagic_"),
    ("GET /schema", '"/v1/workflow-runs"'),
    ("GET /status", '"runs":{runs},"sessions":{transcripts},'),
    ("GET /v1/whoami", '"scope":"admin"'),
    ("GET /v1/capabilities", "true"),
    ("GET /v1/harnesses/{harness}/capabilities", "claude"),
    ("GET /v1/sources", '"runs":{runs_of_source},'),
    ("GET /v1/tokens", '"scope":"admin"'),
    ("GET /v1/policy", '"retention_days":null'),
    ("GET /v1/workflow-runs", '"execution_id":"{newest_run}"'),
    ("GET /v1/workflow-runs?failed=true", '"failed_count":1'),
    ("GET /v1/workflow-runs?execution_prefix=prob", '"execution_id":"probe"'),
    ("GET /v1/workflows", '"runs_without_workflow":'),
    ("GET /v1/workflows?since=2026-01-01T00:00:00Z", '"runs_without_workflow":{runs},'),
    ("GET /v1/workflow-runs?sort=cost", '"estimated_cost_usd":'),
    (_RUN, '"present":{run_transcripts},'),
    (_RUN + "/sessions", '"record_id":"probe-r'),
    (_RUN + "/revisions", '"revision_id":"probe-r1"'),
    (_RUN + "/tree", '"local_id":"{child_id}"'),
    (_RUN + "/diff", '"reason":"invocation_failed"'),
    (_RUN + "/usage", '"output_tokens":{run_output},'),
    (_RUN + "/failures", '"last_error":{"harness":"claude","session_id":"{session_id}"'),
    (_RUN + "/comparison?to_execution_id=probe", '"output_tokens":{run_output},'),
    (_RUN + "/proof", '"checkpoint":'),
    (_LARGEST_RUN, '"present":{largest_transcripts},'),
    (_LARGEST_RUN + "/usage", '"output_tokens":{largest_output},'),
    ("GET /v1/transcripts?" + IDENTITY, '"session_id":"{session_id}"'),
    ("GET /v1/transcripts/raw?" + IDENTITY, '"sessionId":"{session_id}"'),
    ("HEAD /v1/transcripts?" + IDENTITY + "&content_hash={content_hash}", "200"),
    (_SESSION, '"session_id":"{session_id}"'),
    (_SESSION + "/raw", '"sessionId":"{session_id}"'),
    (_SESSION + "/header", '"content_hash":"{content_hash}"'),
    (_SESSION + "/versions", '"size_bytes":{bytes},'),
    (_SESSION + "/events", '"kind":"tool_use"'),
    (_SESSION + "/events?errors=true", '"kind":"tool_result"'),
    (_SESSION + "/title", '"title":"'),
    (_SESSION + "/tools", '"name":"Read"'),
    (_SESSION + "/edits", '"file_path":"/home/dev/'),
    (_SESSION + "/markers", '"markers":['),
    (_SESSION + "/requests", '"output_tokens":'),
    (_SESSION + "/usage", '"output_tokens":{output},'),
    (_SESSION + "/relationships", "{child_id}"),
    (_SESSION + "/tree", "{child_id}"),
    (_SESSION + "/capabilities", "claude"),
    (_SESSION + "/runs", '"execution_id":"probe"'),
    (_SESSION + "/proof", '"checkpoint":'),
    (_SESSION + "/erasure-preview?harness=claude", '"session_id":"{child_id}"'),
    ("GET /v1/sessions/{longest_id}/events", '"kind":"tool_use"'),
    ("POST /v1/sessions/{session_id}/hydrate", "{child_id}"),
    ("POST /v1/sessions/raw/batch", '"missing":[]', {"session_ids": ["{session_id}"]}),
    ("GET /v1/sessions/corpus", '"session_id":'),
    ("GET /v1/sessions/search", '"session_id":'),
    ("GET /v1/sessions/search?sort=cost", '"estimated_cost_usd":'),
    ("GET /v1/sessions/search?q=error&limit=20", '"snippet":'),
    ("GET /v1/sessions/search?q=zyxquorvat", '"session_id":"{planted_id}"'),
    ("GET /v1/sessions/search?q=%22test+file%22&limit=20", '"snippet":'),
    ("GET /v1/sessions/search?tool=Edit&source_instance_id={source}", '"harness":"claude"'),
    *(
        (f"GET /v1/usage?group_by={grouping}", '"output_tokens":{total_output},')
        for grouping in ("model", "source", "repo", "harness", "run", "day", "owner", "team", "day,model")
    ),
    ("GET /v1/usage?group_by=day&timezone=Asia/Kolkata&since=2026-01-01T00:00:00Z", ":{total_output},"),
    ("GET /v1/usage?since=2026-07-24T00:00:00Z", '"unindexed":0'),
    ("GET /v1/prices", '"model":"gpt-5.4"'),
    ("GET /v1/actions?kind=command", '"kind":"command"'),
    ("GET /v1/actions?session_id={session_id}", '"session_id":"{session_id}"'),
    ("GET /v1/actions?kind=command&source_instance_id={source}", '"source_instance_id":"{source}"'),
    ("GET /v1/actions?execution_id=probe", '"execution_id":"probe"'),
    ("GET /v1/actions/rules", '"is_built_in":true'),
    ("GET /v1/tools", '"key":"Read"'),
    ("GET /v1/tools?group_by=command", '"key":"pytest"'),
    ("GET /v1/tools?since=2026-07-24T00:00:00Z", '"key":"Read"'),
    *(
        ("GET /v1/export/" + kind, '"source_instance_id":"source-')
        for kind in ("{kind}", "runs", "requests", "tools", "actions")
    ),
    ("GET /v1/audit/report", '"total":{failed_runs},'),
    ("GET /v1/audit/report?source_instance_id={source}", '"kind":"failed_delegate"'),
    ("GET /v1/audit/findings", '"kind":"failed_delegate"'),
    ("GET /v1/audit/key", "+"),
    ("GET /v1/audit/checkpoint", "—"),
    ("GET /v1/audit/entries", '"index":0'),
    ("GET /v1/audit/entries?session_id={session_id}", "{session_id}"),
    ("GET /v1/audit/inclusion?index=5&size={transcripts}", '"hashes":["'),
    ("GET /v1/audit/consistency?from=5&to={transcripts}", '"hashes":["'),
]

_RUN_PAGE = "GET /run?source={source}&execution="
_TRANSCRIPT = "id={session_id}&harness=claude&source={source}"
_PAGES = [
    *((f"GET /static/{name}", content.decode()[:20]) for name, content in STATIC_FILES.items()),
    ("GET /sign-in", 'name="token"'),
    ("GET /sign-in/methods", "false"),
    ("GET /", "Runs in which an agent failed"),
    ("GET /runs", "{newest_run}"),
    (_RUN_PAGE + "probe", "revision={probe_revision}"),
    (_RUN_PAGE + "probe&revision={probe_revision}", "{child_id}"),
    (_RUN_PAGE + "largest&revision={largest_revision}", "{largest_transcripts_text} transcript"),
    ("GET /run/diff?source={source}&execution=probe", "invocation_failed"),
    ("GET /workflows?days=366", "Workflows"),
    ("GET /choices?of=tool", '"Read"'),
    ("GET /choices?of=source", '"{source}"'),
    ("GET /sessions", "{newest_id}"),
    ("GET /sessions?q=zyxquorvat", "{planted_id}"),
    ("GET /sessions?q=error", "<mark>"),
    ("GET /session?" + _TRANSCRIPT, "{child_id}"),
    ("GET /session?id={longest_id}", "{longest_id}"),
    ("GET /session?id={longest_id}&line=50", "{longest_id}"),
    ("GET /session/event?at=1&" + _TRANSCRIPT, " "),
    ("GET /session/outline?" + _TRANSCRIPT, "href"),
    ("GET /session/record?id={session_id}", "probe"),
    ("GET /session/raw?" + _TRANSCRIPT, '"sessionId":"{session_id}"'),
    ("GET /session/erase?harness=claude&id={session_id}", "{child_id}"),
    ("GET /usage?days=366", "{source}"),
    ("GET /usage.csv?days=366", "gpt-5.4"),
    ("GET /actions?kind=command", "pytest"),
    ("GET /actions/tools", "Read"),
    ("GET /audit", "Runs in which an agent failed"),
    ("GET /audit/log", "text read"),
    ("GET /audit/log?session_id={session_id}", "{session_id}"),
    ("GET /audit/checkpoint", "—"),
    ("GET /settings", 'name="proof"'),
]

_OF_RUN = {"source_instance_id": "{source}", "execution_id": "probe"}
_OF_SESSION = {"source": "claude", "session_id": "{session_id}"}
_TOOLS = [
    ("list_runs", '"execution_id":"{newest_run}"', {}),
    ("list_workflows", '"runs_without_workflow":', {}),
    ("get_run", '"present":{run_transcripts},', _OF_RUN),
    ("get_run_tree", "{child_id}", _OF_RUN),
    ("get_run_failures", '"session_id":"{session_id}"', _OF_RUN),
    ("get_run_usage", '"output_tokens":{run_output},', _OF_RUN),
    ("workflow_run_sessions", '"record_id":"probe-r', _OF_RUN),
    ("get_session_events", '"kind":"tool_use"', _OF_SESSION),
    ("get_session_tool_calls", '"name":"Read"', _OF_SESSION),
    ("get_session_file_edits", '"filePath":"/home/dev/', _OF_SESSION),
    ("get_session_markers", '"markers":[', _OF_SESSION),
    ("get_session_requests", '"outputTokens":', _OF_SESSION),
    ("get_session_usage", '"outputTokens":{output},', _OF_SESSION),
    ("get_session_relationships", "{child_id}", _OF_SESSION),
    ("get_session_tree", "{child_id}", _OF_SESSION),
    ("hydrate_session", "{child_id}", _OF_SESSION),
    ("get_source_capabilities", "claude", {"source": "claude"}),
    ("search_sessions", '"session_id":"{planted_id}"', {"query": "zyxquorvat"}),
    ("get_usage", '"output_tokens":{total_output},', {}),
    ("list_actions", '"kind":"command"', {"kind": "command"}),
    ("get_tool_totals", '"key":"Read"', {}),
    ("export_rows", '"source_instance_id":"source-', {"kind": "sessions"}),
    ("get_audit_report", '"count":{failed_runs},', {}),
]

_COMMANDS = [
    ("runs list", "{newest_run}"),
    ("runs show probe", "{child_id}"),
    ("runs revisions probe", "probe-r1"),
    ("runs diff probe", "invocation_failed"),
    ("runs usage probe", "{run_output_text}"),
    ("runs export probe export-{n}", "export-{n}"),
    ("workflows --json", '"runs_without_workflow"'),
    ("sessions list", "{newest_id}"),
    ("sessions show claude {session_id}", "{source}"),
    ("sessions runs claude {session_id}", "probe"),
    ("sessions tools claude {session_id}", "Read"),
    ("sessions edits claude {session_id}", "/home/dev/"),
    ("sessions markers claude {session_id} --json", '"markers"'),
    ("sessions requests claude {session_id}", "claude-"),
    ("sessions relationships claude {session_id}", "{child_id}"),
    ("sessions tree claude {session_id}", "{child_id}"),
    ("sessions usage claude {session_id}", "{output_text}"),
    ("sessions capabilities claude {session_id}", "{tool_calls} tool calls"),
    ("sessions hydrate claude {session_id}", "{child_id}"),
    ("sessions resume claude {session_id} --into .", "--resume"),
    ("search zyxquorvat", "{planted_id}"),
    ("events {session_id}", "Read"),
    ("usage", "{total_output_text}"),
    ("actions --kind command", "pytest"),
    ("tools", "Read"),
    ("export sessions", "{session_id}"),
    ("prices list", "gpt-5.4"),
    ("rules list", "high"),
    ("sources list", "source-0"),
    ("audit report", "Runs in which an agent failed"),
    ("audit log", "text_read"),
    ("audit key", "+"),
    ("audit verify --json", '"size"'),
    ("audit export -o log-{n}", "log-{n}"),
    ("policy show --json", "retention_days"),
    ("token list", "admin"),
    ("tenant list", "default"),
    ("jobs list --json", "[]"),
]


def facts_of(fleet):
    """What the corpus's truth says that the answers must be."""

    def output(execution):
        return sum(each["tokens"]["output"] for each in fleet.transcripts(execution))

    truth, probe = fleet.truth, fleet.probe
    counts = {
        "transcripts": truth["totals"]["transcripts"],
        "total_output": truth["totals"]["tokens"]["output"],
        "runs": len(fleet.runs),
        "runs_of_source": sum(source == fleet.source for source, _ in fleet.runs),
        "failed_runs": len(fleet.failed),
        "run_transcripts": len(fleet.transcripts("probe")),
        "run_output": output("probe"),
        "largest_transcripts": len(fleet.transcripts("largest")),
        "largest_output": output("largest"),
        "output": probe["tokens"]["output"],
        "tool_calls": probe["tool_calls"],
        "bytes": probe["bytes"],
    }
    return {
        **counts,
        **{f"{name}_text": f"{value:,}" for name, value in counts.items()},
        "source": fleet.source,
        "execution": "probe",
        "harness": "claude",
        "kind": "sessions",
        "session_id": probe["session_id"],
        "child_id": probe["children"][0]["session_id"],
        "longest_id": max(truth["sessions"], key=lambda each: each["bytes"])["session_id"],
        "planted_id": truth["planted"]["zyxquorvat"]["sessions"][0],
    }


def sign_in(timer):
    reply = timer.page("POST /sign-in", "set-cookie", {"token": timer.hub.token})[-1]
    timer.cookie = re.search(r"seshmagic_\w+=\w+", reply)[0]


def time_all(timer):
    get = timer.get
    timer.facts |= {
        "content_hash": get("/v1/sessions/{session_id}/header")["content_hash"],
        "newest_id": get("/v1/sessions/search?limit=1")["items"][0]["session_id"],
        "newest_run": get("/v1/workflow-runs?limit=1")["items"][0]["execution_id"],
        "probe_revision": get("/v1/workflow-runs/{source}/probe")["revision_id"],
        "largest_revision": get("/v1/workflow-runs/{source}/largest")["revision_id"],
    }
    sign_in(timer)
    settings = timer.page("GET /settings", "proof", rounds=1)[0]
    timer.facts["proof"] = re.search(r'name="proof" value="(\w+)"', settings)[1]
    for call, samples in [
        (timer.route, _ROUTES),
        (timer.page, _PAGES),
        (timer.tool, _TOOLS),
        (timer.command, _COMMANDS),
    ]:
        for sample in samples:
            call(*sample)
