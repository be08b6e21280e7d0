"""What an earlier release stored opens whole. That release's own code writes it, taken from git."""

import json
import os
import subprocess
import sys
import tomllib
from hashlib import sha256
from pathlib import Path

import pytest

from seshmagic.source import Source
from tests.hub.recovery.conftest import site  # noqa: F401
from tests.source.replication.evidence import local_facts
from tests.support import natives, wire
from tests.support.audit import findings

CHECKOUT = Path(__file__).parents[2]
RELEASED = tomllib.loads(Path(__file__).with_name("released.toml").read_text())


def written_by(commit, directory, port):
    directory.mkdir()
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=CHECKOUT, capture_output=True).returncode:
        pytest.skip("this checkout lacks the history")
    tree = subprocess.check_output(["git", "archive", commit, "app", "tests"], cwd=CHECKOUT)
    subprocess.run(["tar", "x", "-C", directory], input=tree, check=True)
    environment = os.environ | {"PYTHONPATH": str(directory / "app")}
    command = [sys.executable, "-m", "tests.formats.write", str(port)]
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((Path.home() / "expected.json").read_text())


def includes(new, old):
    """A reply may gain fields."""
    if isinstance(old, dict):
        return all(key in new and includes(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(includes, new, old))
    return new == old


def assert_hub_is_whole(hub, expected):
    admin = hub.http(expected["token"])
    for path, (status, text) in expected["replies"].items():
        reply = admin.get(path)
        assert reply.status_code == status, path
        if status == 200 and reply.text != text:
            assert "/raw?" not in path
            assert includes(reply.json(), json.loads(text)), path
    assert hub.http(expected["revoked"]).get("/v1/whoami").status_code == 401
    for body in expected["deleted"]:
        assert wire.upload(admin, body).status_code == 410
    assert wire.send(admin, "publish", expected["unpublished"]).json() == "published"
    wire.upload(admin, wire.envelope("new", expected["secret"])).raise_for_status()
    assert expected["secret"] not in wire.read_raw(admin, "new").text
    hub.finish_jobs()
    assert [hit["session_id"] for hit in admin.get("/v1/sessions/search?q=quokka").json()["items"]] == [
        "said"
    ]
    assert "quokka" in admin.get("/v1/sessions/said/events").text
    assert findings(hub) == []


def assert_source_is_whole(site, hub, expected):  # noqa: F811
    with Source() as source:
        for execution, facts in expected["facts"].items():
            assert [*map(json.loads, local_facts(source, execution))] == facts
        for digest, text in expected["archive"].items():
            assert source.archive.read("delivered", "claude", "s", digest).content == (text and text.encode())
    # It also holds the hub's log to the checkpoint that it kept.
    assert site.operate("sync", "--json").json["backlog"]["sent"]["transcripts"] == 1
    assert wire.read_raw(hub.admin, "late", expected["source_id"]).text == expected["undelivered"]
    natives.claude(Path.home(), natives.uuid(2))
    counts = site.operate("push", "--json").json["counts"]
    assert (counts["sent"], counts["unchanged"]) == (1, 1)


@pytest.mark.parametrize("release", RELEASED["commits"])
def test_a_database_source_backup_and_ledger_of_an_earlier_release_open_whole(site, tmp_path, release):  # noqa: F811
    expected = written_by(RELEASED["commits"][release], tmp_path / "release", site.port)

    assert_hub_is_whole(hub := site.start(expected["tenant"]), expected)
    assert_source_is_whole(site, hub, expected)

    site.backup = Path.home() / "backup"
    site.restore()
    assert_hub_is_whole(site.start(expected["tenant"]), expected)


def test_a_released_schema_file_is_never_edited():
    """A database that has applied one will not apply it again: add another instead."""
    for name, digest in RELEASED["schemas"].items():
        [path] = (CHECKOUT / "app").rglob(name)
        assert sha256(path.read_text().encode()).hexdigest()[:16] == digest, name
