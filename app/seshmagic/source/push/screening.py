"""Reads a changed transcript and decides, from its content, whether it goes."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from seshmagic.harnesses.discovery.found import Found
from seshmagic.harnesses.discovery.layouts import STORE_SUFFIXES, layout_of
from seshmagic.harnesses.discovery.native import Native, NotATranscript, read_native, read_side_file, text_of
from seshmagic.protocol.errors import Problem, Refusal
from seshmagic.protocol.limits import MIB
from seshmagic.source.push.changes import Changes, Selection
from seshmagic.source.push.exclusions import working_directories
from seshmagic.source.push.report import Report, printable
from seshmagic.source.push.state import Settled

READ_ERRORS = (OSError, Problem, Refusal)

_SEARCHED_ONCE_FROM_BYTES = 64 * MIB


class _Searched(NamedTuple):
    stamp: str
    size_bytes: int
    directories: set[str]


_searched: dict[str, _Searched] = {}


@dataclass(frozen=True)
class Planned:
    path: str
    harness: str
    session_id: str
    project: str | None
    size_bytes: int
    last_activity_at: datetime
    side_file: str | None


def screen(found: Found, selection: Selection, report: Report) -> Native | Settled | None:
    """The transcript to send, or why not. None when it has gone, or belongs to a harness not asked for.

    Of a long log, only the ends are read.
    """
    if found.transcript:
        return _screen_side_file(found, found.transcript, selection)
    try:
        native = read_native(found, ends_only=True)
    except FileNotFoundError:
        if found.kind != "file":
            raise
        return None
    except NotATranscript as error:
        if selection.names(found):
            raise
        if found.path.endswith(STORE_SUFFIXES):
            report.warn(
                found.path, "skipped: a database that push cannot read; any sessions in it are not sent"
            )
        elif not found.path.endswith(".json"):  # Harnesses keep much JSON that is plainly something else.
            report.warn(found.path, f"skipped: {error}")
        return Settled(found.stamp, "unrecognised")
    if native is None:
        return Settled(found.stamp, "empty")
    if not selection.wants_harness(native.format.harness):
        return None
    exclusions = selection.exclusions
    projects = [native.cwd, *native.other_projects]
    projects += _working_directories(found, native) if exclusions.patterns else ()
    # A session that records no directory is judged by what its text mentions.
    texts = [native.raw] if all(projects) or not exclusions.patterns else text_of(found, native).lines()
    ids = native.session_id, native.parent_session_id
    if any(exclusions.cover_transcript(found.path, *ids, projects, raw) for raw in texts):
        return Settled(found.stamp, "excluded", exclusions=exclusions.fingerprint)
    if selection.leaves_out(last_active := native.last_activity_at.timestamp()):
        return Settled(found.stamp, "older", last_active=last_active)
    return native


def _working_directories(found: Found, native: Native) -> set[str]:
    """A long log is not searched again for each side file, and a very long one only in its growth."""
    text, start, directories = text_of(found, native), 0, set[str]()
    if last := _searched.get(found.key):
        if last.stamp == found.stamp:
            return last.directories
        if last.size_bytes >= _SEARCHED_ONCE_FROM_BYTES and found.has_grown(last.stamp):
            # The last search may have ended in the middle of a path.
            start, directories = last.size_bytes - MIB, last.directories
    directories = directories.union(*map(working_directories, text.lines(start)))
    if text.size_bytes > MIB:
        _searched[found.key] = _Searched(found.stamp, text.size_bytes, directories)
    return directories


def _screen_side_file(found: Found, transcript: Found, selection: Selection) -> Native | Settled | None:
    """It goes only if the transcript beside it does, and that of the subagent which wrote it."""
    assert transcript.format is not None
    try:
        native = screen(transcript, selection, Report())
        writer = layout_of(transcript.format.harness).writer_of(found)
        if isinstance(native, Native) and writer != transcript:
            native = screen(writer, selection, Report())
        if isinstance(native, Native):
            return read_side_file(found, native)
        return native and native._replace(stamp=found.stamp)
    except FileNotFoundError:
        return None


def plan(changes: Changes, selection: Selection, report: Report) -> list[Planned]:
    """What a push would offer the hub. It records nothing."""
    planned = []
    for found in changes.pending:
        try:
            native = screen(found, selection, report)
        except READ_ERRORS as error:
            report.fail(found.key, error)
            continue
        if isinstance(native, Native):
            planned.append(
                Planned(
                    printable(found.key),
                    native.format.harness,
                    native.session_id,
                    native.cwd,
                    max(found.size_bytes, len(native.raw)),
                    native.last_activity_at,
                    found.name or None,
                )
            )
        elif native and not found.transcript:
            report.counts[native.outcome] += 1
    return planned
