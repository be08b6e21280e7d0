"""The tables as one caller may see them: within its tenant and its grants, and without what is deleted."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from cachetools import LRUCache
from sqlalchemy import (
    ColumnElement,
    FromClause,
    Subquery,
    Text,
    cast,
    exists,
    null,
    or_,
    select,
    union_all,
)

from seshmagic.hub.catalog.copies import IS_LIVE, KEPT_VERSIONS, VERSIONS
from seshmagic.hub.catalog.tombstones import IN_REACH, OWED_ERASURES
from seshmagic.hub.core import schema
from seshmagic.hub.core.access import Caller
from seshmagic.hub.core.reach import reach_of

T = TypeVar("T")

# Building a statement takes longer than running it.
_built: LRUCache[Hashable, Any] = LRUCache(2048)

_bulk, _stone, _source = schema.bulk_erasures.c, schema.tombstones.c, schema.sources.c
_NO_NAME = cast(null(), Text)
_requested = select(
    *_bulk["tenant_id", "number", "requested_at"], _NO_NAME.label("harness"), _NO_NAME.label("session_id")
)
_IS_UNCONFIRMED = exists().where(
    _stone.tenant_id == _bulk.tenant_id,
    _stone.bulk_erasure == _bulk.number,
    _stone.source == _source.name,
    _stone.number > _source.acknowledged_number,
)
OWED_BULK_ERASURES = union_all(
    _requested.add_columns(_NO_NAME.label("source")).where(~_bulk.complete),
    _requested.add_columns(_source.name).where(
        _source.tenant_id == _bulk.tenant_id, IN_REACH, _IS_UNCONFIRMED
    ),
).subquery()
"""As `OWED_ERASURES`, for those of all of a person's or a source's sessions."""


class Relations:
    def __init__(self, caller: Caller) -> None:
        self.caller, self.tenant_id, self.reach = caller, caller.tenant_id, reach_of(caller)

    def built(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """`build(view, *arguments)`, remembered for every caller with alike grants. It must hold no data."""
        if (made := _built.get(name := (build, self.reach.enter(), arguments))) is None:
            made = _built[name] = build(self, *arguments)
        return made

    @property
    def copies(self) -> Subquery:
        return self.built(_copies)

    @property
    def charged_copies(self) -> Subquery:
        """`copies`, and those of which retention has left only the requests."""
        return self.built(_charged_copies)

    @property
    def versions(self) -> Subquery:
        """The columns of a `Version`."""
        return self.built(_versions)

    @property
    def compared_versions(self) -> Subquery:
        """Also those that are `deleted` but can be restored, and so without the columns that lead to text."""
        return self.built(_compared_versions)

    @property
    def latest_versions(self) -> Subquery:
        """`copies`, each with those columns of its latest version that it lacks itself."""
        return self.built(_latest_versions)

    @property
    def readings(self) -> Subquery:
        """Each with the columns of its copy that it lacks itself."""
        return self.built(_readings)

    @property
    def budgets(self) -> Subquery:
        """Those against which it sees all the spending."""
        return self.built(_budgets)

    @property
    def tombstones(self) -> Subquery:
        return self.built(_of_sources, "tombstones", "source")

    @property
    def restorations(self) -> Subquery:
        return self.built(_of_sources, "restorations", "source")

    @property
    def owed_erasures(self) -> Subquery:
        """A row for each source that has yet to confirm an erasure, and one with no source for the hub."""
        return self.built(_owed_erasures)

    @property
    def runs(self) -> Subquery:
        return self.built(_runs)

    @property
    def revisions(self) -> Subquery:
        return self.built(_of_sources, "revisions", "source")

    @property
    def sources(self) -> Subquery:
        return self.built(_of_sources, "sources", "name")

    @property
    def assignments(self) -> Subquery:
        """Each source's present owner and team, to join to visible rows: it covers the whole tenant."""
        return self.built(_assignments)

    @property
    def refusals(self) -> Subquery:
        return self.built(_of_sources, "refusals", "source")

    @property
    def witnesses(self) -> Subquery:
        return self.built(_of_sources, "audit_witnesses", "name")

    @property
    def acknowledgements(self) -> Subquery:
        """To join to visible findings: it covers the whole tenant."""
        return self.built(_acknowledgements)

    @property
    def jobs(self) -> Subquery:
        return self.built(_jobs)

    @property
    def audit_entries(self) -> Subquery:
        """The tenant's whole log: it is one tree. A route says which entries it shows."""
        return self.built(_audit_entries)

    @property
    def sees_all(self) -> bool:
        return self.reach.is_whole

    @property
    def sees_unowned(self) -> bool:
        """Whether it may see batch uploads that are nobody's."""
        return self.caller.may(None)


