"""Lets concurrent single-record requests share one commit, in one round trip."""

import asyncio
from collections import deque

from seshmagic.hub.db.database import Database
from seshmagic.hub.log import log_failure
from seshmagic.hub.runs.publisher import settle_woken
from seshmagic.hub.runs.records import PUT_RECORDS, RecordRow, arguments_of, verdicts_of
from seshmagic.protocol.errors import Refusal
from seshmagic.protocol.inventory import Acknowledgement

_MAX_RECORDS_PER_COMMIT = 256

_Waiting = tuple[RecordRow, asyncio.Future[Acknowledgement | Refusal]]


class SharedCommit:
    """Nothing waits for a timer: what arrives during one commit makes up the next."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._waiting: deque[_Waiting] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def put(self, row: RecordRow) -> Acknowledgement:
        """Return only after the commit: the producer never sends an acknowledged record again."""
        verdict = asyncio.get_running_loop().create_future()
        self._waiting.append((row, verdict))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
        result: Acknowledgement | Refusal = await verdict
        if isinstance(result, Refusal):
            raise result
        return result

    async def _write_all(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_RECORDS_PER_COMMIT))]
            try:
                verdicts = await self._write([row for row, _ in group])
            except Exception as error:
                for _, waiter in group:
                    if not waiter.done():
                        waiter.set_exception(error)
            else:
                for (_, waiter), verdict in zip(group, verdicts, strict=True):
                    if not waiter.done():
                        waiter.set_result(verdict)

    async def _write(self, rows: list[RecordRow]) -> list[Acknowledgement | Refusal]:
        [(outcomes, woken)] = await self._db.direct.fetch(PUT_RECORDS, *arguments_of(rows))
        for revision_key in woken or ():
            try:
                async with self._db.transaction() as tx:
                    await settle_woken(tx, revision_key)
            except Exception as error:
                log_failure("a waiting revision is left to its job", error)
        return verdicts_of(outcomes, len(rows))
