"""Writes the export of a run."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import msgspec

from seshmagic.client.export.drafts import drafted
from seshmagic.client.export.manifest import (
    EXPLANATIONS,
    AbsentTranscript,
    Manifest,
    Reason,
    SavedTranscript,
)
from seshmagic.client.export.overview import overview
from seshmagic.client.export.proofs import fetch_proofs
from seshmagic.client.hub import HubClient
from seshmagic.client.sessions import Narrowing
from seshmagic.protocol.errors import Corrupt, Forbidden, NotFound, Tombstoned
from seshmagic.protocol.hashes import stored_content_hash
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.runs import Body, RunSummary

_PLAIN_CHARACTERS = 48
_OUTDATED = "the hub lacks the last version that the run captured, so another is saved"


def export_run(hub: HubClient, run: Run, folder: Path, revision_id: str | None = None) -> Manifest:
    """`folder` must be new or empty. Only its owner may enter it."""
    summary = hub.runs.summary(run, revision_id)
    with drafted(folder) as draft:
        return _fill(hub, run, summary, draft)


def file_stem(*names: str) -> str:
    """A name that is safe on any file system, and differs whenever the ids do, even only by case."""
    plain = re.sub(r"[^a-z0-9]+", "-", "-".join(names).lower())[:_PLAIN_CHARACTERS].strip("-")
    return f"{plain}-{sha256(msgspec.json.encode(names)).hexdigest()[:12]}".lstrip("-")


def _fill(hub: HubClient, run: Run, summary: RunSummary, folder: Path) -> Manifest:
    pinned = summary.revision_id
    failures, tree = hub.usage.failures(run, pinned), hub.runs.tree(run, pinned)
    spent = hub.usage.of_run(run, pinned)
    (folder / "transcripts").mkdir()
    outcomes = [_save(hub, run, body, folder) for body in summary.bodies]
    absent = [each for each in outcomes if isinstance(each, AbsentTranscript)]
    absent += [
        AbsentTranscript(body.harness, body.native_session_id, "not_received", _OUTDATED)
        for body, outcome in zip(summary.bodies, outcomes, strict=True)
        if body.outdated and isinstance(outcome, SavedTranscript)
    ]
    manifest = Manifest(
        run=run,
        revision_id=pinned,
        coverage=summary.coverage,
        complete=summary.coverage == "reconciled" and not absent,
        exported_at=datetime.now(UTC),
        transcripts=[each for each in outcomes if isinstance(each, SavedTranscript)],
        unavailable=absent,
    )
    proofs = fetch_proofs(hub.audit, manifest)
    manifest.missing_proofs = proofs.missing
    documents = {
        "inventory": {"revision": summary.revision, "records": list(hub.runs.records(run, pinned))},
        "summary": summary,
        "gaps": summary.gaps,
        "tree": tree,
        "failures": failures,
        "usage": spent,
        "unavailable": absent,
        "proofs": proofs,
        "manifest": manifest,
    }
    for name, document in documents.items():
        (folder / f"{name}.json").write_bytes(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    _write_text(folder / "README.md", overview(manifest, tree, failures, spent))
    return manifest


def _save(hub: HubClient, run: Run, body: Body, folder: Path) -> SavedTranscript | AbsentTranscript:
    harness, session_id = body.harness, body.native_session_id

    def absent(reason: Reason) -> AbsentTranscript:
        return AbsentTranscript(harness, session_id, reason, EXPLANATIONS[reason])

    if body.withheld:
        return AbsentTranscript(harness, session_id, "not_received", "its source withholds it on purpose")
    if body.state != "present":
        return absent(body.state)
    source = run.source_instance_id if body.held_as == "source" else None
    version = Narrowing(harness=harness, source_instance_id=source, content_hash=body.content_hash)
    try:
        header, raw = hub.sessions.header(session_id, **version), hub.sessions.raw(session_id, **version)
    except (NotFound, Tombstoned):
        return absent("deleted")
    except Forbidden:
        return absent("forbidden")
    except Corrupt:
        return absent("corrupt")
    stem = f"transcripts/{file_stem(harness, session_id)}"
    saved = SavedTranscript(
        harness=harness,
        native_session_id=session_id,
        source_instance_id=source,
        source_format=header.source_format,
        content_hash=body.content_hash or "",
        stored_content_hash=stored_content_hash(raw),
        size_bytes=len(raw),
        raw=f"{stem}.raw",
        markdown=f"{stem}.md",
        parent_session_id=header.parent_session_id,
    )
    (folder / saved.raw).write_bytes(raw)
    _write_text(folder / saved.markdown, saved.page(raw))
    return saved


def _write_text(path: Path, pieces: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(pieces)
