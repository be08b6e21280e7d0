"""Projects and files that the user never wants sent. Where it is in doubt, a transcript is excluded."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property
from glob import iglob
from hashlib import md5, sha256
from pathlib import Path
from typing import Literal
from unicodedata import normalize
from urllib.parse import quote

from seshmagic.client.private_files import sync_directory, write_private
from seshmagic.harnesses.discovery.checkouts import may_be_removed_worktree, other_paths_of
from seshmagic.harnesses.discovery.found import absolute_path
from seshmagic.harnesses.discovery.stores import parsed
from seshmagic.protocol.errors import Problem

_FILE_NAME = "push-exclusions"
# macOS takes an accented letter and its decomposed form for one name, and harnesses record either.
_UNICODE_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")
"""A byte of a file that was saved in a legacy code page. It could be any letter."""
# Within a JSON string the quotes are escaped, so text that only quotes a record does not match.
_CWD = re.compile(rb'"cwd": ?("(?:[^"\\\n]++|\\.)*+")')
_GLOB_TOKEN = re.compile(r"\[[^/\]]+\]|.", re.DOTALL)
_CHARACTER_IN_SLUG = rb"(?:--|.)"
_CHARACTER_IN_TEXT = rb"(?:(?:\\u[0-9a-f]{4}){1,2}|(?:%[0-9a-f]{2}){1,4}|.[\x80-\xbf]*+)"


class Exclusions:
    """A pattern is a directory, covering all beneath it, or a name at any depth. Both take globs."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = list(patterns)
        self.fingerprint = sha256(os.fsencode("\n".join(sorted(patterns)))).hexdigest()[:16]
        # Harnesses record a directory either as it was typed or with its links resolved.
        directories = [Path(pattern) for pattern in patterns if Path(pattern).is_absolute()]
        places = {place for each in directories for place in (str(each), os.path.realpath(each))}
        self._directories = places | {normalize(form, place) for place in places for form in _UNICODE_FORMS}
        forms = {normalize("NFC", pattern.replace(os.sep, "/")) for pattern in (*patterns, *places)}
        forms |= {_NOT_UTF_8.sub("?", form) for form in forms}
        self._terms = [re.sub("^[A-Za-z]:/", "", form).strip("/") for form in forms]
        globs = [
            _folded(f"{form.rstrip('/')}/*" if form.startswith("/") else f"*/{form}/*") for form in forms
        ]
        self._globs = {*globs, *(glob.replace("[", "[[]") for glob in globs)}  # `[id]` may be a real name.

    @classmethod
    def load(cls, home: Path) -> "Exclusions":
        path = home / _FILE_NAME
        text = path.read_text("utf-8-sig", "surrogateescape") if path.exists() else ""
        if "\0" in text:  # As in UTF-16, whose patterns would match nothing.
            raise Problem(f"{path} is not UTF-8 text; save it as UTF-8")
        return cls([_normal(line) for line in text.splitlines() if line.strip()])

    def edited(self, home: Path, add: Sequence[str], remove: Sequence[str]) -> "Exclusions":
        """Save the list with these changes."""
        removed = {_normal(pattern) for pattern in remove}
        if unknown := removed - {*self.patterns}:
            raise Problem(f"{min(unknown)} is not excluded; saved: {', '.join(self.patterns) or 'nothing'}")
        patterns = [p for p in dict.fromkeys([*self.patterns, *map(_normal, add)]) if p not in removed]
        write_private(home / _FILE_NAME, os.fsencode("".join(f"{pattern}\n" for pattern in patterns)))
        sync_directory(home)
        return Exclusions(patterns)

    def cover_path(self, path: str) -> bool:
        path = _folded(path.replace(os.sep, "/"))
        rooted = path if path.startswith("/") else f"/{path}"  # A drive is matched like a folder's name.
        spellings = {rooted, posixpath.normpath(rooted)}
        return any(fnmatchcase(f"{each}/", glob) for each in spellings for glob in self._globs)

    def cover_directory(self, directory: str) -> bool:
        """A working directory, also if it leads to an excluded project by a link or as a worktree."""
        paths = (directory.replace("\\", "/"), *other_paths_of(directory)) if self.patterns else ()
        return any(map(self.cover_path, paths)) or any(
            may_be_removed_worktree(directory, checkout) for checkout in self._checkouts
        )

    @cached_property
    def _checkouts(self) -> set[Path]:
        found = {each for pattern in self._directories for each in (pattern, *iglob(pattern))}  # noqa: PTH207
        return {Path(each) for each in found if os.path.lexists(f"{each}/.git")}

    def cover_folder(self, path: str) -> bool:
        """Whether a harness named one of the path's folders, by slug or hash, after an excluded project."""
        slug = _slug(path).encode()
        return any(_in_slug(term).search(slug) for term in self._terms) or any(
            digest(os.fsencode(directory), usedforsecurity=False).hexdigest() in path
            for directory in self._directories
            for digest in (sha256, md5)
        )

    def cover_transcript(
        self, path: str, session_id: str, parent_id: str | None, projects: Sequence[str | None], raw: bytes
    ) -> bool:
        # A subagent may work elsewhere, but its file lies in its parent's project.
        is_child = bool(parent_id) or session_id.startswith("agent-")
        return (
            self.cover_path(path)
            or any(self.cover_session(path, project, raw) for project in projects)
            or (is_child and self.cover_folder(path))
        )

    def cover_session(self, path: str, cwd: str | None, raw: bytes) -> bool:
        if cwd:
            return self.cover_directory(cwd)
        return self.cover_folder(path) or any(_in_text(term).search(raw) for term in self._terms)


