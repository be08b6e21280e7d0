"""Finds what has changed since the last push, without reading any transcript or asking the hub."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import itemgetter
from pathlib import Path

from seshmagic.harnesses.discovery import stores, walk
from seshmagic.harnesses.discovery.found import Found, absolute_path
from seshmagic.harnesses.discovery.layouts import Home, layout_of
from seshmagic.protocol.errors import Problem
from seshmagic.source.capture.inside.claude_settings import config_directory
from seshmagic.source.push.exclusions import Exclusions
from seshmagic.source.push.report import Outcome, Report
from seshmagic.source.push.state import PushState, Settled

_QUIET_SECONDS = 60


@dataclass(frozen=True)
class Selection:
    """Which transcripts to push, and their tags. No `paths` means the harnesses' usual homes."""

    paths: Sequence[Path]
    exclusions: Exclusions
    harnesses: Sequence[str] = ()
    since: datetime | None = None
    tags: Sequence[str] = ()

    def names(self, found: Found) -> bool:
        """Whether the user asked for this very file."""
        return any(absolute_path(path).as_posix() == found.path for path in self.paths)

    def leaves_out(self, last_active: float) -> bool:
        return self.since is not None and last_active < self.since.timestamp()

    def wants_harness(self, harness: str) -> bool:
        return not self.harnesses or harness in self.harnesses


@dataclass
class Changes:
    """`pending` needs reading; `report` counts the rest. `stores` maps each changed store to its rows."""

    report: Report = field(default_factory=Report)
    seen: list[Found] = field(default_factory=list)
    pending: list[Found] = field(default_factory=list)
    stores: dict[Found, list[Found]] = field(default_factory=dict)


def find_changes(selection: Selection, state: PushState) -> Changes:
    changes = Changes()
    report = changes.report
    changes.seen = walk.at_paths(selection.paths, report.fail) if selection.paths else _in_homes(report)
    own = f"{state.home.as_posix()}/"
    changes.seen = [
        found for found in changes.seen if not found.path.startswith(own) or selection.names(found)
    ]

    def sort(found: Found) -> None:
        if outcome := _outcome_unread(found, selection, state):
            report.counts[outcome] += 1
        else:
            changes.pending.append(found)

    for found in changes.seen:
        if found.format and not selection.wants_harness(found.format.harness):
            continue
        if found.kind != "store" or selection.exclusions.cover_path(found.path):
            sort(found)
        elif _holds(state.settled.get(found.key), found, selection):
            rows = (settled for key, settled in state.settled.items() if key.startswith(f"{found.path}#"))
            report.counts.update(map(_outcome_again, rows))
        else:
            try:
                changes.stores[found] = stores.sessions_in(found)
            except Problem as error:
                report.fail(found.path, error)
            for row in changes.stores.get(found, ()):
                sort(row)
    changes.pending += _changed_side_files(changes, selection, state)
    return changes


def _changed_side_files(changes: Changes, selection: Selection, state: PushState) -> list[Found]:
    """Of transcripts that go, or have gone. Sessions take turns, since a request holds one file of each."""
    pending, changed = {found.key for found in changes.pending}, {}
    for found in changes.seen:
        if found.kind == "store" or not (found.format and selection.wants_harness(found.format.harness)):
            continue
        try:
            side_files = layout_of(found.format.harness).side_files(found)
        except OSError as error:
            changes.report.fail(str(error.filename), error)
            continue
        if side_files and (found.key in pending or _outcome_unread(found, selection, state) == "unchanged"):
            for turn, each in enumerate(side_files):
                if each.size_bytes and not _outcome_unread(each, selection, state):
                    changed[each.key] = turn, each
    return [each for _, each in sorted(changed.values(), key=itemgetter(0))]


def _in_homes(report: Report) -> list[Found]:
    seen = walk.in_homes(os.environ, report.fail)
    # Claude Code's settings can move its directory too. Earlier sessions stay in the first.
    moved = config_directory(os.environ)
    if moved != os.path.normpath(Home(os.environ).directory("CLAUDE_CONFIG_DIR", ".claude")):
        known = {found.path for found in seen}
        more = walk.in_homes({**os.environ, "CLAUDE_CONFIG_DIR": moved}, report.fail, "claude")
        seen += [found for found in more if found.path not in known]
    return seen


def settle_stores(changes: Changes, selection: Selection, state: PushState) -> None:
    """Spare later pushes from opening a store whose every session is settled, until it changes."""
    for store, rows in changes.stores.items():
        if all(_holds(state.settled.get(row.key), row, selection) for row in rows):
            left_out = (state.settled[row.key].last_active for row in rows)
            newest = max((moment for moment in left_out if moment is not None), default=None)
            state.settle(
                store.key, Settled(store.stamp, "unchanged", selection.exclusions.fingerprint, newest)
            )


def _outcome_unread(found: Found, selection: Selection, state: PushState) -> Outcome | None:
    if selection.exclusions.cover_path(found.path):
        return "excluded"
    settled = state.settled.get(found.key)
    if settled and _holds(settled, found, selection):
        return (
            None if settled.outcome == "unrecognised" and selection.names(found) else _outcome_again(settled)
        )
    if found.kind == "file" and not found.size_bytes:
        return "empty"
    if selection.leaves_out(found.modified):
        return "older"
    return None


def _holds(settled: Settled | None, found: Found, selection: Selection) -> bool:
    return (
        settled is not None
        and settled.stamp == found.stamp
        and not (settled.is_sampled and abs(time.time() - found.modified) > _QUIET_SECONDS)
        and settled.exclusions in ("", selection.exclusions.fingerprint)
        and (settled.last_active is None or selection.leaves_out(settled.last_active))
    )


def _outcome_again(settled: Settled) -> Outcome:
    return "unchanged" if settled.outcome == "sent" else settled.outcome
