"""What an erasure would remove, and the receipt for one."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from seshmagic.protocol.ids import Email, ShortId, normal_email
from seshmagic.protocol.queries import Query

_RELATIONS = {
    "delegated": "subagent of",
    "same_id": "has the id of",
    "shared_history": "shares history with",
    "same_run": "failed in a run with",
}


class HeldCopy(Struct):
    """`source_instance_id` is null for a batch upload. `size_bytes` is that of the longest version."""

    source_instance_id: str | None
    versions: int
    size_bytes: int
    host: str
    source_path: str | None


class RelatedSession(Struct):
    """A session that probably repeats text of the one to be erased. `via` is the session it comes from.

    `goes_with_it` is a fork of which the hub has only what was sent under the erased id.
    """

    harness: str
    session_id: str
    relation: str
    via: str
    goes_with_it: bool = False

    @property
    def relation_text(self) -> str:
        return f"{_RELATIONS.get(self.relation, f'{self.relation} of')} {self.via}"


class ErasurePreview(Struct):
    """`sources` will be told to erase their archive copies. `related` lists parents before their children.

    `forks_within` were sent under this session's id, so they are among its versions and go with it.
    """

    harness: str
    session_id: str
    already_erased: bool
    copies: list[HeldCopy]
    sources: list[str]
    forks_within: list[str]
    related: list[RelatedSession]

    @property
    def is_unseen(self) -> bool:
        """Such an id is most likely mistyped, and erasing it would remove nothing."""
        return not (self.copies or self.sources or self.already_erased)

    @property
    def unseen_text(self) -> str:
        namesakes = [each.harness for each in self.related if each.relation == "same_id"]
        check = f"it has that id under {' and '.join(namesakes)}" if namesakes else "check the whole id"
        return f"the hub has never seen {self.harness} session {self.session_id}: {check}"

    @property
    def staying(self) -> list[RelatedSession]:
        """What keeps its text unless the related sessions are erased too."""
        return [each for each in self.related if not each.goes_with_it]

    def steps(self, *, with_related: bool) -> list[tuple[str, str]]:
        """Each harness and id to erase. Children go first: a parent takes its record of them with it."""
        related = reversed(self.related if with_related else [])
        return [*((each.harness, each.session_id) for each in related), (self.harness, self.session_id)]


class Archive(Struct):
    """One source's part in an erasure."""

    source_instance_id: str
    state: Literal["erased", "pending", "unreachable"]
    confirmed_at: datetime | None


class UnreachableCopy(Struct):
    kind: Literal["harness_file", "archive", "backup"]
    place: str
    remedy: str


class ErasureReceipt(Struct):
    """`pending` until the hub has dropped its bytes (`erased_at`) and each archive in reach has confirmed."""

    number: int
    harness: str
    session_id: str
    state: Literal["pending", "finished"]
    requested_by: str
    requested_at: datetime
    erased_at: datetime | None
    copies: list[HeldCopy]
    archives: list[Archive]
    unreachable: list[UnreachableCopy]
    requested_by_name: str | None = None


class Whose(Query, kw_only=True):
    """One person's copies, on any source, or one source's, whoever owned it."""

    owner: Email | None = None
    source_instance_id: ShortId | None = None

    def __post_init__(self) -> None:
        if (self.owner is None) == (self.source_instance_id is None):
            raise ValueError("give either `owner` or `source_instance_id`")
        self.owner = self.owner and normal_email(self.owner)


class SourceShare(Struct):
    source_instance_id: str
    sessions: int
    versions: int


class OtherCopy(Struct):
    """A copy that stays. It is of the `same_session` as an erased one, or shares requests, as a fork does."""

    harness: str
    session_id: str
    source_instance_id: str | None
    owner: str | None
    same_session: bool


class BulkErasurePreview(Struct):
    """`others` are the first of `other_count`. The inventories of `runs` stay."""

    owner: str | None
    source_instance_id: str | None
    shares: list[SourceShare]
    runs: int
    others: list[OtherCopy]
    other_count: int


class BulkErasureReceipt(Struct):
    """`incomplete`: ask again to erase the rest. `pending`: bytes or archives in reach have yet to go.

    `others` are the copies of the erased sessions that are held now.
    """

    number: int
    owner: str | None
    source_instance_id: str | None
    state: Literal["incomplete", "pending", "finished"]
    requested_by: str
    requested_by_name: str | None
    requested_at: datetime
    sessions: int
    versions: int
    archives: list[Archive]
    others: list[OtherCopy]
    other_count: int
    unreachable: list[UnreachableCopy]
