"""`proofs.json`: where the audit log records what an export of a run holds."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct

from seshmagic.client.audit import Audit
from seshmagic.client.export.manifest import Manifest
from seshmagic.protocol.audit import Proof
from seshmagic.protocol.errors import Corrupt, NotFound


class RunProofs(Struct):
    """`transcripts` goes by the path of the raw file. Null: the hub could not prove it."""

    revision: Proof | None
    transcripts: dict[str, Proof | None]

    @property
    def missing(self) -> int:
        return [self.revision, *self.transcripts.values()].count(None)


def fetch_proofs(audit: Audit, manifest: Manifest) -> RunProofs:
    return RunProofs(
        _if_provable(partial(audit.revision_proof, manifest.run, manifest.revision_id)),
        {
            saved.raw: _if_provable(
                partial(
                    audit.version_proof,
                    saved.native_session_id,
                    harness=saved.harness,
                    source_instance_id=saved.source_instance_id,
                    content_hash=saved.content_hash,
                )
            )
            for saved in manifest.transcripts
        },
    )


def _if_provable(fetch: Callable[[], Proof]) -> Proof | None:
    # A damaged log is when people most need their data out.
    try:
        return fetch()
    except (Corrupt, NotFound):
        return None
