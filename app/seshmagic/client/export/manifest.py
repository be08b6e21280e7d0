"""`manifest.json`: what an export holds, and what it could not get."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from seshmagic.harnesses.transcript import read_transcript
from seshmagic.harnesses.views.markdown import render
from seshmagic.protocol.ids import ContentHash
from seshmagic.protocol.inventory import Coverage, Run

Reason = Literal["not_received", "deleted", "expired", "forbidden", "corrupt"]

EXPLANATIONS: dict[Reason, str] = {
    "not_received": "the hub has not received it",
    "deleted": "it was deleted from the hub",
    "expired": "the hub's retention period has passed",
    "forbidden": "this token may not read it",
    "corrupt": "its stored bytes do not match their hash",
}


class SavedTranscript(Struct):
    """`raw` and `markdown` are paths inside the folder. `raw` hashes to `stored_content_hash`."""

    harness: str
    native_session_id: str
    source_instance_id: str | None
    source_format: str
    content_hash: ContentHash
    stored_content_hash: str
    size_bytes: int
    raw: str
    markdown: str
    parent_session_id: str | None = None

    def page(self, raw: bytes) -> Iterator[str]:
        """What belongs in `markdown`."""
        transcript = read_transcript(self.source_format, raw, self.native_session_id, self.parent_session_id)
        return render(self.harness, self.native_session_id, transcript)


class AbsentTranscript(Struct):
    harness: str
    native_session_id: str
    reason: Reason
    detail: str


class Manifest(Struct):
    """An export is `complete` when the run's coverage is `reconciled` and every transcript is in it."""

    run: Run
    revision_id: str
    coverage: Coverage
    complete: bool
    exported_at: datetime
    transcripts: list[SavedTranscript]
    unavailable: list[AbsentTranscript]
    missing_proofs: int = 0