def working_directories(raw: bytes) -> set[str]:
    """All that a transcript records. A session can move, or be resumed or forked in another project."""
    return {found for text in {*_CWD.findall(raw)} if (found := parsed(text))}


def _folded(text: str) -> str:
    return normalize("NFC", normalize("NFD", text).casefold())


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", text)


@cache
def _in_slug(term: str) -> re.Pattern[bytes]:
    def spellings(character: str) -> Iterable[str]:
        for form in {normalize(each, character) for each in _UNICODE_FORMS}:
            yield from (_slug(form), _slug(quote(os.fsencode(form), safe="")))
        if ord(character) > 0xFFFF:
            yield "--"  # JavaScript counts it as two.

    return re.compile(_regex(f"/{term}/", spellings, _CHARACTER_IN_SLUG), re.IGNORECASE)


@cache
def _in_text(term: str) -> re.Pattern[bytes]:
    """The path as it is, in JSON or in a URL. On bytes, IGNORECASE knows only the ASCII letters."""

    def spellings(character: str) -> Iterable[str]:
        cases = (character, character.lower(), character.upper(), character.casefold())
        for form in {normalize(each, case) for case in cases for each in _UNICODE_FORMS}:
            yield from (form, json.dumps(form)[1:-1], quote(os.fsencode(form)))
        if character == "/":
            yield "\\\\"  # JSON doubles a backslash.

    return re.compile(_regex(f"/{term}", spellings, _CHARACTER_IN_TEXT) + rb"(?![\w-])", re.IGNORECASE)


def _regex(glob: str, spellings: Callable[[str], Iterable[str]], any_character: bytes) -> bytes:
    """A set such as `[0-9]` stands for any character, or for itself, since it may be a real name."""

    def literal(character: str) -> bytes:
        choices = {re.escape(os.fsencode(each).lower()) for each in spellings(character)}
        return b"(?:%b)" % b"|".join(sorted(choices))

    def piece(token: str) -> bytes:
        if len(token) > 1:
            return b"(?:%b|%b)" % (any_character, b"".join(map(literal, token)))
        return {"*": rb'[^"\n]{0,255}', "?": any_character}.get(token) or literal(token)

    return b"".join(map(piece, _GLOB_TOKEN.findall(glob)))


def _normal(pattern: str) -> str:
    pattern = pattern.strip().replace(os.sep, "/")
    if not pattern or "\n" in pattern:
        raise Problem("an exclusion must be a directory, a name or a glob, on one line")
    if pattern.startswith(("/", "~", "./", "../")) or pattern in (".", "..") or Path(pattern).drive:
        return str(absolute_path(Path(pattern).expanduser()))
    return pattern.rstrip("/")
