"""What a local run spent, its titles and its last errors, read from its archived transcripts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from threading import Lock
from time import monotonic
from typing import NamedTuple, TypeVar

from cachetools import LRUCache

from seshmagic.harnesses.formats import COMMAND
from seshmagic.harnesses.model import Failure, Usage
from seshmagic.harnesses.usage import add_up
from seshmagic.harnesses.views.skim import Skim
from seshmagic.inventory.comparison import placements_of
from seshmagic.inventory.shares import Division
from seshmagic.inventory.spending import LastError
from seshmagic.inventory.view import RunView
from seshmagic.protocol.errors import Refusal
from seshmagic.protocol.inventory import Ref
from seshmagic.web.reads import Address, RunRecord, Spending

Group = TypeVar("Group")
_Key = tuple[str | None, str]
"""A harness and a request's key."""

_PATIENCE_SECONDS = 2
_REMEMBERED_REQUESTS = 200_000
_UNDATED = datetime.max.replace(tzinfo=UTC)


class _Cost(NamedTuple):
    request_key: str
    model: str | None
    usage: Usage
    first_ts_ms: int | None
    offset: int


class _Digest(NamedTuple):
    costs: list[_Cost]
    title: str | None = None
    last_error: Failure | None = None
    started_at: datetime | None = None


class Accountant:
    """A page waits only so long for transcripts to be read. Its next visit goes on from there."""

    def __init__(self, skim: Callable[[Address], Skim]) -> None:
        self._skim, self._lock = skim, Lock()
        self._known: LRUCache[tuple[str, str | None], _Digest] = LRUCache(
            _REMEMBERED_REQUESTS, lambda digest: min(len(digest.costs) + 1, _REMEMBERED_REQUESTS)
        )

    def complete(self, record: RunRecord, view: RunView, divisions: Mapping[Ref, Division]) -> None:
        deadline = monotonic() + _PATIENCE_SECONDS
        digests = {ref: self._digest(body.address, deadline) for ref, body in record.bodies.items()}
        for ref, body in record.bodies.items():
            body.title, body.started_at = digests[ref].title, body.started_at or digests[ref].started_at
        record.spending = _spending(record, digests, divisions)
        for agent in record.failed_agents:
            errors = record.last_errors[agent.node_key] = []
            for ref in dict.fromkeys(filter(None, [*agent.transcripts, agent.command_log])):
                if ref not in digests:
                    continue
                error, address = digests[ref].last_error, record.bodies[ref].address
                if not (error and address) or divisions[ref].is_inherited(
                    record.row.execution_id, error.ts_ms, error.offset
                ):
                    continue
                # An error from after a resume belongs to the later launch.
                resumed_at = agent.ref and view.resumed_at(agent.ref, ref)
                if not (resumed_at and error.ts_ms and not error.is_before(resumed_at)):
                    named = ref.harness or "", ref.local_id, address.version or ""
                    errors.append(LastError(*named, error.text, error.ts_ms, error.tool_name))

    def _digest(self, address: Address | None, deadline: float) -> _Digest:
        if address is None:
            return _Digest([])
        key = address.id, address.version
        with self._lock, suppress(Refusal):  # One damaged body must not hide the run.
            if key not in self._known and monotonic() < deadline:
                read = self._skim(address)
                costs = [
                    _Cost(r.request_key, r.model, r.usage, r.first_ts_ms, r.offset)
                    for r in read.requests
                    if r.usage
                ]
                self._known[key] = _Digest(costs, read.header.title, read.last_error, read.header.started_at)
        with self._lock:
            return self._known.get(key, _Digest([]))


def _spending(record: RunRecord, digests: dict[Ref, _Digest], divisions: Mapping[Ref, Division]) -> Spending:
    """A request that several transcripts repeat goes to the fullest copy, and then to the earliest."""
    charged: dict[_Key, tuple[Ref, _Cost]] = {}
    for ref in sorted(digests, key=lambda ref: record.bodies[ref].started_at or _UNDATED):
        for cost in digests[ref].costs:
            rival = charged.get(key := (ref.harness, cost.request_key))
            if not rival or (cost.usage.output_tokens or 0) > (rival[1].usage.output_tokens or 0):
                charged[key] = ref, cost
    placed = placements_of(record.shape)
    won = [
        (ref, cost)
        for ref, cost in charged.values()
        if divisions[ref].run_of(cost.first_ts_ms, cost.offset) == record.row.execution_id
    ]
    return Spending(
        usage=add_up(cost.usage for _, cost in won)[0],
        partial=not all(each.costs for ref, each in digests.items() if ref.harness != COMMAND.harness),
        phases=_totals((placed[ref], cost) for ref, cost in won if ref in placed),
        models=_totals((cost.model, cost) for _, cost in won),
        sessions=_totals(((ref.harness or "", ref.local_id), cost) for ref, cost in won),
    )


def _totals(costs: Iterable[tuple[Group, _Cost]]) -> dict[Group, Usage | None]:
    spent: dict[Group, list[Usage]] = defaultdict(list)
    for group, cost in costs:
        spent[group].append(cost.usage)
    return {group: add_up(usages)[0] for group, usages in spent.items()}
