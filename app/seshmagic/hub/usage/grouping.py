"""Arranges what a fleet spent as one page of a report. No I/O."""

from collections import defaultdict
from dataclasses import dataclass, field
from hashlib import sha256

from msgspec.structs import asdict

from seshmagic.hub.http.queries import write_cursor
from seshmagic.hub.usage.charges import Cell, Holder, total_of
from seshmagic.hub.usage.pools import Pool
from seshmagic.hub.usage.selection import GroupKey
from seshmagic.inventory.spending import Grouping, Total, UsageGroup, UsageReport
from seshmagic.protocol.inventory import Run

_Position = tuple[bool, str, str]

_OF_REQUESTS = ("day", "model")
"""The other groupings go by what a session is."""
_LONGEST_CURSOR_KEY = 512


@dataclass
class Spending:
    """`active` are those of `held` that count even if they are charged nothing. `runs` are by reading."""

    pools: dict[Grouping, list[Pool]]
    held: list[Holder]
    active: set[int]
    runs: dict[int, list[Run]]
    cells: list[Cell]
    unindexed: int


@dataclass
class _Group:
    cells: list[Cell] = field(default_factory=list)
    members: list[Holder] = field(default_factory=list)
    pools: list[Pool] = field(default_factory=list)

    def total(self) -> Total:
        total = total_of([*self.cells, *(pool.cell for pool in self.pools if pool.cell)], self.members)
        total.session_count += len({each for pool in self.pools for each in pool.reading_ids})
        total.sessions_without_usage += len(
            {each for pool in self.pools if not pool.has_usage for each in pool.reading_ids}
        )
        return total


def report_of(
    spending: Spending, grouping: Grouping, first: _Position | None = None, limit: int | None = None
) -> UsageReport:
    groups, whole = _grouped(spending, grouping)
    keys = [key for key in sorted(groups, key=_position) if not first or _position(key) >= first]
    items = [
        UsageGroup(**asdict(groups[key].total()), key=key[0], source_instance_id=key[1])
        for key in keys[:limit]
    ]
    next_cursor = write_cursor(_position(keys[len(items)])) if len(keys) > len(items) else None
    return UsageReport(grouping, items, next_cursor, whole.total(), spending.unindexed)


def _position(key: GroupKey) -> _Position:
    name = key[0] or ""
    if len(name) > _LONGEST_CURSOR_KEY:
        name = name[:_LONGEST_CURSOR_KEY] + sha256(name.encode()).hexdigest()
    return key[0] is None, name, key[1] or ""


def _grouped(spending: Spending, grouping: Grouping) -> tuple[dict[GroupKey, _Group], _Group]:
    """The groups, and the whole."""
    # A batch upload and a source's copy are one session, which the source's copy describes.
    of_sources = {holder.session: holder for holder in reversed(spending.held) if holder.source is not None}
    described = {
        holder.reading_id: holder if holder.source else of_sources.get(holder.session, holder)
        for holder in spending.held
    }
    groups: dict[GroupKey, _Group] = defaultdict(_Group)
    whole = _Group(spending.cells, [], spending.pools[grouping])
    for cell in spending.cells:
        holder = described[cell.reading_id]
        order = spending.runs.get(cell.reading_id, [])
        if len(order) > 1:
            cell.diagnostics.add("session-divided-among-runs" if cell.label else "session-in-several-runs")
        group = groups[_key(grouping, holder, cell.label, order)]
        group.cells.append(cell)
        group.members.append(holder)
        whole.members.append(holder)
    # A session that is charged nothing is still counted. It has no model or day, unless it only has copies.
    by_session = grouping not in _OF_REQUESTS
    charged = {holder.session for holder in whole.members}
    for holder in described.values():
        if holder.reading_id in spending.active:
            whole.members.append(holder)
            if by_session or not (holder.has_usage or holder.session in charged):
                key = _key(grouping, holder, None, spending.runs.get(holder.reading_id))
                groups[key].members.append(holder)
    for pool in whole.pools:
        if pool.cell or by_session or not pool.has_usage:
            groups[pool.key].pools.append(pool)
    return groups, whole


def _key(grouping: Grouping, holder: Holder, label: str | None, order: list[Run] | None) -> GroupKey:
    if grouping == "run":
        if not order:
            return None, None
        run = order[int(label or 0)]
        return run.execution_id, run.source_instance_id
    day, _, model = (label or "").partition(" ")
    names = {
        "day": day,
        "model": model,
        "source": holder.source,
        "repo": holder.repo,
        "harness": holder.harness,
    }
    return names[grouping] or None, None
