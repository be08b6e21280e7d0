"""The native files that one pass of collection sees, and what they say about each other."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from seshmagic.harnesses.discovery import layouts, walk
from seshmagic.harnesses.discovery.found import Found
from seshmagic.harnesses.discovery.native import Native, read_native
from seshmagic.harnesses.formats import CODEX
from seshmagic.harnesses.transcript import read_transcript
from seshmagic.protocol.errors import Problem, Refusal
from seshmagic.protocol.limits import KIB, MAX_ID_CHARACTERS
from seshmagic.source.capture.inside.arguments import OBSERVED, checksum
from seshmagic.source.capture.inside.launch import HOME_VARIABLES

_ROLLOUT_PREFIX = re.compile(r"\Arollout-\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d-")
_SEGMENT = re.compile(f"{layouts.UUID}_{layouts.UUID}")
_MESSAGE_ID = re.compile(rb'"uuid":\s*"([^"]+)"')
_OPENING_BYTES = 32 * KIB
_CLOCK_LAG_SECONDS = 0.01
_UNREADABLE = (OSError, Problem, Refusal)


def is_id(text: str) -> bool:
    """Whether evidence can carry what a file's name or content offers as an id."""
    return text.isprintable() and bool(text.strip()) and len(text) <= MAX_ID_CHARACTERS


def is_transient(error: Exception) -> bool:
    """Whether reading again may succeed, as after a lock, a lost mount or a change of permissions."""
    is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
    return isinstance(error, OSError) and error.errno is not None and not is_absent


def is_since(stamp: float, moment: float) -> bool:
    """Some file systems and harnesses keep whole seconds, and all have a coarser clock than ours."""
    return stamp >= moment - (1 if float(stamp).is_integer() else _CLOCK_LAG_SECONDS)


class NativeFile(NamedTuple):
    """`earlier` are the files that `found` continues, oldest first."""

    harness: str
    native_id: str
    found: Found
    earlier: tuple[Found, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.harness}/{self.native_id}"

    @property
    def side_files(self) -> list[Found]:
        with suppress(OSError):
            return layouts.layout_of(self.harness).side_files(self.found) if not self.found.row else []
        return []

    @property
    def stamp(self) -> str:
        """It changes whenever the transcript, a file that it continues or one of its side files may have."""
        beside = " ".join(each.stamp for each in (*self.earlier, *self.side_files))
        return f"{self.found.stamp} {checksum(beside)}" if beside else self.found.stamp

    def written_since(self, moment: float) -> bool:
        return is_since(self.found.modified, moment)

    def read(self, *, ends_only: bool = False) -> Native | None:
        """None if it is empty, gone, unreadable or too large."""
        with suppress(*_UNREADABLE):
            return read_native(self.found, ends_only=ends_only)
        return None


class Head(NamedTuple):
    """What the ends of a transcript say. A Claude subagent is `spawned_by` its root, whoever started it."""

    cwd: str | None
    started_at: float
    spawned_by: str | None
    forked_from: str | None
    prompt_checksums: set[int]


class Family(NamedTuple):
    """`parents` maps child to parent, also for a child that a call's result names but that left no file."""

    parents: dict[str, str]
    issues: list[tuple[NativeFile, str]]


