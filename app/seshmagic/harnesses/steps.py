"""What a reader reports of tool calls as it goes, for `seshmagic.actions`. `number` is the call's row id."""

from typing import Any

from msgspec import Raw, Struct

from seshmagic.harnesses.model import Status
from seshmagic.protocol.actions import Permission


class Called(Struct, gc=False):
    """`offset` is where its line starts. `project` is the directory in which the session began."""

    number: int
    event_id: int
    offset: int
    tool_use_id: str | None
    name: str | None
    args: Any
    ts_ms: int | None
    cwd: str | None
    project: str | None


class Edited(Struct, gc=False):
    """Files changed by a call, or by a script that made none. `event_id` is that of the latest event."""

    number: int
    event_id: int
    offset: int
    tool_use_id: str | None
    name: str | None
    paths: list[str]
    ts_ms: int | None
    cwd: str | None


class Answered(Struct, gc=False):
    """`detail` is the harness's own record of the result, where it keeps one."""

    number: int
    status: Status
    text: str
    ts_ms: int | None
    detail: Raw | None = None


class Permitted(Struct, gc=False):
    """How one call was decided, or with no `number` how all are from here on, unless they say otherwise."""

    number: int | None
    permission: Permission | None


Step = Called | Edited | Answered | Permitted
