import json
import os
import subprocess
from datetime import UTC, datetime

import pytest

from seshmagic.harnesses.discovery.checkouts import remote_of
from seshmagic.harnesses.discovery.native import native_from_bytes
from seshmagic.source.push.envelopes import seal
from tests.harnesses.examples import claude

SHOP = "https://git.example.com/acme/shop.git"


def git(directory, *arguments):
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory)}
    subprocess.run(["git", "-C", directory, *identity, *arguments], env=environment, check=True)


@pytest.fixture
def checkout(tmp_path):
    git(tmp_path, "init", "-q", "shop")
    (tmp_path / "shop/src").mkdir()
    return tmp_path / "shop"


@pytest.mark.parametrize(
    ("url", "remote"),
    [
        (SHOP, SHOP),
        ("https://me:p@ss/word@git.example.com/acme/shop.git?token=secret", SHOP),
        ("git@git.example.com:acme/shop.git", "git.example.com:acme/shop.git"),
        ("ssh://git@git.example.com:22/acme/shop", "ssh://git.example.com:22/acme/shop"),
        ("/srv/git/shop.git", None),
        ("file:///srv/git/shop.git", None),
    ],
)
def test_origin_is_named_without_its_login(checkout, url, remote):
    git(checkout, "remote", "add", "fork", "https://git.example.com/me/shop.git")
    git(checkout, "remote", "add", "origin", url)

    assert remote_of(str(checkout / "src")) == remote


def test_a_worktree_has_its_checkouts_remote(checkout):
    git(checkout, "remote", "add", "upstream", SHOP)
    git(checkout, "commit", "-q", "--allow-empty", "-m", "start")
    git(checkout, "worktree", "add", "-q", "../beside")

    assert remote_of(str(checkout.with_name("beside"))) == SHOP


def test_a_directory_that_is_gone_or_not_of_this_machine_has_none(checkout, monkeypatch):
    git(checkout, "remote", "add", "origin", SHOP)
    monkeypatch.chdir(checkout)

    assert {remote_of(cwd) for cwd in (str(checkout / "gone"), "src", "C:\\code", "/\0")} == {None}


def test_the_repository_reaches_the_envelope_but_not_the_hash(checkout):
    raw = json.dumps(claude("user", "hello") | {"cwd": str(checkout)}).encode()

    def sealed():
        return seal(native_from_bytes("claude", "s", raw, datetime.now(UTC), checkout / "s.jsonl"))

    before = sealed()
    git(checkout, "remote", "add", "origin", SHOP)

    assert json.loads(sealed().body)["metadata"]["repo"] == "acme/shop"
    assert sealed().content_hash == before.content_hash


@pytest.mark.parametrize("worktree", [".claude/worktrees/agent-a1", ".worktrees/fix/src"])
def test_a_removed_worktree_belongs_to_the_checkout_that_held_it(checkout, worktree):
    git(checkout, "remote", "add", "origin", SHOP)
    raw = json.dumps(claude("user", "hello") | {"cwd": str(checkout / worktree)}).encode()

    sealed = seal(native_from_bytes("claude", "s", raw, datetime.now(UTC), checkout / "s.jsonl"))

    metadata = json.loads(sealed.body)["metadata"]
    assert (metadata["repo"], metadata["project"]) == ("acme/shop", "shop")


def test_git_files_need_not_be_plain_utf_8(checkout):
    config = f'\ufeff[remote "origin"]\r\n\turl = {SHOP}\r\n'.encode() + "[user]\nname = René".encode(
        "latin-1"
    )
    (checkout / ".git/config").write_bytes(config)

    assert remote_of(str(checkout)) == SHOP


@pytest.mark.parametrize(
    "url", ["https://acme@dev.azure.com/acme/retail/_git/shop", "git@ssh.dev.azure.com:v3/acme/retail/shop"]
)
def test_an_azure_repository_has_one_name_however_it_was_cloned(url):
    native = native_from_bytes("claude", "s", b"", datetime.now(UTC))._replace(git_remote=url)

    assert json.loads(seal(native).body)["metadata"]["repo"] == "retail/shop"