class NativeFiles:
    """Lists each harness's home at most once. `homes` maps a harness to its configuration directory."""

    def __init__(self) -> None:
        self._listings: dict[tuple[str, str], dict[str, NativeFile]] = {}
        self._heads: dict[str, Head | None] = {}
        self.missed_some = False
        """A file that a launch needs could not be read, and is worth another try."""

    def listing(self, harness: str, homes: Mapping[str, str]) -> dict[str, NativeFile]:
        """By native id; the newest file if several have it."""
        if (home := homes.get(harness)) is None:
            return {}
        if (harness, home) not in self._listings:
            files = walk.in_homes({HOME_VARIABLES[harness]: home}, lambda *_: None, harness)
            listing = self._listings[harness, home] = {}
            for found in sorted(files, key=lambda found: found.modified):
                native_id = _ROLLOUT_PREFIX.sub("", layouts.stem(found.path.rpartition("/")[2]))
                if found.size_bytes and is_id(native_id):
                    listing[native_id] = NativeFile(harness, native_id, found)
            # Codex names a file that continues a thread THREAD_SEGMENT, and segment ids rise with time.
            for name in sorted(filter(_SEGMENT.fullmatch, listing)):
                thread, found = name.partition("_")[0], listing.pop(name).found
                before = listing.get(thread)
                earlier = (*before.earlier, before.found) if before else ()
                listing[thread] = NativeFile(harness, thread, found, earlier)
        return self._listings[harness, home]

    def sessions(self, homes: Mapping[str, str]) -> list[NativeFile]:
        return [each for harness in OBSERVED for each in self.listing(harness, homes).values()]

    def find(
        self, harness: str, native_id: str, homes: Mapping[str, str], path: str | None = None
    ) -> NativeFile | None:
        """`path` is where the harness said it would write; a session may have moved since."""
        for found in walk.at_paths([Path(path)] if path else [], self._note_error):
            if found.kind == "file" and found.size_bytes:
                listed = self.listing(harness, homes).get(native_id) if found.format is CODEX else None
                return listed if listed and listed.earlier else NativeFile(harness, native_id, found)
        return self.listing(harness, homes).get(native_id)

    def _note_error(self, _path: str, error: OSError) -> None:
        self.missed_some |= is_transient(error)

    def head(self, transcript: NativeFile) -> Head | None:
        path = transcript.found.path
        if path not in self._heads:
            native = transcript.read(ends_only=True)
            self._heads[path] = native and _head_of(native, transcript.found.modified)
        return self._heads[path]

    def subagents(self, root: NativeFile, homes: Mapping[str, str], since: float) -> list[NativeFile]:
        """The native descendants of a session that have written since then."""
        if root.harness == "claude":
            return list(self._claude_subagents(root, since))
        children = defaultdict(list)
        for each in self.listing(root.harness, homes).values():
            if each.written_since(since) and (head := self.head(each)):
                children[head.spawned_by].append(each)
        family = [root]
        for member in family:
            family += children.pop(member.native_id, ())
        return [member for member in family if member.native_id != root.native_id]

    def _claude_subagents(self, root: NativeFile, since: float) -> Iterator[NativeFile]:
        project = Path(root.found.path).parent
        own = project / root.native_id / "subagents"
        for found in walk.at_paths([own, *project.glob("agent-*.jsonl")], self._note_error):
            each = NativeFile("claude", layouts.stem(Path(found.path).name), found)
            is_subagent = each.native_id.startswith("agent-") and is_id(each.native_id)
            if not (is_subagent and found.size_bytes and each.written_since(since)):
                continue
            # Older versions keep the subagents of all sessions side by side.
            is_own = Path(found.path).is_relative_to(own)
            if is_own or ((head := self.head(each)) and head.spawned_by == root.native_id):
                yield each

    def family(self, root: NativeFile, subagents: list[NativeFile]) -> Family:
        """Reads them all in full."""
        family = Family({}, [])
        for member in (root, *subagents):
            if native := member.read():
                read = read_transcript(native.format.name, native.raw, member.native_id, with_rows=False)
                family.issues.extend((member, issue) for issue in read.issues)
                for link in read.relationships:
                    child = link.child_session_id or ""
                    if (
                        link.evidence_kind == "parent_call_result"
                        and is_id(child)
                        and child != member.native_id
                    ):
                        family.parents.setdefault(child, member.native_id)
        for each in subagents:
            head = self.head(each)
            recorded = _claude_sidecar_parent(each) if each.harness == "claude" else head and head.spawned_by
            family.parents[each.native_id] = recorded or family.parents.get(each.native_id, root.native_id)
        return family

    def fork_origin(self, fork: NativeFile, homes: Mapping[str, str]) -> str | None:
        if (head := self.head(fork)) and head.forked_from:
            return head.forked_from
        if fork.harness != "claude":
            return None
        # Claude Code names no origin, but a fork starts with copies of its messages, ids included.
        messages = _message_ids(fork)
        copied, project = set(messages), Path(fork.found.path).parent
        best, origin = 0, None
        for each in self.listing("claude", homes).values():
            is_sibling = Path(each.found.path).parent == project and not each.native_id.startswith("agent-")
            if is_sibling and not copied.isdisjoint(_message_ids(each, ends_only=True)):
                theirs = set(_message_ids(each))
                if len(theirs & copied) > best and messages[-1] not in theirs:
                    best, origin = len(theirs & copied), each.native_id
        return origin


def _head_of(native: Native, modified: float) -> Head:
    opening = native.raw[: native.raw.find(b"\n", _OPENING_BYTES) + 1 or None]
    read = read_transcript(native.format.name, opening, native.session_id)
    parents = {
        link.relationship: link.parent_session_id
        for link in read.relationships
        if link.child_session_id == native.session_id and is_id(link.parent_session_id or "")
    }
    prompts = {checksum(event.text) for event in read.rows.events if event.role == "user" and event.text}
    started_at = min(native.started_at.timestamp(), modified)
    return Head(native.cwd, started_at, parents.get("delegated"), parents.get("fork"), prompts)


def _message_ids(transcript: NativeFile, *, ends_only: bool = False) -> list[bytes]:
    native = transcript.read(ends_only=ends_only)
    return _MESSAGE_ID.findall(native.raw) if native else []


def _claude_sidecar_parent(subagent: NativeFile) -> str | None:
    sidecar = Path(subagent.found.path).with_name(f"{subagent.native_id}.meta.json")
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        match msgspec.json.decode(sidecar.read_bytes()):
            case {"parentAgentId": str(parent)} if is_id(f"agent-{parent}"):
                return f"agent-{parent}"
    return None
