"""The fleet report: what needs attention across a tenant's installations."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from seshmagic.protocol.audit import Witness
from seshmagic.protocol.ids import ID_PATTERN

MAX_PAGE_FINDINGS = 5000
"""Some kinds are worked out in full for every page, so exports ask for few and large ones."""

Severity = Literal["critical", "warning", "info"]
FindingKind = Literal[
    "log_fault",
    "rewritten_transcript",
    "missing_bodies",
    "parked_job",
    "unfinished_erasure",
    "stuck_replication",
    "refused_replication",
    "silent_source",
    "deletion_burst",
    "ignored_deletion",
    "diverged_session",
    "redacted_secrets",
    "not_understood",
    "totals_differ",
    "budget_exceeded",
    "budget_nearly_spent",
    "abandoned_run",
    "incomplete_run",
    "failed_delegate",
    "open_run",
    "shared_session",
]


class Meaning(NamedTuple):
    severity: Severity
    title: str
    advice: str


MEANINGS: dict[FindingKind, Meaning] = {
    "log_fault": Meaning(
        "critical",
        "Witnesses that distrust the log",
        "Run `seshmagic audit verify` on that witness, and keep its saved checkpoint as evidence.",
    ),
    "rewritten_transcript": Meaning(
        "critical",
        "Transcripts rewritten rather than extended",
        "The hub holds both versions: compare them, and ask who edited the file.",
    ),
    "missing_bodies": Meaning(
        "critical",
        "Runs claimed reconciled whose transcripts have not arrived",
        "Check that the source replicates transcripts, and not only inventories.",
    ),
    "parked_job": Meaning(
        "critical",
        "Background work that the hub gave up on",
        "Ask the hub's operator to look for `job failed` in its log.",
    ),
    "unfinished_erasure": Meaning(
        "warning", "Erasures not yet finished", "Run `seshmagic sync` on each source that has not confirmed."
    ),
    "stuck_replication": Meaning(
        "warning",
        "Runs with a revision that cannot be published",
        "Have the source send again; `seshmagic source status` there shows what it holds back.",
    ),
    "refused_replication": Meaning(
        "warning", "Requests that the hub refused", "Put the cause right on the source, or replace its token."
    ),
    "silent_source": Meaning(
        "warning",
        "Sources gone silent",
        "Check the machine, or run `seshmagic sources retire` if it is gone.",
    ),
    "deletion_burst": Meaning(
        "warning",
        "Bursts of deletions",
        "Some Syntropic137 releases send one when a body merely expires; see `seshmagic deletions`.",
    ),
    "ignored_deletion": Meaning(
        "warning",
        "Restored versions that their source tried to delete again",
        "The hub keeps them. Find out why the source asks, or run `seshmagic erase` if it is right.",
    ),
    "diverged_session": Meaning(
        "warning",
        "Sessions whose copies on several sources disagree",
        "Compare the copies; one may have been resumed on another machine, or edited.",
    ),
    "redacted_secrets": Meaning(
        "warning",
        "Sessions in which secrets were redacted",
        "Rotate them: the model and the source's disk have seen them.",
    ),
    "not_understood": Meaning(
        "warning",
        "Harness versions that write what the hub does not understand",
        "Their bytes are stored and searched, but events and tokens may be missing. Upgrade the hub.",
    ),
    "totals_differ": Meaning(
        "warning",
        "Sessions whose harness states other totals than their requests add up to",
        "The hub counts the requests. `seshmagic sessions capabilities` shows the difference.",
    ),
    "budget_exceeded": Meaning(
        "warning",
        "Monthly budgets that are spent",
        "`seshmagic usage --period this-month --by source,model` shows on what.",
    ),
    "budget_nearly_spent": Meaning(
        "warning",
        "Monthly budgets that are 80% spent",
        "`seshmagic usage --period this-month --by source,model` shows on what.",
    ),
    "abandoned_run": Meaning(
        "warning", "Runs abandoned while open", "End the run on its source: `seshmagic execution end RUN`."
    ),
    "incomplete_run": Meaning(
        "warning", "Runs that are not complete", "`seshmagic runs show RUN` explains each gap."
    ),
    "failed_delegate": Meaning(
        "warning", "Runs in which an agent failed", "`seshmagic runs show RUN` names the agents."
    ),
    "open_run": Meaning("info", "Runs still open", "Nothing to do while they are active."),
    "shared_session": Meaning(
        "info", "Sessions whose copies on several sources agree", "Nothing to do, if the files were copied."
    ),
}
"""In the report's order: gravest first."""
DEFAULT_KINDS = [kind for kind in MEANINGS if kind != "shared_session"]
"""Copies that agree need nobody's attention."""
SILENT_SECONDS = 3 * 86400


class Note(Struct, forbid_unknown_fields=True):
    """Why a finding needs no more attention. It stays in the audit log for good."""

    note: Annotated[str, Meta(pattern=ID_PATTERN, max_length=1000)]


class Acknowledgement(Struct):
    at: datetime
    actor: str
    note: str


class Finding(Struct, kw_only=True):
    """Leads to a run if it has `execution_id`, to a session if it has `session_id`, else to its source.

    `causes` are codes to filter by, such as a coverage, a gap reason or a kind of secret. `count` is how many
    things `detail` speaks of. `content_hashes` name the versions that it speaks of, oldest first.
    `deleted_hashes` are those of them that cannot be read until they are restored.
    `id` changes when the finding does.
    """

    kind: FindingKind
    severity: Severity
    at: datetime
    source_instance_id: str | None
    execution_id: str | None = None
    harness: str | None = None
    session_id: str | None = None
    causes: list[str]
    count: int
    detail: str
    other_sources: list[str] = []
    content_hashes: list[str] = []
    secrets: dict[str, int] = {}
    agent_version: str | None = None
    not_understood: dict[str, int] = {}
    token_differences: dict[str, int] = {}
    id: str = ""
    acknowledgement: Acknowledgement | None = None
    deleted_hashes: list[str] = []


class Tally(Struct):
    """How many findings there are of one kind, and how many of them have each cause.

    The acknowledged ones are among these only if they were asked for.
    """

    kind: FindingKind
    severity: Severity
    title: str
    advice: str
    count: int
    causes: dict[str, int]
    acknowledged_count: int = 0


class FleetReport(Struct):
    """`total` and `tallies` count every finding; `items` is a page of them, gravest and newest first."""

    tenant: str
    generated_at: datetime
    since: datetime | None
    until: datetime | None
    total: int
    tallies: list[Tally]
    witnesses: list[Witness]
    items: list[Finding]
    next_cursor: str | None


def needs_attention(witness: Witness, now: datetime, silent_seconds: int) -> bool:
    """Whether it distrusts the log, or has stopped checking it."""
    return bool(witness.fault) or (now - witness.checked_at).total_seconds() > silent_seconds
