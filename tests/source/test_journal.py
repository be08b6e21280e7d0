import io
import sqlite3
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace

from seshmagic.inventory.evidence import Batch, Evidence, NodeClaim
from seshmagic.protocol.errors import Ambiguous, Conflict, Malformed, NotFound, Problem, TooLarge
from seshmagic.source import Settings, Source
from tests.support.evidence import Story, base_run, proof, ref


def batch(batch_id, node="n", execution_id="exec-1"):
    return Batch("host", batch_id, Story(execution_id, batch_id).node(node).evidence())


def line(*arguments):
    return msgspec.json.encode(batch(*arguments)) + b"\n"


def test_batches_are_numbered_per_run_and_a_repeat_keeps_its_number(local_source):
    sent = [batch("a"), batch("b"), batch("a", execution_id="exec-2"), batch("a")]
    results = [(result.sequence, result.duplicate) for result in map(local_source.append, sent)]
    assert results == [(1, False), (2, False), (1, False), (1, True)]


def test_other_content_under_the_same_ids_is_refused_with_its_whole_group(local_source):
    local_source.append(batch("a"))
    with pytest.raises(Conflict):
        local_source.append_all([batch("b"), batch("a", "other")])
    assert local_source.journal.find("exec-1").watermark == 1


def test_the_python_api_checks_what_constructors_do_not(local_source):
    with pytest.raises(Malformed, match=r"not blank.*batch_id"):
        local_source.append(batch(" "))


def test_own_evidence_of_any_size_is_split(local_source):
    nodes = tuple(NodeClaim(ref(f"n{number}"), proof("p")) for number in range(1001))
    assert len(local_source.record("many", Evidence(Story().run, nodes=nodes))) == 3
    assert local_source.journal.find("exec-1").claim_count == 1001


def test_a_file_as_people_save_it_reads_like_a_clean_one(local_source):
    saved = b"\xef\xbb\xbf" + line("a").replace(b"\n", b"\r\n") + b"\r\n  \n" + line("b").rstrip()
    assert [result.sequence for result in local_source.append_lines(io.BytesIO(saved))] == [1, 2]
    assert all(result.duplicate for result in local_source.append_lines(io.BytesIO(line("a") + line("b"))))


