import json
import re
from hashlib import sha256
from pathlib import Path
from unicodedata import normalize
from urllib.parse import quote

import pytest

from seshmagic.harnesses.discovery import walk
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.limits import MIB
from seshmagic.source.push import screening
from seshmagic.source.push.changes import Selection
from seshmagic.source.push.exclusions import Exclusions
from seshmagic.source.push.report import Report
from tests.support import natives


@pytest.mark.parametrize(
    ("pattern", "cwd", "covered"),
    [
        ("/code/secret", "/code/secret", True),
        ("/code/secret", "/code/Secret/deep/er", True),
        ("/code/secret", "/code/secretary", False),
        ("/code/secret", "/other/code/secret", False),
        ("secret", "/code/secret/api", True),
        ("secret", "C:\\code\\secret", True),
        ("secret", "/code/top-secret", False),
        ("clients/*-bank", "/work/clients/big-bank/api", True),
        ("/code/[id]", "/code/[id]", True),
    ],
)
def test_a_pattern_covers_a_project_and_all_beneath_it(pattern, cwd, covered):
    assert Exclusions([pattern]).cover_session("/any/file.jsonl", cwd, b"") is covered


@pytest.mark.parametrize(
    ("path", "raw", "covered"),
    [
        ("/h/.claude/projects/-code-my-secret/summary.jsonl", b"", True),
        ("/h/.cursor/projects/code-my-secret/agent-transcripts/a/a.jsonl", b"", True),
        (f"/h/.gemini/tmp/{sha256(b'/code/my.secret').hexdigest()}/chats/session-1.json", b"", True),
        ("/h/state.vscdb", b'{"uri": "file:///code/my.secret/main.py"}', True),
        ("/h/state.vscdb", b'{"uri": "file:///code/my.secrets/main.py"}', False),
    ],
)
def test_a_session_that_records_no_project_is_excluded_on_any_sign(path, raw, covered):
    assert Exclusions(["/code/my.secret"]).cover_session(path, None, raw) is covered


def test_exclusions_are_saved_as_absolute_paths_and_follow_links(user):
    (user.home / "link").symlink_to(user.home / "real")
    Exclusions([]).edited(user.home, ["./link/", "~/private", "name"], [])

    saved = Exclusions.load(user.home).edited(user.home, [], ["name"])

    assert saved.patterns == [f"{user.home}/link", f"{user.home}/private"]
    assert saved.cover_path(f"{user.home}/real/src")
    with pytest.raises(Problem, match="name is not excluded"):
        saved.edited(user.home, [], ["name"])


@pytest.mark.parametrize("name", ["Société", "Über", "Straße", "my bank", "Банк", "은행", "bank🏦x"])
@pytest.mark.parametrize(("typed", "recorded"), [("NFC", "NFC"), ("NFC", "NFD"), ("NFD", "NFC")])
def test_a_project_is_excluded_however_its_name_is_spelled(name, typed, recorded):
    exclusions = Exclusions([normalize(typed, f"/code/{name}")])
    project = normalize(recorded, f"/code/{name}")
    units = project.encode("utf-16-le")
    javascript_slug = re.sub("[^a-zA-Z0-9]", "-", "".join(map(chr, memoryview(units).cast("H"))))

    assert exclusions.cover_session("/any", project, b"")
    for folder in javascript_slug, quote(project, safe=""), sha256(project.encode()).hexdigest():
        assert exclusions.cover_session(f"/h/{folder}/a.jsonl", None, b""), folder
    for mention in project, project.upper(), project.lower(), json.dumps(project), quote(project):
        assert exclusions.cover_session("/any", None, mention.encode()), mention
    assert not exclusions.cover_session("/any", None, "/code/Societe /code/Бланк /code/은하".encode())


@pytest.mark.parametrize(
    ("pattern", "name"), [("client[0-9]", "client7"), ("[id]", "[id]"), ("caf?", "café"), ("c*é", "café")]
)
def test_a_glob_covers_a_session_that_records_no_project(pattern, name):
    exclusions = Exclusions([f"/code/{pattern}"])

    assert exclusions.cover_session(f"/h/-code-{re.sub('[^a-z0-9]', '-', name)}/a.jsonl", None, b"")
    for escaped in True, False:
        mention = json.dumps(f"/code/{name}/a.py", ensure_ascii=escaped)
        assert exclusions.cover_session("/any", None, mention.encode())
    assert not exclusions.cover_session("/h/-code-other/a.jsonl", None, b"/code/other/a.py")


