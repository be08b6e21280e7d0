"""Evidence as JSON lines."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from seshmagic.inventory.evidence import MAX_BATCH_BYTES
from seshmagic.protocol.errors import Conflict, Malformed, TooLarge
from seshmagic.source.database import Database
from seshmagic.source.journal import Appended, Journal, check_batch_size, parse_entry


def append_lines(database: Database, journal: Journal, file: BinaryIO) -> list[Appended]:
    # Read to the end first: a slow pipe must not hold the write lock.
    entries = {}
    for number, raw in enumerate(iter(partial(file.readline, MAX_BATCH_BYTES + 1), b""), 1):
        with _at_line(number):
            check_batch_size(raw)
            if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise Malformed("the file is UTF-16: save it as UTF-8")
            line = raw.removeprefix(codecs.BOM_UTF8)
            if line.strip() in (b"{", b"[") or b"}\r{" in line:
                raise Malformed("each batch must be one JSON object on one line, as `jq -c` writes it")
            if line.strip():
                entries[number] = parse_entry(line)
    appended = []
    with database.write():
        for number, entry in entries.items():
            with _at_line(number):
                appended.append(journal.append(entry))
    return appended


@contextmanager
def _at_line(number: int) -> Iterator[None]:
    try:
        yield
    except (Malformed, Conflict, TooLarge) as refusal:
        raise type(refusal)(f"line {number}: {refusal}") from None
