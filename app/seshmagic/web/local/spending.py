"""What a local run spent, counted from its archived transcripts."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from threading import Lock
from time import monotonic
from typing import NamedTuple, TypeVar

from cachetools import LRUCache

from seshmagic.harnesses.model import Request, Usage
from seshmagic.harnesses.usage import add_up
from seshmagic.inventory.comparison import placements_of
from seshmagic.protocol.errors import Refusal
from seshmagic.protocol.inventory import Ref
from seshmagic.web.reads import Address, RunRecord, Spending

Group = TypeVar("Group")

_PATIENCE_SECONDS = 2
_REMEMBERED_REQUESTS = 200_000
_UNDATED = datetime.max.replace(tzinfo=UTC)


class _Cost(NamedTuple):
    request_key: str
    model: str | None
    usage: Usage


class Accountant:
    """A page waits only so long for transcripts to be read. Its next visit goes on from there."""

    def __init__(self, requests_of: Callable[[Address], list[Request]]) -> None:
        self._requests_of, self._lock = requests_of, Lock()
        self._known: LRUCache[tuple[str, str | None], list[_Cost]] = LRUCache(
            _REMEMBERED_REQUESTS, lambda costs: min(len(costs) + 1, _REMEMBERED_REQUESTS)
        )

    def spending(self, record: RunRecord) -> Spending:
        """A request that several transcripts repeat goes to the fullest copy, and then to the earliest."""
        charged: dict[tuple[str | None, str], tuple[Ref, _Cost]] = {}
        deadline, partial = monotonic() + _PATIENCE_SECONDS, False
        for ref, body in sorted(record.bodies.items(), key=lambda item: item[1].started_at or _UNDATED):
            costs = self._costs(body.address, deadline) if body.address else []
            partial |= not costs
            for cost in costs:
                rival = charged.get(key := (ref.harness, cost.request_key))
                if not rival or (cost.usage.output_tokens or 0) > (rival[1].usage.output_tokens or 0):
                    charged[key] = ref, cost
        placed, won = placements_of(record.shape), charged.values()
        return Spending(
            usage=add_up(cost.usage for _, cost in won)[0],
            partial=partial,
            phases=_totals((placed[ref], cost) for ref, cost in won if ref in placed),
            models=_totals((cost.model, cost) for _, cost in won),
            sessions=_totals(((ref.harness or "", ref.local_id), cost) for ref, cost in won),
        )

    def _costs(self, address: Address, deadline: float) -> list[_Cost]:
        key = address.id, address.version
        with self._lock:
            if key not in self._known and monotonic() < deadline:
                try:
                    requests = self._requests_of(address)
                except Refusal:  # One damaged body must not hide the run.
                    return []
                self._known[key] = [_Cost(r.request_key, r.model, r.usage) for r in requests if r.usage]
            return self._known.get(key, [])


def _totals(costs: Iterable[tuple[Group, _Cost]]) -> dict[Group, Usage | None]:
    spent: dict[Group, list[Usage]] = defaultdict(list)
    for group, cost in costs:
        spent[group].append(cost.usage)
    return {group: add_up(usages)[0] for group, usages in spent.items()}
