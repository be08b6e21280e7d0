"""Reads a transcript as its harness left it, with what its path and the files beside it add."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from seshmagic.harnesses import formats
from seshmagic.harnesses.discovery import stores, walk
from seshmagic.harnesses.discovery.checkouts import remote_of
from seshmagic.harnesses.discovery.found import Found, check_size
from seshmagic.harnesses.discovery.layouts import layout_of, stem
from seshmagic.harnesses.discovery.sniff import SNIFFED_BYTES, sniff
from seshmagic.harnesses.discovery.text import Text
from seshmagic.harnesses.discovery.zstd import inflate
from seshmagic.harnesses.formats import Format
from seshmagic.harnesses.reading import is_incremental, read_ends
from seshmagic.protocol.errors import Problem

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")  # File names and JSON can hold these; an envelope cannot.
_CONTENT = re.compile(rb"(?:\xef\xbb\xbf)?+[\s\0]*+\S")
_LAST_LINES = 4
_LONGEST_END_BYTES = 64 * SNIFFED_BYTES


class NotATranscript(Problem):
    pass


class Native(NamedTuple):
    """One session's text, and all that an envelope says about it."""

    format: Format
    session_id: str
    raw: bytes
    started_at: datetime
    last_activity_at: datetime
    path: str | None
    parent_session_id: str | None
    cwd: str | None
    git_remote: str | None
    model: str | None
    agent_type: str | None
    not_understood: dict[str, int]
    """Of a log, only what its first and last lines show."""
    other_projects: tuple[str, ...] = ()


def read_native(found: Found, *, ends_only: bool = False) -> Native | None:
    """None if the session is empty. With `ends_only`, `raw` may lack the middle of a long file."""
    form, raw = _read(found, ends_only)
    if not _CONTENT.match(raw):
        return None
    if not (form := form or sniff(raw)):
        raise NotATranscript("not a UTF-8 transcript of a known harness")
    if layout_of(form.harness).is_empty(raw):
        return None
    modified = datetime.fromtimestamp(found.modified, UTC)
    return _described(form, raw, modified, found.row or None, Path(found.path))


def text_of(found: Found, native: Native) -> Text:
    """All of a transcript of which only the ends may have been read."""
    if _is_long_log(found, native.format):
        return Text.of_file(found.path, found.size_bytes)
    return Text.of_bytes(native.raw)


def read_side_file(found: Found, transcript: Native) -> Native:
    """It is described as its transcript is, but for its name and time."""
    return transcript._replace(
        format=transcript.format._replace(name=formats.SIDE_FILE + found.name),
        raw=layout_of(transcript.format.harness).read_side_file(found),
        last_activity_at=max(datetime.fromtimestamp(found.modified, UTC), transcript.started_at),
        path=_UNSTORABLE.sub("\ufffd", found.path),
    )


def native_from_bytes(
    harness: str, session_id: str, raw: bytes, modified: datetime, path: Path | None = None
) -> Native:
    """For a transcript that was read earlier. `modified` stands in if the text records no times."""
    own = [form for form in formats.FORMATS.values() if form.harness == harness]
    form = sniff(raw) if len({*own}) > 1 else None
    if form is None or form not in own:
        form = next(iter(own), Format(f"{harness}-native", harness, harness, ""))
    return _described(form, raw, modified, session_id, path)


def find_session(harness: str, session_id: str, environment: Mapping[str, str]) -> list[Found]:
    """Where a harness run with `environment` keeps this session; the richest and newest copy first."""
    matches = []
    for found in walk.in_homes(environment, lambda *_: None, harness):
        path = Path(found.path)
        with suppress(Problem, OSError):
            if found.kind == "store":
                matches += [row for row in stores.sessions_in(found) if row.row == session_id]
            elif stem(path.name) == session_id:
                matches.append(found)
            elif session_id[:8] in f"{path.parent.name}/{path.name}":  # Some names have only an id's start.
                native = read_native(found, ends_only=True)
                matches += [found] if native and native.session_id == session_id else []
    return sorted(matches, key=lambda found: (found.kind != "row", -found.modified))


def _read(found: Found, ends_only: bool) -> tuple[Format | None, bytes]:
    path = Path(found.path)
    if found.kind == "row":
        return found.format, stores.read_row(found)
    if found.kind == "directory":
        check_size(found.size_bytes)
        assert found.format is not None
        return found.format, layout_of(found.format.harness).read_directory(found)
    with path.open("rb") as file:
        if path.suffix == ".zst":
            return found.format, inflate(file)
        form = found.format
        if form is None:
            if not (form := sniff(head := file.read(SNIFFED_BYTES))):
                return None, head
            file.seek(0)
        if ends_only and _is_long_log(found, form):
            check_size(found.size_bytes, is_log=True)
            return form, _ends(Text.of_file(found.path, found.size_bytes))
        check_size(found.size_bytes)
        # No further than the stamp saw: what is appended meanwhile changes the stamp, and goes next time.
        return form, file.read(found.size_bytes) if path.suffix == ".jsonl" else file.read()


def _is_long_log(found: Found, form: Format) -> bool:
    is_plain_file = found.kind == "file" and not found.path.endswith(".zst")
    return is_plain_file and found.size_bytes > 2 * SNIFFED_BYTES and is_incremental(form.name)


def _ends(text: Text) -> bytes:
    """Whole lines of both ends. The last few are there however long they are, since they give the date."""
    head, tail_bytes = text.read(0, SNIFFED_BYTES, to_line_end=True), SNIFFED_BYTES
    while (start := text.size_bytes - tail_bytes) > len(head):
        tail = text.read(start, text.size_bytes).partition(b"\n")[2]
        if tail.count(b"\n") >= _LAST_LINES or tail_bytes >= _LONGEST_END_BYTES:
            return head + tail
        tail_bytes *= 2
    return head + text.read(len(head), text.size_bytes)


def _described(
    form: Format, raw: bytes, modified: datetime, session_id: str | None, path: Path | None
) -> Native:
    reader, layout = read_ends(form.name, raw), layout_of(form.harness)
    header = reader.header
    session_id = session_id or (layout.session_id(form, path, header.session_id) if path else None)
    if not session_id:
        raise Problem("it records no session id, so it is damaged or still being written")
    last_activity_at = header.last_activity_at or header.started_at or modified
    cwd = header.cwd or (layout.project(form, path, session_id) if path else None)
    native = Native(
        format=form,
        session_id=session_id,
        raw=raw,
        started_at=header.started_at or last_activity_at,
        last_activity_at=last_activity_at,
        path=path.as_posix() if path else None,
        parent_session_id=(path and layout.parent_session_id(form, path)) or header.parent_session_id,
        cwd=cwd,
        git_remote=header.git_remote or (remote_of(cwd) if path and cwd else None),
        model=header.model,
        not_understood=reader.counts.not_understood,
        agent_type=layout.agent_type(path) if path else None,
        other_projects=layout.other_projects(form, path, session_id) if path else (),
    )
    return Native._make(_UNSTORABLE.sub("\ufffd", field) if type(field) is str else field for field in native)
