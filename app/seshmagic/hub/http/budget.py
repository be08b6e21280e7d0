"""A budget on request bytes in flight: large uploads wait for each other instead of exhausting memory."""

import asyncio

from seshmagic.protocol.limits import MIB

_FREE_BYTES = MIB
"""What any request may hold without asking, so that small ones never wait."""


class Budget:
    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._held: dict[object, int] = {}
        self._released = asyncio.Event()

    async def hold(self, holder: object, size_bytes: int) -> None:
        """Raise what `holder` holds to `size_bytes`, waiting while the budget is spent."""
        if size_bytes <= _FREE_BYTES:
            return
        self._held.setdefault(holder, 0)
        # The oldest holder may overdraw, or half-read bodies could wait for each other for ever.
        while next(iter(self._held)) is not holder and self._others(holder) + size_bytes > self._limit_bytes:
            await self._released.wait()
        self._held[holder] = size_bytes

    def release(self, holder: object) -> None:
        if self._held.pop(holder, None) is not None:
            self._released.set()
            self._released = asyncio.Event()

    def _others(self, holder: object) -> int:
        return sum(self._held.values()) - self._held[holder]
