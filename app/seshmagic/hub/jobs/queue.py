"""Pending work as rows. Asking twice for the same work is harmless: every job is idempotent."""

from collections.abc import Iterable
from datetime import timedelta
from enum import StrEnum
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Column,
    DateTime,
    Integer,
    Table,
    Text,
    Uuid,
    func,
    insert,
    literal,
    select,
)

from seshmagic.hub.db.database import Tx, metadata
from seshmagic.hub.db.inserts import insert_rows

jobs = Table(
    "jobs",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("tenant_id", Integer),
    Column("kind", Text),
    Column("subject", Uuid),
    Column("due_at", DateTime(timezone=True)),
    Column("attempts", Integer),
    Column("last_error", Text),
    Column("queued_at", DateTime(timezone=True)),
    Column("interruptions", Integer),
)

MAX_ATTEMPTS = 10
"""After this many failures a job is parked: it stays in the table, and is not run again."""
IS_PARKED = jobs.c.attempts >= MAX_ATTEMPTS


class Kind(StrEnum):
    """Each comment says what the job's subject is the key of."""

    SETTLE_REVISION = "settle_revision"  # a revision
    SUMMARISE_RUN = "summarise_run"  # a run
    RETIME_RUNS = "retime_runs"  # a session
    INDEX = "index"  # a session
    SUBTOTAL = "subtotal"  # a session
    COMPARE = "compare"  # a session
    ERASE = "erase"  # a session
    REMOVE_OBJECT = "remove_object"  # an object in the bucket
    RESANITISE = "resanitise"  # a session
    SCRUB = "scrub"  # a session
    EXPIRE = "expire"  # a session


# These wait for a burst of changes to end; the reads that need them do not wait.
_DELAYS = dict.fromkeys(
    [Kind.SUMMARISE_RUN, Kind.RETIME_RUNS, Kind.COMPARE, Kind.SUBTOTAL], timedelta(seconds=2)
)


async def enqueue(tx: Tx, tenant_id: int, subject: UUID, kinds: Iterable[Kind]) -> None:
    job = {"tenant_id": tenant_id, "subject": subject}
    await insert_rows(
        tx, jobs, [job | {"kind": kind, "due_at": _DELAYS.get(kind, timedelta())} for kind in kinds]
    )


async def enqueue_each(tx: Tx, tenant_id: int, subjects: Iterable[UUID], kind: Kind) -> None:
    subject = func.unnest(literal(list(subjects), ARRAY(Uuid)))
    each = select(
        literal(tenant_id), literal(kind.value), subject, func.now() + _DELAYS.get(kind, timedelta())
    )
    await tx.execute(insert(jobs).from_select(["tenant_id", "kind", "subject", "due_at"], each))
