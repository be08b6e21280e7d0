"""Exports, checked offline."""

import json
from hashlib import sha256

import pytest

from tests.support.audit import findings
from tests.support.wire import Installation, delete, envelope, node, ref, upload, upload_batch

SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


@pytest.fixture
def key(hub, user):
    """A hub with one run, of which one transcript is redacted, one batched, and one never sent."""
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    upload(hub.admin, envelope("a", raw=f'{{"token":"{SECRET}"}}\n'))
    upload(hub.admin, envelope("b"))
    upload_batch(hub.admin, envelope("c", raw=[{"é": 1}]))
    filler = [node(ref(f"step-{number}", kind="invocation")) for number in range(600)]
    Installation().publish(hub.admin, "run", [*(node(ref(name)) for name in "abcd"), *filler])
    return hub.admin.get("/v1/audit/key").text.strip()


@pytest.fixture
def run_folder(hub, user, key):
    assert user.run("runs", "export", "run", "--out", "out", "--token", hub.token("read")).status == 0
    return user.home / "out"


def verify(user, folder, key):
    user.export(SESHMAGIC_URL="", SESHMAGIC_TOKEN="")
    return user.run("audit", "verify", folder, "--key", key)


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def raw_of(folder, number):
    return folder / json.loads((folder / "manifest.json").read_text())["transcripts"][number]["raw"]


def test_an_exported_run_verifies_offline_even_after_its_text_is_deleted(hub, user, key, run_folder):
    delete(hub.admin, envelope("b"))
    hub.finish_jobs()
    (user.home / "key.txt").write_bytes(b"\xef\xbb\xbf" + key.encode() + b"\r\n")
    inventory = run_folder / "inventory.json"
    inventory.write_bytes(b"\xef\xbb\xbf" + inventory.read_bytes().replace(b"\n", b"\r\n"))

    done = verify(user, run_folder, "key.txt")

    assert done.status == 0, done.err
    assert "604 records" in done.out
    assert "3 of its transcripts" in done.out
    assert "Not proved: why 1 of" in done.out


def test_a_scrubbed_transcript_verifies_and_says_that_it_was_scrubbed(hub, user, key):
    upload(hub.admin, envelope("d", raw="the word is xyzzy-plugh\n"))
    hub.admin.post("/v1/redaction/rules", json={"text": "xyzzy-plugh"}).raise_for_status()
    hub.finish_jobs()
    user.run("runs", "export", "run", "--out", "out")

    done = verify(user, "out", key)

    assert (done.status, done.out.count("held before version_resanitised")) == (0, 1)
    assert findings(hub) == []


def forge_bytes_and_their_hash(folder):
    raw_of(folder, 0).write_bytes(b"forged")
    forged = "sha256:" + sha256(b"forged").hexdigest()
    edit(folder / "manifest.json", lambda it: it["transcripts"][0].update(stored_content_hash=forged))


def swap_sessions(folder):
    def swap(manifest):
        first, second = manifest["transcripts"][:2]
        first["native_session_id"], second["native_session_id"] = "b", "a"

    edit(folder / "manifest.json", swap)


def leave_out_a_session(folder):
    raw_of(folder, 0).unlink()
    edit(folder / "manifest.json", lambda it: it["transcripts"].pop(0))


def in_file(name, change):
    return lambda folder: edit(folder / name, change)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda folder: raw_of(folder, 0).write_bytes(b"forged"), ".raw: its bytes were changed"),
        (lambda folder: raw_of(folder, 0).unlink(), ".raw: the folder has no such file"),
        (lambda folder: (folder / "transcripts/new.raw").touch(), "new.raw: the manifest does not list it"),
        (lambda folder: (folder / "proofs.json").unlink(), "proofs.json: No such file"),
        (forge_bytes_and_their_hash, ".raw: it is not what entry 2 of the log records"),
        (swap_sessions, "for another session"),
        (leave_out_a_session, "whether session claude a is in the run"),
        (in_file("inventory.json", lambda it: it["records"].pop()), "inventory.json: it is not what entry"),
        (
            in_file("inventory.json", lambda it: it["revision"].update(coverage="open")),
            "inventory.json: it is not",
        ),
        (
            in_file("manifest.json", lambda it: it.update(complete=True)),
            "manifest.json: it does not describe",
        ),
        (in_file("manifest.json", lambda it: it["transcripts"][0].update(raw="../x")), "has no such file"),
        (in_file("proofs.json", lambda it: it["revision"].update(index=0)), "is not in the signed log"),
        (in_file("proofs.json", lambda it: it["transcripts"].clear()), "has no proof of it"),
    ],
)
def test_a_changed_export_is_refused_and_the_change_named(user, key, run_folder, spoil, said):
    spoil(run_folder)
    done = verify(user, run_folder, key)
    assert (done.status, done.out) == (1, "")
    assert said in done.err


