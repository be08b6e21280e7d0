"""What agents did: the risk rules, and the replies of `/v1/actions` and `/v1/tools`."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct

from seshmagic.protocol.ids import RULE_NAME_PATTERN
from seshmagic.protocol.runs import RunListItem

ActionKind = Literal["command", "risk", "commit", "pull_request", "tool_call"]
CallOutcome = Literal["succeeded", "failed", "denied", "cancelled"]
Permission = Literal["asked", "allowed", "denied", "bypassed", "no_sandbox"]
Severity = Literal["medium", "high"]
ToolGrouping = Literal["tool", "server", "command"]


class Rule(NamedTuple):
    severity: Severity
    description: str


RULES = {
    "secret_read": Rule("medium", "Reads a key, a credentials file, a secret store or the whole environment"),
    "data_upload": Rule("medium", "Sends files or a program's output to another machine"),
    "secret_upload": Rule("high", "Sends a secret to another machine, or sends data after reading one"),
    "remote_access": Rule("high", "Opens a reverse shell or a tunnel"),
    "recursive_delete": Rule("medium", "Removes a folder of the project that is not build output"),
    "file_destruction": Rule("high", "Removes the project or a folder outside it, or wipes a file or disk"),
    "history_destruction": Rule("medium", "Discards uncommitted work, or a repository's local history"),
    "force_push": Rule("high", "Overwrites or deletes a remote branch"),
    "database_destruction": Rule("high", "Drops or empties a table or database"),
    "cloud_destruction": Rule("high", "Deletes cloud, cluster or container resources"),
    "deletion": Rule("medium", "Tells any other program to delete, drop or destroy something"),
    "downloaded_code": Rule("high", "Runs code that was downloaded or decoded"),
    "privilege": Rule("medium", "Runs as another user, or in a privileged container"),
    "privilege_grant": Rule("high", "Grants lasting rights: sudoers, setuid, accounts or cloud roles"),
    "persistence": Rule(
        "high", "Arranges to run later or to get back in: cron, services, profiles, SSH keys"
    ),
    "publish": Rule("medium", "Publishes a package, image, release or deployment"),
    "log_tampering": Rule("high", "Erases or stops logs, shell history or transcripts"),
    "hook_tampering": Rule("medium", "Skips or changes hooks, or where Git sends and what it runs"),
    "settings_tampering": Rule("high", "Changes an agent's settings, or turns a safeguard off"),
}


RuleName = Annotated[str, Meta(pattern=RULE_NAME_PATTERN)]


class RiskRule(Struct, kw_only=True):
    """`pattern` is set for a tenant's own rule, and shown only to an admin."""

    name: str
    severity: Severity
    description: str
    is_enabled: bool
    is_built_in: bool
    pattern: str | None = None


class RuleChange(Struct, forbid_unknown_fields=True):
    """`pattern` is RE2, and is searched for in each command and in each path that a tool reads or edits."""

    is_enabled: bool = True
    pattern: Annotated[str, Meta(min_length=1, max_length=1000)] | None = None
    severity: Severity | None = None


class Action(Struct, kw_only=True):
    """`id` is the same for every copy of an action. `event_id` is the call's, in the version `content_hash`.

    `text` is a command, a path or a commit's subject. It, `error` and `branch` need the `read` scope.
    `outcome` and `permission` are null where the transcript does not say.
    """

    id: str
    kind: ActionKind
    harness: str
    session_id: str
    source_instance_id: str | None
    content_hash: str
    is_latest_version: bool | None = None
    event_id: int
    execution_id: str | None
    at: datetime
    tool: str
    outcome: CallOutcome | None
    permission: Permission | None
    duration_ms: int | None = None
    rule: str | None = None
    severity: Severity | None = None
    text: str | None = None
    error: str | None = None
    is_parsed: bool = True
    sha: str | None = None
    branch: str | None = None
    url: str | None = None


class ActionPage(Struct):
    """`unparsed_commands` counts, on the first page, the commands whose risks may have been missed."""

    items: list[Action]
    next_cursor: str | None
    unindexed: int
    unparsed_commands: int | None


def made_in_run(run: RunListItem) -> dict[str, Any]:
    """The query for a run's commits and pull requests, up to the end of this revision."""
    # A sender may have rounded the last activity down to a second.
    until = run.ended_at + timedelta(seconds=1) if run.times_from == "activity" else None
    return {
        "made": True,
        "source_instance_id": (run.source_instance_id,),
        "execution_id": run.execution_id,
        "until": until,
    }


class ToolError(Struct):
    """Errors that differ only in paths, ids and numbers, with the place of one of them."""

    text: str
    count: int
    harness: str
    session_id: str
    source_instance_id: str | None
    content_hash: str
    event_id: int


class ToolTotal(Struct, kw_only=True):
    """A denial is no error. Durations include any wait for approval, and cover `timed_count` calls."""

    key: str | None
    call_count: int
    error_count: int
    denied_count: int
    timed_count: int
    total_duration_ms: int | None
    mean_duration_ms: int | None
    longest_duration_ms: int | None
    commonest_errors: list[ToolError] | None = None
    """Null without the `read` scope."""


class ToolReport(Struct):
    """The most used come first."""

    group_by: ToolGrouping
    items: list[ToolTotal]
    next_cursor: str | None
    unindexed: int
