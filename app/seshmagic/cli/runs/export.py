"""`seshmagic runs export`."""

from pathlib import Path

from msgspec.structs import asdict

from seshmagic.cli import text
from seshmagic.cli.output import print_fields, print_heading, print_json, print_table
from seshmagic.client.export.folder import export_run, file_stem
from seshmagic.client.export.manifest import Manifest
from seshmagic.client.hub import HubClient
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.inventory import Run


def export(
    hub: HubClient, run: Run, revision_id: str | None, folder: Path | None, *, as_json: bool
) -> Manifest:
    folder = folder or Path(file_stem("run", run.execution_id))
    manifest = export_run(hub, run, folder, revision_id)
    if as_json:
        print_json({"folder": str(folder), **asdict(manifest)})
        return manifest
    print_fields(
        {
            "Folder": str(folder),
            "Run": run.execution_id,
            "Coverage": manifest.coverage,
            "Transcripts": f"{len(manifest.transcripts):,} saved, {len(manifest.unavailable):,} unavailable",
            "Proofs": f"{manifest.missing_proofs:,} missing; run 'seshmagic audit verify'"
            if manifest.missing_proofs
            else "included, for 'seshmagic audit verify FOLDER --key KEY'",
        }
    )
    if manifest.unavailable:
        print_heading("Unavailable")
        print_table(
            ("harness", "id", "why"),
            ((a.harness, a.native_session_id, a.detail) for a in manifest.unavailable),
        )
    return manifest


def require_complete(manifest: Manifest) -> None:
    faults = [] if manifest.coverage == "reconciled" else [f"coverage is {manifest.coverage}"]
    if manifest.unavailable:
        faults.append(f"{text.count(len(manifest.unavailable), 'transcript')} unavailable")
    if faults:
        raise Problem(f"the export is not complete: {' and '.join(faults)}")
