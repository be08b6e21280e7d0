"""Settings of a source. Each field is read from `SYN_SESSION_INVENTORY_` plus its name in capitals."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from seshmagic.protocol.errors import Problem
from seshmagic.protocol.ids import ShortId

PREFIX = "SYN_SESSION_INVENTORY_"
MAX_GRACE_SECONDS = 7 * 86_400

Positive = Annotated[int, Meta(ge=1)]
Interval = Annotated[int, Meta(ge=1, le=3600)]

_SWITCH_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


class Settings(Struct, frozen=True, kw_only=True):
    """`None` means off for a limit, and not said for a replication switch."""

    source_instance_id: ShortId | None = None
    archive_dir: str | None = None
    archive_compression: bool = True

    settlement_grace_seconds: Annotated[int, Meta(ge=0, le=MAX_GRACE_SECONDS)] = 1800
    sweep_interval_seconds: Interval = 30
    retry_seconds: Interval = 10
    live_resweep_seconds: Positive = 900
    max_evidence_records: Positive = 10_000_000
    max_evidence_batches: Positive = 10_000_000

    keep_revisions: Positive | None = None
    local_body_retention_seconds: Positive | None = None
    local_body_max_bytes: Positive | None = None
    spool_retention_seconds: Positive = 7 * 86_400
    """A quiet spool is still watched, for agents that a background job starts after the command."""
    spool_max_bytes: Positive | None = None

    replication_enabled: bool | None = None
    replication_store_url: str | None = None
    replication_write_token: str | None = None
    capture_replication_enabled: bool | None = None
    capture_write_token: str | None = None

    archive_confirm_enabled: bool = False
    archive_confirm_read_token: str | None = None
    archive_confirm_hold_seconds: Annotated[int, Meta(ge=0)] = 3600
    archive_offsite_backup_attested: bool = False

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> "Settings":
        values = {}
        for field in cls.__struct_fields__:
            name = PREFIX + field.upper()
            if text := environment.get(name, "").strip():
                shape = cls.__annotations__[field]
                if shape in (bool, bool | None):
                    text = _SWITCH_WORDS.get(text.lower(), text)
                try:
                    values[field] = msgspec.convert(text, shape, strict=False)
                except msgspec.ValidationError as error:
                    raise Problem(f"{name} is not valid: {error}") from None
        return cls(**values)

    def archive_directory(self, home: Path) -> Path:
        return Path(self.archive_dir).expanduser() if self.archive_dir else home / "archive"

    def __repr__(self) -> str:
        shown = {name: value for name, value in msgspec.structs.asdict(self).items() if "token" not in name}
        return f"Settings({shown})"
