"""A budget on request bytes in flight: large uploads wait for each other instead of exhausting memory."""

import asyncio

from seshmagic.hub.limits import current_tenant
from seshmagic.protocol.limits import MIB

_FREE_BYTES = MIB
"""What any request may hold without asking, so that small ones never wait."""
_TENANT_FRACTION = 0.75


class Budget:
    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._held: dict[object, tuple[int | None, int]] = {}
        """The tenant and the bytes of each holder, oldest first."""
        self._released = asyncio.Event()

    async def hold(self, holder: object, size_bytes: int) -> None:
        """Raise what `holder` holds to `size_bytes`, waiting while the budget is spent."""
        if size_bytes <= _FREE_BYTES:
            return
        tenant_id = current_tenant.get()
        self._held.setdefault(holder, (tenant_id, 0))
        # The oldest holder may overdraw, or half-read bodies could wait for each other for ever.
        while next(iter(self._held)) is not holder and not self._fits(holder, tenant_id, size_bytes):
            await self._released.wait()
        self._held[holder] = tenant_id, size_bytes

    def release(self, holder: object) -> None:
        if self._held.pop(holder, None) is not None:
            self._released.set()
            self._released = asyncio.Event()

    def _fits(self, holder: object, tenant_id: int | None, size_bytes: int) -> bool:
        others = [held for other, held in self._held.items() if other is not holder]
        own = [held_bytes for tenant, held_bytes in others if tenant == tenant_id]
        if own and sum(own) + size_bytes > self._limit_bytes * _TENANT_FRACTION:
            return False
        return sum(held_bytes for _, held_bytes in others) + size_bytes <= self._limit_bytes
