"""Checks an exported folder against the auditor's key. It needs no hub, and trusts no file in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from seshmagic.client.export.log import CHECKPOINT_FILE, ENTRIES_FILE, SavedEntry
from seshmagic.client.export.manifest import Manifest, SavedTranscript
from seshmagic.client.export.proofs import RunProofs
from seshmagic.client.log_checks import Publications
from seshmagic.harnesses.reading import describe
from seshmagic.inventory.view import RunView
from seshmagic.protocol import audit, merkle
from seshmagic.protocol.audit import Proof, Statement
from seshmagic.protocol.decoding import decode
from seshmagic.protocol.errors import Corrupt, Malformed, Problem
from seshmagic.protocol.hashes import format_hash, parse_hash
from seshmagic.protocol.inventory import Record, Revision
from seshmagic.protocol.notes import Checkpoint, VerifierKey

T = TypeVar("T")

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_MAX_FAULTS = 100


class Verdict(Struct):
    """`proved` and `unproved` say what a pass means, and what it does not."""

    proved: list[str] = []
    unproved: list[str] = []
    faults: list[str] = []

    @contextmanager
    def checking(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Corrupt, Malformed, OSError) as error:
            self.faults.append(f"{name}: {getattr(error, 'strerror', None) or error}")


class _Inventory(Struct, forbid_unknown_fields=True):
    revision: Revision
    records: list[Record]


def verify_folder(folder: Path, key: VerifierKey) -> Verdict:
    verdict = Verdict()
    checks = {ENTRIES_FILE: _verify_log, "manifest.json": _verify_run}
    if not folder.is_dir():
        raise Problem(f"{folder} is not a folder; if the export came as an archive, unpack it first")
    if not (present := [check for name, check in checks.items() if (folder / name).exists()]):
        raise Problem(f"{folder} was not made by 'seshmagic runs export' or 'seshmagic audit export'")
    for check in present:
        check(folder, key, verdict)
    return verdict


def _verify_log(folder: Path, key: VerifierKey, verdict: Verdict) -> None:
    checkpoint = None
    with verdict.checking(CHECKPOINT_FILE):
        note = (folder / CHECKPOINT_FILE).read_text("utf-8-sig", "replace").strip() + "\n"
        checkpoint = Checkpoint.open(note, key.public_key)
    if checkpoint is None:
        return
    whole, proved, last_index = merkle.Frontier(), 0, -1
    publications = Publications()
    with (folder / ENTRIES_FILE).open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if (line := line.removeprefix(_BYTE_ORDER_MARK).strip()) and len(verdict.faults) < _MAX_FAULTS:
                with verdict.checking(f"{ENTRIES_FILE}, line {number}"):
                    entry = decode(line, SavedEntry)
                    previous, last_index = last_index, entry.index
                    if entry.hashes is None:
                        whole.append(merkle.leaf_hash(entry.leaf))
                    _verify_entry(entry, previous, checkpoint)
                    if fault := publications.fault_of(entry):
                        raise Corrupt(fault)
                    proved += 1
    if whole.size and not verdict.faults:
        if whole.size != checkpoint.size or proved != whole.size:
            verdict.faults.append(f"{ENTRIES_FILE}: it has {proved:,} of {checkpoint.size:,} signed entries")
        elif whole.root != checkpoint.root:
            verdict.faults.append(f"{ENTRIES_FILE}: its entries are not those that the checkpoint signs")
    if not proved and not verdict.faults:
        verdict.faults.append(f"{ENTRIES_FILE}: it is empty, and so proves nothing")
    if not verdict.faults:
        verdict.proved.append(f"{proved:,} of the {checkpoint.size:,} entries of epoch {checkpoint.epoch}")
        if proved < checkpoint.size:
            verdict.unproved.append("that no entry was left out: only an export without filters shows that")


def _verify_entry(entry: SavedEntry, previous_index: int, checkpoint: Checkpoint) -> None:
    if entry.index <= previous_index or (entry.hashes is None and entry.index != previous_index + 1):
        raise Corrupt(f"entry {entry.index} stands where entry {previous_index + 1} belongs")
    if entry.at.tzinfo is None or entry.leaf != audit.leaf_of(entry):
        raise Corrupt(f"entry {entry.index} does not say what its leaf says")
    if entry.hashes is not None and not merkle.proves_inclusion(
        entry.hashes, entry.leaf, entry.index, checkpoint.size, checkpoint.root
    ):
        raise Corrupt(f"entry {entry.index} is not in the signed log")


def _verify_run(folder: Path, key: VerifierKey, verdict: Verdict) -> None:
    manifest, proofs = (
        _read(folder / "manifest.json", Manifest, verdict),
        _read(folder / "proofs.json", RunProofs, verdict),
    )
    inventory = _read(folder / "inventory.json", _Inventory, verdict)
    if not (manifest and proofs and inventory):
        return
    with verdict.checking("inventory.json"):
        header = inventory.revision
        records_digest = sha256(msgspec.json.encode(inventory.records)).digest()
        logged = _attested(proofs.revision, audit.attested_revision(header, records_digest), key)
        named = msgspec.structs.asdict(header.run) | {"revision_id": header.revision_id}
        if (logged.action, logged.subject) != (audit.REVISION_PUBLISHED, named):
            raise Corrupt("the log records it, but not as the publication of this revision")
        verdict.proved.append(
            f"revision {header.revision_id} of run {header.run.source_instance_id} {header.run.execution_id}"
            f" and its {len(inventory.records):,} records, logged at {logged.at:%Y-%m-%d %H:%M:%S %Z}"
        )
        with verdict.checking("manifest.json"):
            _verify_manifest(manifest, inventory)
    faults_before = len(verdict.faults)
    for saved in manifest.transcripts:
        with verdict.checking(saved.raw):
            logged = _verify_transcript(folder, saved, proofs.transcripts.get(saved.raw), key)
            if _page_differs(folder, saved):
                verdict.unproved.append(
                    f"{saved.markdown} DIFFERS from {saved.raw}: it was edited, or written by another release"
                )
            if logged.action != "version_stored":
                verdict.unproved.append(
                    f"what {saved.raw} held before {logged.action} at {logged.at:%Y-%m-%d}"
                )
    if manifest.transcripts and len(verdict.faults) == faults_before:
        verdict.proved.append(f"the stored bytes of {len(manifest.transcripts):,} of its transcripts")
    listed = {folder / saved.raw for saved in manifest.transcripts}
    for stray in sorted(set(folder.rglob("*.raw")) - listed):
        verdict.faults.append(f"{stray.relative_to(folder)}: the manifest does not list it")
    if manifest.unavailable:
        verdict.unproved.append(f"why {len(manifest.unavailable):,} of its transcripts are absent")
    verdict.unproved.append("the Markdown pages and summaries, which are derived from the files above")


def _verify_manifest(manifest: Manifest, inventory: _Inventory) -> None:
    header = inventory.revision
    if (manifest.run, manifest.revision_id, manifest.coverage) != (
        header.run,
        header.revision_id,
        header.coverage,
    ) or manifest.complete != (header.coverage == "reconciled" and not manifest.unavailable):
        raise Corrupt("it does not describe the revision in inventory.json")
    if any(
        saved.source_instance_id not in (None, header.run.source_instance_id)
        for saved in manifest.transcripts
    ):
        raise Corrupt("it lists another source's transcript")
    view = RunView(record.fact.payload for record in inventory.records)
    named = {(ref.harness or "", ref.local_id) for ref in view.transcripts()}
    listed = {(each.harness, each.native_session_id) for each in manifest.transcripts}
    listed |= {(each.harness, each.native_session_id) for each in manifest.unavailable}
    for harness, session_id in sorted(named ^ listed):
        raise Corrupt(
            f"it and the inventory disagree on whether session {harness} {session_id} is in the run"
        )


def _verify_transcript(
    folder: Path, saved: SavedTranscript, proof: Proof | None, key: VerifierKey
) -> Statement:
    path = folder / saved.raw
    if not _is_file_in(folder, saved.raw):
        raise Corrupt("the folder has no such file")
    with path.open("rb") as file:
        stored_hash = file_digest(file, "sha256").digest()
    if format_hash(stored_hash) != saved.stored_content_hash:
        raise Corrupt("its bytes were changed")
    logged = _attested(proof, audit.attested_version(parse_hash(saved.content_hash), stored_hash), key)
    subject = logged.subject
    if (
        subject.get("harness") != saved.harness
        or saved.source_instance_id not in (None, subject.get("source_instance_id"))
        # A Codex fork can be stored under its parent's id; then its own first line names it.
        or (
            subject.get("session_id") != saved.native_session_id
            and describe(saved.source_format, path.read_bytes()).session_id != saved.native_session_id
        )
    ):
        raise Corrupt("the log records these bytes for another session")
    return logged


def _page_differs(folder: Path, saved: SavedTranscript) -> bool:
    """People read the page and not the raw file, so a page that says something else must be pointed out."""
    if not _is_file_in(folder, saved.markdown):
        return True
    expected = "".join(saved.page((folder / saved.raw).read_bytes()))
    return (folder / saved.markdown).read_text("utf-8-sig", "replace").splitlines() != expected.splitlines()


def _is_file_in(folder: Path, name: str) -> bool:
    path = folder / name
    return "\0" not in name and path.resolve().is_relative_to(folder.resolve()) and path.is_file()


def _attested(proof: Proof | None, attested: bytes, key: VerifierKey) -> Statement:
    """The log entry that attests these hashes."""
    if proof is None:
        raise Corrupt("the export has no proof of it")
    checkpoint = Checkpoint.open(proof.checkpoint, key.public_key)
    if not merkle.proves_inclusion(proof.hashes, proof.leaf, proof.index, checkpoint.size, checkpoint.root):
        raise Corrupt("its entry is not in the signed log")
    statement = decode(proof.leaf, Statement)
    # A salt of another length could take in, or give up, part of what is attested.
    if (
        len(proof.salt) != audit.SALT_BYTES
        or statement.digest != audit.salted_digest(proof.salt, attested).hex()
    ):
        raise Corrupt(f"it is not what entry {proof.index} of the log records")
    return statement


def _read(path: Path, shape: type[T], verdict: Verdict) -> T | None:
    with verdict.checking(path.name):
        return decode(path.read_bytes().removeprefix(_BYTE_ORDER_MARK), shape)
    return None
