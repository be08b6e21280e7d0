"""How pushing has gone lately, kept for `seshmagic status`, since nobody watches a service's output."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from seshmagic.client.private_files import write_private
from seshmagic.protocol.errors import safe_message
from seshmagic.source.notices import WENT_BACK
from seshmagic.source.push.report import Report

_FILE_NAME = "health.json"
_SAVE_EVERY = timedelta(minutes=1)


class Failure(msgspec.Struct, frozen=True):
    at: datetime
    reason: str


class Health(msgspec.Struct, frozen=True):
    url: str
    last_contact_at: datetime | None = None
    last_failure: Failure | None = None


def read_health(home: Path, url: str) -> Health:
    with suppress(OSError, msgspec.DecodeError):
        if (health := msgspec.json.decode((home / _FILE_NAME).read_bytes(), type=Health)).url == url:
            return health
    return Health(url)


class HealthRecorder:
    def __init__(self, home: Path, url: str) -> None:
        self._home, self._url = home, url

    def note(self, report: Report) -> None:
        if report.counts["sent"]:
            self.contacted()
        went_back = WENT_BACK.format(command="push") if report.resend_due else None
        unsent = next((f"{each.path}: {each.reason}" for each in report.failed), None)
        if reason := report.alarm or report.stopped or went_back or unsent:
            self.failed(reason)

    def contacted(self) -> None:
        health, now = read_health(self._home, self._url), datetime.now(UTC)
        last, failure = health.last_contact_at, health.last_failure
        # A busy watch sends every second, and need not write as often.
        if not last or abs(now - last) >= _SAVE_EVERY or (failure and failure.at > last):
            self._save(replace(health, last_contact_at=now))

    def failed(self, reason: str) -> None:
        self._save(
            replace(read_health(self._home, self._url), last_failure=Failure(datetime.now(UTC), reason))
        )

    @contextmanager
    def noting_errors(self) -> Iterator[Self]:
        try:
            yield self
        except Exception as error:
            self.failed(safe_message(error))
            raise

    def _save(self, health: Health) -> None:
        with suppress(OSError, UnicodeEncodeError):  # A full disk must not stop a watch.
            write_private(self._home / _FILE_NAME, msgspec.json.encode(health))
