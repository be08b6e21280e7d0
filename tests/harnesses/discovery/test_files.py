import json
import os
from contextlib import suppress
from datetime import UTC, datetime

import pytest
import zstandard

from seshmagic.harnesses.discovery import found, stores, walk
from seshmagic.harnesses.discovery.native import NotATranscript, find_session, native_from_bytes, read_native
from seshmagic.protocol.errors import Problem, TooLarge
from tests.support import natives
from tests.support.natives import uuid, write


def fail(path, error):
    raise error


def read_all(places):
    sessions = [each for f in places for each in (stores.sessions_in(f) if f.kind == "store" else [f])]
    return {(native.format.harness, native.session_id): native for native in map(read_native, sessions)}


def read(path):
    (place,) = walk.at_paths([path], fail)
    return read_native(place)


def test_every_harness_is_found_in_its_home_and_by_path_and_by_id(tmp_path):
    expected, environment = natives.one_of_each(tmp_path), {"HOME": str(tmp_path)}

    in_homes = read_all(walk.in_homes(environment, fail))

    assert in_homes.keys() == expected
    assert read_all(walk.at_paths([tmp_path], fail)) == in_homes
    for (harness, session_id), native in in_homes.items():
        assert [read_native(each) for each in find_session(harness, session_id, environment)] == [native]
        assert find_session(harness, uuid(99), environment) == []


def test_json_files_that_end_in_the_nul_bytes_of_a_crash_are_read_as_if_they_did_not(tmp_path):
    def sessions():
        found = read_all(walk.at_paths([tmp_path], fail))
        return {key: each._replace(raw=each.raw.rstrip(b"\0")) for key, each in found.items()}

    natives.one_of_each(tmp_path)
    write(tmp_path / "chat.json", json.dumps({"projectHash": "p", "sessionId": "s"}, indent=1).encode())
    clean = sessions()
    for path in tmp_path.rglob("*.json"):
        stat = path.stat()
        path.write_bytes(path.read_bytes() + b"\0" * 99)
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    assert sessions() == clean
    assert read(write(tmp_path / "lost.json", b"\0" * 99)) is None


def test_bytes_read_earlier_give_the_same_session_as_their_file(tmp_path):
    natives.one_of_each(tmp_path)

    for (harness, session_id), native in read_all(walk.at_paths([tmp_path], fail)).items():
        again = native_from_bytes(harness, session_id, native.raw, native.last_activity_at)
        assert again[:5] == native[:5]


def test_the_harnesses_own_variables_move_their_homes(tmp_path):
    natives.claude(tmp_path / "elsewhere", uuid(1))
    natives.codex(tmp_path / "elsewhere", uuid(2))
    natives.claude(tmp_path, uuid(3))
    moved = {
        "CLAUDE_CONFIG_DIR": f"{tmp_path}/elsewhere/.claude",
        "CODEX_HOME": f"{tmp_path}/elsewhere/.codex",
    }

    assert read_all(walk.in_homes({"HOME": str(tmp_path), **moved}, fail)).keys() == {
        ("claude", uuid(1)),
        ("codex", uuid(2)),
    }


def test_times_come_from_the_content(tmp_path):
    native = read(natives.codex(tmp_path, uuid(1)))

    assert native.started_at == datetime(2026, 3, 2, 10, tzinfo=UTC)
    assert native.last_activity_at == datetime(2026, 3, 2, 10, 5, tzinfo=UTC)


def test_a_claude_id_is_the_native_file_name_or_else_in_the_content(tmp_path):
    content = natives.claude_line(uuid(1))

    assert read(write(tmp_path / f"{uuid(2)}.jsonl", content)).session_id == uuid(2)
    assert read(write(tmp_path / "agent-a1b2.jsonl", content)).session_id == "agent-a1b2"
    assert read(write(tmp_path / "my notes.txt", content)).session_id == uuid(1)


def test_paths_and_sidecars_add_what_the_text_lacks(tmp_path):
    subagent = write(tmp_path / "subagents/agent-a1.jsonl", natives.claude_line(uuid(1)))
    write(tmp_path / "subagents/agent-a1.meta.json", '{"agentType": "Explore"}')
    gemini = read(natives.gemini(tmp_path, "child", name=f"{uuid(2)}/child.json"))
    cursor = natives.cursor_agent(tmp_path, uuid(3))
    cursor_child = read(write(cursor.parent / "subagents/child.jsonl", cursor.read_bytes()))

    assert read(subagent.parent).agent_type == "Explore"
    assert (gemini.parent_session_id, gemini.cwd) == (uuid(2), "/code/shop")
    assert (cursor_child.session_id, cursor_child.parent_session_id) == ("child", uuid(3))


@pytest.mark.parametrize("make", [natives.claude, natives.codex, natives.gemini])
@pytest.mark.parametrize(
    "mangle",
    [
        lambda raw: raw.replace(b"\n", b"\r\n"),
        lambda raw: b"\xef\xbb\xbf" + raw,
        lambda raw: b"\n \n" + raw + b"\n\n",
    ],
)
def test_a_renamed_file_as_people_save_it_is_still_recognised(tmp_path, make, mangle):
    clean = read(make(tmp_path, uuid(1)))

    mangled = read(write(tmp_path / "copy.json", mangle(clean.raw)))

    assert mangled[:5] == clean._replace(raw=mangle(clean.raw))[:5]


