"""The hub's audit log, as served. Nothing here is checked: see `witness` and `log_checks`."""

from collections.abc import Iterator
from typing import Unpack

from seshmagic.client.arguments import WindowArguments
from seshmagic.client.connection import Feature
from seshmagic.client.runs import run_path
from seshmagic.client.sessions import Narrowing, session_path
from seshmagic.protocol.audit import Entry, Hashes, Proof, Witness, WitnessReport
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.notes import VerifierKey
from seshmagic.protocol.replies import Page


class EntryFilters(WindowArguments, total=False):
    start: int | None
    newest_first: bool
    session_id: str | None
    actor: str | None
    action: str | None


class Audit(Feature):
    def key(self) -> VerifierKey:
        return VerifierKey.parse(self._text("/v1/audit/key").strip())

    def checkpoint(self) -> str:
        return self._text("/v1/audit/checkpoint")

    def entries(self, *, limit: int | None = None, **filters: Unpack[EntryFilters]) -> Iterator[Entry]:
        return self._connection.items("/v1/audit/entries", Entry, filters, limit)

    def inclusion(self, index: int, size: int) -> list[bytes]:
        return self._connection.get("/v1/audit/inclusion", Hashes, {"index": index, "size": size}).hashes

    def consistency(self, old_size: int, size: int) -> list[bytes]:
        if old_size in (0, size):
            return []
        return self._connection.get("/v1/audit/consistency", Hashes, {"from": old_size, "to": size}).hashes

    def revision_proof(self, run: Run, revision_id: str | None = None) -> Proof:
        return self._connection.get(run_path(run) + "/proof", Proof, {"revision_id": revision_id})

    def version_proof(self, session_id: str, **narrowing: Unpack[Narrowing]) -> Proof:
        return self._connection.get(session_path(session_id) + "/proof", Proof, narrowing)

    def witnesses(self) -> list[Witness]:
        return self._connection.get("/v1/audit/witnesses", Page[Witness]).items

    def report_as_witness(self, report: WitnessReport) -> None:
        self._connection.request("POST", "/v1/audit/witnesses", body=report)

    def _text(self, path: str) -> str:
        return self._connection.request("GET", path).data.decode(errors="replace")