def _sees(view: Relations, table: FromClause, source: str = "source") -> ColumnElement[bool]:
    return (table.c.tenant_id == view.tenant_id) & view.reach.covers(table, source)


def _of_sources(view: Relations, name: str, source: str) -> Subquery:
    table = getattr(schema, name)
    return select(table).where(_sees(view, table, source)).subquery()


def _assignments(view: Relations) -> Subquery:
    sources = schema.sources
    return select(*sources.c["name", "owner", "team"]).where(sources.c.tenant_id == view.tenant_id).subquery()


def _runs(view: Relations) -> Subquery:
    runs = schema.runs
    is_ours = runs.c.seen_by != ("bound" if view.sees_unowned else "unbound")
    return select(runs).where(_sees(view, runs, "source_instance_id"), is_ours).subquery()


def _copies(view: Relations) -> Subquery:
    return select(schema.copies).where(_sees(view, schema.copies), IS_LIVE).subquery()


def _charged_copies(view: Relations) -> Subquery:
    has_expired = exists().where(schema.expired_readings.c.copy_key == schema.copies.c.key)
    return select(schema.copies).where(_sees(view, schema.copies), IS_LIVE | has_expired).subquery()


def _budgets(view: Relations) -> Subquery:
    budgets = schema.budgets
    is_whole = view.reach.covers_all_of(budgets.c.scope, budgets.c.name)
    return select(budgets).where(budgets.c.tenant_id == view.tenant_id, is_whole).subquery()


def _versions(view: Relations) -> Subquery:
    return VERSIONS.where(_sees(view, schema.copies), IS_LIVE).subquery()


def _compared_versions(view: Relations) -> Subquery:
    return (
        KEPT_VERSIONS.with_only_columns(
            *schema.versions.c[
                "id", "copy_key", "content_hash", "last_activity_at", "received_at", "deleted"
            ],
            *schema.copies.c["source", "owner", "harness", "session_id"],
        )
        .where(_sees(view, schema.copies))
        .subquery()
    )


def _latest_versions(view: Relations) -> Subquery:
    versions, copies = schema.versions, schema.copies
    return (
        select(copies, *(column for column in versions.c if column.name not in copies.c))
        .join_from(copies, versions, versions.c.id == copies.c.latest_version)
        .where(_sees(view, copies))
        .subquery()
    )


def _readings(view: Relations) -> Subquery:
    readings, copies = schema.readings, schema.copies
    return (
        select(readings, *(column for column in copies.c if column.name not in readings.c))
        .join_from(readings, copies, copies.c.key == readings.c.copy_key)
        .where(readings.c.tenant_id == view.tenant_id, _sees(view, copies))
        .subquery()
    )


def _owed_erasures(view: Relations) -> Subquery:
    owed = union_all(select(OWED_ERASURES), select(OWED_BULK_ERASURES)).subquery()
    return select(owed).where(owed.c.tenant_id == view.tenant_id, view.reach.covers(owed)).subquery()


def _acknowledgements(view: Relations) -> Subquery:
    noted = schema.acknowledgements
    return select(noted).where(noted.c.tenant_id == view.tenant_id).subquery()


def _audit_entries(view: Relations) -> Subquery:
    entries = schema.audit_entries
    return select(entries).where(entries.c.tenant_id == view.tenant_id).subquery()


def _jobs(view: Relations) -> Subquery:
    """A job names a session, a run or a revision by its key."""
    jobs = schema.jobs
    pending = select(jobs).where(jobs.c.tenant_id == view.tenant_id)
    if view.sees_all:
        return pending.subquery()
    named = [view.copies.c.session_key, view.tombstones.c.session_key, *view.revisions.c["key", "run_key"]]
    return pending.where(or_(*(jobs.c.subject.in_(select(key)) for key in named))).subquery()