def test_a_path_leaves_a_link_as_the_shell_does(user):
    for folder in "real/inner", "real/bank", "bank":
        (user.home / folder).mkdir(parents=True)
        (user.home / folder / "a.jsonl").touch()
    (user.home / "link").symlink_to(user.home / "real/inner")
    typed = "./link/../bank/a.jsonl"

    [found] = walk.at_paths([Path(typed)], pytest.fail)
    exclusions = Exclusions([]).edited(user.home, [typed], [])

    assert [found.path] == exclusions.patterns == [f"{user.home}/real/bank/a.jsonl"]
    assert Selection([Path(typed)], exclusions).names(found)


@pytest.mark.parametrize("cwd", ["/srv/other/../clients/bank", "/srv/./clients//bank/src"])
def test_a_project_is_excluded_by_whatever_way_its_directory_was_reached(cwd):
    assert Exclusions(["/srv/clients/bank"]).cover_session("/t/s.jsonl", cwd, b"")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_a_list_that_an_editor_saved_still_excludes(tmp_path, encoding):
    (tmp_path / "push-exclusions").write_bytes("/srv/Société\r\n".encode(encoding))
    exclusions = Exclusions.load(tmp_path)

    assert exclusions.cover_session("/t/s.jsonl", "/srv/Société/api", b"")
    assert exclusions.cover_session("/t/s.jsonl", None, "cd /srv/Société".encode())
    assert not exclusions.cover_session("/t/s.jsonl", "/srv/other", b"")


@pytest.mark.parametrize("before", [b"", b"/srv/first\n"])
def test_a_list_in_utf_16_is_refused(tmp_path, before):
    (tmp_path / "push-exclusions").write_bytes(before + "/srv/bank\r\n".encode("utf-16"))

    with pytest.raises(Problem, match="push-exclusions is not UTF-8 text"):
        Exclusions.load(tmp_path)


def outcome_of(path, pattern):
    (found,) = walk.at_paths([path], print)
    screened = screening.screen(found, Selection([], Exclusions([str(pattern)])), Report())
    return getattr(screened, "outcome", "goes")


@pytest.mark.parametrize("padding_bytes", [0, 1_100_000])
def test_a_session_is_excluded_once_it_has_worked_in_the_project(tmp_path, monkeypatch, padding_bytes):
    monkeypatch.setattr(screening, "_SEARCHED_ONCE_FROM_BYTES", MIB)
    padding = natives.claude_line("s", '{"cwd": "/code/bank"}' + "x" * (padding_bytes // 10)) * 10
    path = natives.write(tmp_path / "s.jsonl", padding)
    assert outcome_of(path, "/code/bank") == "goes"

    for growth in (natives.claude_line("s", cwd="/code/bank/api") + padding * 2, padding):
        with path.open("ab") as file:
            file.write(growth)
        assert outcome_of(path, "/code/bank") == "excluded"


@pytest.mark.parametrize("way", ["link", "worktree/api"])
def test_a_project_is_excluded_through_a_link_and_in_its_worktrees(tmp_path, way):
    natives.write(tmp_path / "bank/.git/worktrees/w/commondir", "../..\n")
    natives.write(tmp_path / "worktree/.git", f"gitdir: {tmp_path}/bank/.git/worktrees/w\n")
    (tmp_path / "link").symlink_to(tmp_path / "bank")
    path = natives.write(tmp_path / "s.jsonl", natives.claude_line("s", cwd=str(tmp_path / way)))

    assert [outcome_of(path, tmp_path / name) for name in ("bank", "shop")] == ["excluded", "goes"]


@pytest.mark.parametrize("pattern", ["clients/bank", "clients/*"])
@pytest.mark.parametrize(
    ("cwd", "outcome"),
    [
        ("bank-fix/api", "excluded"),
        (".codex/worktrees/1f2e/Bank", "excluded"),
        (".cursor/worktrees/bank/xyz", "excluded"),
        ("bank-notes", "goes"),
        ("banking", "goes"),
        ("shop", "goes"),
    ],
)
def test_a_removed_worktree_is_known_by_its_name(tmp_path, pattern, cwd, outcome):
    (tmp_path / "clients/bank/.git").mkdir(parents=True)
    (tmp_path / "bank-notes").mkdir()
    path = natives.write(tmp_path / "s.jsonl", natives.claude_line("s", cwd=str(tmp_path / cwd)))

    assert outcome_of(path, tmp_path / pattern) == outcome