def test_a_page_that_no_longer_says_what_its_transcript_says_is_pointed_out(user, key, run_folder):
    page = raw_of(run_folder, 1).with_suffix(".md")
    page.write_bytes(page.read_bytes().replace(b"\n", b"\r\n"))
    assert "DIFFERS" not in verify(user, run_folder, key).out

    page.write_text(page.read_text() + "\n## Assistant\n\nAll tests pass.\n")

    assert f"{page.name} DIFFERS" in verify(user, run_folder, key).out


def test_a_folder_proves_nothing_without_the_right_key(hub, user, run_folder):
    assert user.run("audit", "verify", run_folder).status == 2
    other = verify(user, run_folder, hub.neighbour().admin.get("/v1/audit/key").text.strip())
    assert (other.status, "not signed by this key" in other.err) == (1, True)


def test_a_record_altered_on_the_hub_fails_in_the_export(hub, user, key):
    hub.sql(
        "UPDATE records SET body = convert_to(replace(convert_from(body, 'UTF8'), 'observer', 'x'), 'UTF8')"
        " WHERE sequence = 9 AND producer_key IN (SELECT producer_key FROM revisions WHERE tenant_id = :id)",
        id=hub.id,
    )
    user.run("runs", "export", "run", "--out", "out")
    assert "inventory.json: it is not what entry 5 of the log records" in verify(user, "out", key).err


def test_a_damaged_log_does_not_keep_a_run_from_being_exported(hub, user, key):
    hub.sql("UPDATE audit_logs SET checkpoint = 'junk' WHERE tenant_id = :id", id=hub.id)
    done = user.run("runs", "export", "run", "--out", "out")
    assert (done.status, "4 missing" in done.out) == (0, True)
    assert verify(user, "out", key).status == 1


def test_the_log_and_an_excerpt_verify_offline(user, key):
    assert user.run("audit", "export", "--json").json["entries"] == 6
    assert user.run("audit", "export", "--session", "a", "-o", "part", "--json").json["entries"] == 1

    whole, part = verify(user, "audit-log", key), verify(user, "part", key)

    assert (whole.status, whole.out) == (0, "Proved: 6 of the 6 entries of epoch 1\n")
    assert (part.status, "Not proved: that no entry was left out" in part.out) == (0, True)
    assert "salt" not in (user.home / "audit-log/entries.jsonl").read_text()


@pytest.mark.parametrize(
    ("filters", "spoil", "said"),
    [
        ((), lambda lines: lines[:-1], "it has 5 of 6 signed entries"),
        ((), lambda lines: lines[:2] + lines[3:], "line 3: entry 3 stands where entry 2 belongs"),
        ((), lambda lines: [], "it is empty"),
        (
            (),
            lambda lines: [line.replace('"lab"', '"home"') for line in lines],
            "line 3: entry 2 does not say",
        ),
        (
            (),
            lambda lines: [lines[1].replace('"index":1', '"index":0'), *lines[1:]],
            "are not those that the checkpoint signs",
        ),
        (
            ("--session", "a"),
            lambda lines: [lines[0].replace('"index":2', '"index":3')],
            "not in the signed log",
        ),
    ],
)
def test_a_changed_copy_of_the_log_is_refused(user, key, filters, spoil, said):
    user.run("audit", "export", *filters)
    path = user.home / "audit-log/entries.jsonl"
    path.write_text("".join(spoil(path.read_text().splitlines(keepends=True))))

    done = verify(user, "audit-log", key)

    assert (done.status, said in done.err) == (1, True), done.err
