"""Writing run inventories."""

from collections.abc import Sequence

import msgspec

from seshmagic.client.connection import Feature
from seshmagic.client.errors import BadReply
from seshmagic.protocol.inventory import (
    Acknowledgement,
    Manifest,
    Operation,
    PublishOutcome,
    Record,
    Revision,
)
from seshmagic.protocol.replies import OperationResult, OperationResults


class Inventory(Feature):
    def put_record(self, record: Record) -> Acknowledgement:
        return self._connection.post("/v1/inventory/records", record, Acknowledgement)

    def stage(self, revision: Revision) -> Acknowledgement:
        return self._connection.post("/v1/inventory/revisions", revision, Acknowledgement)

    def put_manifest(self, manifest: Manifest) -> None:
        self._connection.request("POST", "/v1/inventory/manifests", body=manifest)

    def publish(self, revision: Revision) -> PublishOutcome:
        return self._connection.post("/v1/inventory/publish", revision, PublishOutcome)  # type: ignore[arg-type]

    def batch(self, operations: Sequence[Operation | msgspec.Raw]) -> list[OperationResult]:
        """Apply operations in order. Each result is what the operation's own route would answer."""
        reply = self._connection.post("/v1/inventory/batch", {"operations": operations}, OperationResults)
        if len(reply.results) != len(operations):
            raise BadReply("the hub did not answer every operation of the batch")
        return reply.results