@pytest.mark.parametrize(
    "content",
    [
        '{"display": "a prompt", "sessionId": "s", "project": "/code"}',
        '{"session_id": "s", "ts": 1, "text": "a prompt"}',
        '{"OPENAI_API_KEY": "not a real key"}',
        '[{"sessionId": "s", "type": "user", "message": "a prompt"}]',
        '{"info": {"title": "An API"}, "paths": {}}',
        '{"type": ["user"], "role": {}}',
        '{"a":' * 5000,
    ],
    ids=range(7),
)
def test_other_files_in_a_harness_home_are_not_transcripts(tmp_path, content):
    with pytest.raises(NotATranscript):
        read(write(tmp_path / "history.jsonl", content))


@pytest.mark.parametrize("content", [b"", b"\r\n\n", b"\xef\xbb\xbf"])
def test_a_blank_file_is_empty(tmp_path, content):
    assert read(write(natives.claude(tmp_path, uuid(1)), content)) is None


def test_zstd_files_are_inflated_across_frames(tmp_path):
    plain = natives.codex(tmp_path, uuid(1))
    raw = plain.read_bytes() + natives.lines({"noise": os.urandom(20_000).hex()})
    frames = b"".join(zstandard.compress(part) for part in (raw[:10], raw[10:20], raw[20:]))

    native = read(write(plain.with_suffix(".jsonl.zst"), frames))

    assert (native.session_id, native.raw) == (uuid(1), raw)


@pytest.mark.parametrize(
    ("content", "raised", "reason"),
    [
        (b"plain text", Problem, "not a valid zstd"),
        (zstandard.compress(b"some text")[:-2], Problem, "cut short"),
        (zstandard.compress(b" " * 2000), TooLarge, "limit"),
    ],
    ids=["invalid", "short", "bomb"],
)
def test_a_bad_zstd_file_is_refused_with_its_cause(tmp_path, monkeypatch, content, raised, reason):
    monkeypatch.setattr(found, "MAX_ENVELOPE_BYTES", 1000)

    with pytest.raises(raised, match=reason):
        read(write(tmp_path / "rollout-2026.jsonl.zst", content))


def test_reading_only_the_ends_describes_a_long_file_alike(tmp_path):
    middle = natives.claude_line(uuid(1), "x" * 10_000) * 100
    last = natives.claude_line(uuid(1), at="2026-04-01T00:00:00Z")
    (place,) = walk.at_paths([write(tmp_path / "long.jsonl", middle + last)], fail)

    whole, ends = read_native(place), read_native(place, ends_only=True)

    assert len(ends.raw) < len(whole.raw)
    assert ends._replace(raw=b"") == whole._replace(raw=b"")


def test_links_are_followed_once_and_special_files_never_opened(tmp_path):
    folder = natives.claude(tmp_path, uuid(1)).parent
    (folder / "loop").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe.jsonl")
    problems = []

    places = walk.at_paths(
        [tmp_path, folder, folder / "pipe.jsonl", tmp_path / "absent"], lambda p, _: problems.append(p)
    )

    assert len(places) == 1
    assert problems == [f"{folder}/pipe.jsonl", f"{tmp_path}/absent"]


def test_opencodes_older_files_become_one_export(tmp_path):
    storage = tmp_path / ".local/share/opencode/storage"
    info, message, part = (
        {"id": "ses_1", "directory": "/code"},
        {"id": "msg_1"},
        {"id": "prt_1", "text": "hi"},
    )
    write(storage / "session/project/ses_1.json", json.dumps(info))
    write(storage / "message/ses_1/msg_1.json", json.dumps(message))
    write(storage / "part/msg_1/prt_1.json", json.dumps(part))

    (native,) = read_all(walk.in_homes({"HOME": str(tmp_path)}, fail)).values()

    assert json.loads(native.raw) == {"info": info, "messages": [{"info": message, "parts": [part]}]}
    assert read(storage) == native


@pytest.mark.parametrize("make", [natives.claude, natives.codex, natives.gemini])
def test_a_half_written_file_never_goes_under_another_id(tmp_path, make):
    path = make(tmp_path, uuid(1))
    whole, ids = path.read_bytes(), set()

    for length in [*range(1, len(whole), 17), len(whole)]:
        with suppress(Problem):
            ids.add(read(write(path, whole[:length])).session_id)

    assert ids == {uuid(1)}


def test_a_document_with_sorted_keys_is_still_recognised(tmp_path):
    chat = json.loads(natives.gemini(tmp_path, uuid(1)).read_bytes())

    assert read(
        write(tmp_path / "sorted.json", json.dumps(chat, indent=2, sort_keys=True))
    ).session_id == uuid(1)


def test_an_export_is_recognised_whatever_keys_come_first(tmp_path):
    export = {"note": "saved by hand", "messages": [], "info": {"id": "ses_1"}}
    write(tmp_path / "saved.json", json.dumps(export, indent=2))

    [file] = walk.at_paths([tmp_path], pytest.fail)

    assert read_native(file).session_id == "ses_1"


def test_the_case_of_an_extension_is_no_part_of_an_id(tmp_path):
    path = tmp_path / "chat-1.JSONL"
    write(path, json.dumps({"role": "user", "message": {"content": "hello"}}))

    [file] = walk.at_paths([path], pytest.fail)

    assert read_native(file).session_id == "chat-1"