def changed(story, old, new):
    encoded = msgspec.json.encode(story.batches()[0])
    assert old in encoded
    return encoded.replace(old, new, 1)


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (line("b")[:50], "truncated"),
        (b"{\n", "one line"),
        ((line("b") + line("c")).replace(b"\n", b"\r"), "one line"),
        (line("b").decode().encode("utf-16"), "UTF-16"),
        (b"[1]", "Expected `object`"),
        (line("b").replace(b'"nodes"', b'"knots"'), "unknown field `knots`"),
        (line("b").replace(b"src-1", b"src-2"), "this source's id, src-1"),
        (line("b").replace(b'"n"', b'"\\u0000"'), "nodes[0].node.local_id"),
        (line("b").replace(b'"batch_id"', b'"batch_id":"x","batch_id"'), "duplicate key"),
        (line("a", "other"), "other evidence"),
        (
            changed(base_run(), b'"src-1","local_id":"r"', b'"x","local_id":"r"'),
            "bindings[0].transcript.source",
        ),
        (changed(base_run(), b"exec-1", b"exec-2"), "memberships[0].run"),
        (changed(base_run(), b'"registered"', b'"sure"'), "memberships[0].confidence"),
        (changed(base_run(), b'"exit_code":null', b'"exit_code":0'), "invocation_lifecycle[0]"),
        (changed(base_run(), b'"reason":null', b'"reason":"why"'), "only the status launch_failed"),
        (changed(base_run(), b'"sequence":1', b'"sequence":0'), "invocation_lifecycle[0].sequence"),
        (changed(Story().context("C"), b'"C"', b'"R"'), "two different invocations"),
        (
            changed(Story().retract(proof("x")), b'"x","producer_id":"host"', b'"x","producer_id":"y"'),
            "producer_id",
        ),
        (changed(Story().end(), b"null", b'"2026-01-01T00:00:00"'), "run_settlement[0].due_at"),
        (changed(Story().end(), b"null", b'"9999-12-31T23:00:00-10:00"'), "`due_at`"),
        (
            changed(
                Story().end(),
                b"[",
                b"[" + (msgspec.json.encode(Story().end().evidence().run_settlement[0]) + b",") * 500,
            ),
            "500 claims",
        ),
        (b" " * (16 * 2**20) + line("b"), "16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_leaves_the_journal_as_it_was(local_source, bad, named):
    with pytest.raises((Malformed, Conflict, TooLarge), match=r"^line 3: ") as refusal:
        local_source.append_lines(io.BytesIO(line("a") + b"\n" + bad))
    assert named in str(refusal.value)
    assert local_source.journal.runs() == []


def test_an_id_may_be_a_unique_prefix_and_a_whole_id_always_wins(local_source):
    for execution_id in ("ab", "abc", "abd", "x%é🙂"):
        local_source.append(batch("a", execution_id=execution_id))
    find = local_source.journal.find
    assert [find(prefix).execution_id for prefix in ("ab", "abc", "x", "x%é")] == [
        "ab",
        "abc",
        "x%é🙂",
        "x%é🙂",
    ]
    with pytest.raises(Ambiguous):
        find("a")
    for unknown in ("", "%", "AB", "\udcff"):
        with pytest.raises(NotFound):
            find(unknown)


WRITER = """
import sys
from seshmagic.inventory.evidence import Evidence, NodeClaim
from seshmagic.source import Source

source = Source()
for step in range(15):
    for name in (f"{sys.argv[1]}-{step}", f"shared-{step}"):
        claim = NodeClaim(source.ref("platform", name), source.proof(name))
        source.record(name, Evidence(source.run("race"), nodes=(claim,)))
    source.reconstruct()
"""


def test_processes_that_race_from_an_empty_directory_lose_and_repeat_nothing(user):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(number)]) for number in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4

    source = Source()
    run = source.journal.find("race")
    revisions = source.revisions.after(run)
    assert run.watermark == run.resolved_watermark == revisions[-1].snapshot.counts.node == 75
    assert [r.parent_snapshot_id for r in revisions] == [
        None,
        *(r.snapshot.snapshot_id for r in revisions[:-1]),
    ]
    assert len(list(source.journal.read(run))) == 75


def test_the_state_is_private_and_fully_synced(local_source):
    local_source.append(batch("a"))
    local_source.reconstruct()
    assert [path for path in local_source.home.rglob("*") if path.stat().st_mode & 0o077] == []
    pragmas = [
        local_source.database.execute(f"PRAGMA {name}").fetchone() for name in ("journal_mode", "synchronous")
    ]
    assert pragmas == [("wal",), (2,)]


def test_a_newer_or_a_damaged_database_is_refused(user):
    with Source() as source:
        source.database.execute("PRAGMA user_version = 999")
    with pytest.raises(Problem, match="newer SeshMagic"):
        Source()
    with Source(user.home / "other") as source:
        pass
    source.database.path.write_bytes(b"not a database" * 100)
    with pytest.raises(Problem, match="cannot use"):
        Source(source.home)


def test_a_failed_inner_transaction_leaves_the_outer_one_usable(local_source):
    with local_source.database.write():
        local_source.append(batch("a"))
        with pytest.raises(sqlite3.OperationalError), local_source.database.write() as db:
            local_source.append(batch("b"))
            db.execute("no such statement")
        local_source.append(batch("c"))
    held = [local_source.journal.holds("exec-1", "host", name) for name in "abc"]
    assert held == [True, False, True]


def test_settings_come_from_the_environment_and_a_bad_one_is_named():
    prefix = "SYN_SESSION_INVENTORY_"
    given = {"SETTLEMENT_GRACE_SECONDS": "0", "REPLICATION_ENABLED": "Off", "LOCAL_BODY_MAX_BYTES": ""}
    given |= {"REPLICATION_WRITE_TOKEN": "hush"}
    settings = Settings.from_environment({prefix + name: value for name, value in given.items()})
    expected = replace(Settings(), settlement_grace_seconds=0, replication_enabled=False)
    assert settings == replace(expected, replication_write_token="hush")
    assert "hush" not in repr(settings)
    with pytest.raises(Problem, match=prefix + "SWEEP_INTERVAL_SECONDS"):
        Settings.from_environment({prefix + "SWEEP_INTERVAL_SECONDS": "0"})


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, seshmagic.source; sys.exit(bool({'msgspec', 'sqlite3'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
