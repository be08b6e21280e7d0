"""A reading while it is being built, and what it can take over from an earlier one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from sqlalchemy import Row, bindparam, func, insert, select

from seshmagic.harnesses import reading as reader
from seshmagic.harnesses.formats import FORMATS, UNKNOWN
from seshmagic.hub.access.keys import Key
from seshmagic.hub.db.database import Tx
from seshmagic.hub.indexing.model import INDEX_VERSION
from seshmagic.hub.indexing.sealing import unseal
from seshmagic.hub.indexing.tables import blocks, links, requests
from seshmagic.hub.transcripts.copies import decode_header

_NEW_IDS = select(func.nextval("readings_id_seq")).select_from(func.generate_series(1, bindparam("count")))
_LAST_SHARED_BLOCK = (
    select(*blocks.c["number", "start", "sealed"])
    .where(blocks.c.reading_id == bindparam("base_id"), blocks.c.start <= bindparam("length"))
    .order_by(blocks.c.number.desc())
    .limit(1)
)
_DROP_BLOCKS = select(func.drop_blocks(bindparam("id"), bindparam("first_block")))
_COPY_BLOCKS = [
    insert(table).from_select(
        table.c.keys(),
        select(bindparam("id", type_=table.c.reading_id.type), *list(table.c)[1:]).where(
            table.c.reading_id == bindparam("base_id"), block < bindparam("first_block")
        ),
    )
    for table, block in ((blocks, blocks.c.number), (requests, requests.c.block), (links, links.c.block))
]
_REQUEST_COUNT = select(func.coalesce(func.max(requests.c.number), 0)).where(
    requests.c.reading_id == bindparam("id")
)


@dataclass
class Draft:
    """`block`, `start` and `state` say where it goes on. Only a latest reading posts its words."""

    version: Row[Any]
    is_latest: bool
    state: bytes
    lineage: bytes
    id: int = 0
    block: int = 0
    start: int = 0
    request_count: int = 0
    models: dict[str, None] = field(default_factory=dict)

    def continues(self, reading: Row[Any]) -> bool:
        return bool(reading.lineage == self.lineage) and reader.is_incremental(self.version.source_format)


def draft_of(version: Row[Any], *, is_latest: bool) -> Draft:
    header = decode_header(version.header)
    agent_type = header.metadata and header.metadata.agent_type
    state = reader.start(
        version.source_format,
        version.fork_id or version.session_id,
        header.parent_session_id,
        agent_type if isinstance(agent_type, str) else None,
    )
    lineage = sha256(version.stream_id.bytes + INDEX_VERSION.to_bytes(4) + state).digest()[:16]
    return Draft(version, is_latest, state, lineage)


def request_scope(version: Row[Any]) -> bytes:
    """What keeps a request key apart from those of other tenants and harnesses."""
    harness = FORMATS.get(version.source_format, UNKNOWN).harness
    return f"{version.tenant_id}\0{harness}\0".encode()


async def give_ids(tx: Tx, drafts: Sequence[Draft]) -> None:
    if new := [draft for draft in drafts if not draft.id]:
        for draft, reading_id in zip(new, await tx.scalars(_NEW_IDS, {"count": len(new)}), strict=True):
            draft.id = reading_id


async def take_over(tx: Tx, key: Key, draft: Draft, base: Row[Any]) -> None:
    """Keep the blocks of `base` that the draft's version shares: in place, if the draft has its id."""
    shared = {"base_id": base.id, "length": draft.version.length}
    last = (await tx.execute(_LAST_SHARED_BLOCK, shared)).one()
    parameters = {"id": draft.id, "base_id": base.id, "first_block": last.number}
    for statement in [_DROP_BLOCKS] if draft.id == base.id else _COPY_BLOCKS:
        await tx.execute(statement, parameters)
    draft.block, draft.start = last.number, last.start
    draft.state = unseal(key, base.copy_key, "block", last.sealed)
    draft.request_count = (await tx.execute(_REQUEST_COUNT, {"id": draft.id})).scalar_one()
    draft.models = dict.fromkeys(base.models)
