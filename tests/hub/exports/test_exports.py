import csv
import io
import json
from random import Random

import duckdb
import pytest

from seshmagic.protocol.errors import Conflict, Malformed
from seshmagic.protocol.exports import ROWS
from tests.actions.calls import bash, claude_call
from tests.docs.pages import ROOT, blocks_of
from tests.support import wire
from tests.support.indexed import store
from tests.support.reading import nightly, own, spend

MODEL = "claude-opus-4-5"


class Mirror:
    """A reader of one export, who fails if it is sent what it has already."""

    def __init__(self, client, kind, **options):
        self.client, self.kind, self.options, self.rows, self.after = client, kind, options, {}, None

    def follow(self, meanwhile=lambda: None):
        export, got = self.client.exports.rows(self.kind, after=self.after, **self.options), []
        for row in export:
            got.append(row)
            meanwhile()
        assert len({row.id for row in got}) == len(got)
        for row in got:
            assert self.rows.get(row.id) != row
            if row.deleted:
                del self.rows[row.id]
            else:
                self.rows[row.id] = row
        self.after = export.after
        return got

    def is_whole(self):
        return self.rows == {row.id: row for row in self.client.exports.rows(self.kind)}


def turn(name):
    return [spend(name, 10, MODEL), *bash(f"echo {name}"), *claude_call("Read", {"file_path": name})]


def test_only_what_changed_follows_a_cursor(hub, client):
    records = turn("a")
    store(hub, "s", own("s", *records))
    mirrors = {kind: Mirror(client, kind) for kind in ("sessions", "requests", "tools", "actions")}

    def follow():
        return [[row.deleted for row in mirror.follow()] for mirror in mirrors.values()]

    assert follow() == [[False], [False] * 3, [False] * 2, [False]]
    store(hub, "s", own("s", *records, *turn("b")), at=1)
    assert follow() == [[False], [False] * 3, [False] * 2, [False]]

    hub.sql("UPDATE readings SET index_version = 0 WHERE tenant_id = :id", id=hub.id)
    hub.sql(
        "INSERT INTO jobs (tenant_id, kind, subject) "
        "SELECT tenant_id, 'reread', session_key FROM copies WHERE tenant_id = :id",
        id=hub.id,
    )
    hub.finish_jobs()
    assert follow() == [[]] * 4

    client.erasures.erase("claude", "s")
    assert [(row.deleted, row.session_id) for row in mirrors["requests"].follow()] == [(True, "s")] * 6
    assert follow() == [[True], [], [True] * 4, [True] * 2]
    assert follow() == [[]] * 4


def test_a_reader_stays_whole_while_sessions_grow_fork_go_and_return(hub, client):
    chance, sessions, sent = Random(5), {}, []
    mirrors = [Mirror(client, kind, page_rows=3) for kind in ("sessions", "requests", "tools")]

    def change():
        name, source = f"s{chance.randrange(3)}", chance.choice(["lab", "ci"])
        if (choice := chance.random()) < 0.2 and sent:
            wire.delete(hub.admin, *sent.pop(chance.randrange(len(sent))))
        elif choice < 0.3 and (deleted := [each.id for each in client.admin.deletions()]):
            client.admin.restore_deletions(deleted[:1])
        else:
            start = sessions.get((name, source)) or chance.choice([[], *sessions.values()])
            records = sessions[name, source] = start + turn(f"t{chance.random()}")
            sent.append((store(hub, name, own(name, *records), at=len(records), source=source), source))

    for _ in range(2):
        for mirror in mirrors:
            change()
            mirror.follow(lambda: chance.random() < 0.15 and change())
        for mirror in mirrors:
            mirror.follow()
            assert mirror.is_whole()
        total = client.usage.totals().total.usage
        assert sum(row.output_tokens for row in mirrors[1].rows.values()) == total.output_tokens
        for mirror in mirrors[:2]:
            spent = sum(row.estimated_cost_usd or 0 for row in mirror.rows.values())
            assert spent == pytest.approx(total.estimated_cost_usd)


def test_runs_and_their_requests(hub, client):
    runs = Mirror(client, "runs")
    assert runs.follow() == []
    nightly(hub, wire.Installation(), "night")

    assert [(row.execution_id, row.outcome) for row in runs.follow()] == [("night", "failed")]
    assert runs.follow() == []
    assert {row.execution_id for row in client.exports.rows("requests")} == {"night"}


def test_a_cursor_can_be_used_again_but_not_by_two_at_once_or_with_other_filters(hub, client):
    mirror = Mirror(client, "requests", source_instance_id="lab")
    mirror.follow()
    store(hub, "s", own("s", spend("a", 1)))
    store(hub, "t", own("t", *turn("b")), source="ci")
    overtaken = iter(client.exports.rows("requests", after=mirror.after))
    first = next(overtaken)

    assert list(client.exports.rows("requests", after=mirror.after)) == [first]
    with pytest.raises(Conflict):
        next(overtaken)
    for kind, filters in ("requests", {"harness": "codex"}), ("runs", {}):
        with pytest.raises(Malformed):
            list(client.exports.rows(kind, after=mirror.after, **filters))
    assert (
        hub.client("read", source="ci").get("/v1/export/requests", params={"after": mirror.after}).status_code
        == 400
    )


def test_one_persons_cursor_tells_another_nothing(hub):
    hub.assign("lab", owner="ada@example.com")
    store(hub, "hers", own("hers", spend("a", 1)))
    ada, bob = (hub.client("read", owner=f"{name}@example.com") for name in ("ada", "bob"))
    cursor = ada.get("/v1/export/sessions").json()["next_cursor"]

    assert bob.get("/v1/export/sessions", params={"cursor": cursor}).status_code == 409
    after = ada.get("/v1/export/sessions", params={"cursor": cursor}).json()["after"]
    assert bob.get("/v1/export/sessions", params={"after": after}).status_code == 400


def test_text_is_only_for_readers_and_is_logged(hub):
    store(hub, "s", own("s", *bash("echo marmalade")))

    def reads():
        return len(hub.admin.get("/v1/audit/entries?action=text_read").json()["items"])

    [row] = hub.client("metadata").get("/v1/export/actions").json()["items"]
    assert (row["text"], reads()) == (None, 0)
    [row] = hub.client("read").get("/v1/export/actions").json()["items"]
    assert (row["text"], reads()) == ("echo marmalade", 1)
    for kind in ROWS:
        assert hub.client("read", source="ci").get(f"/v1/export/{kind}").json()["items"] == []


def test_csv_is_safe_in_a_spreadsheet(hub, user):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    store(hub, "s", own("s", *bash("=cmd|x\necho")))

    done = user.run("export", "actions", "--csv")

    assert [row["text"] for row in csv.DictReader(io.StringIO(done.out))] == ["'=cmd|x echo"]
    assert user.run("export", "actions", "--after", done.err.strip()).out == ""


def test_a_cursor_file_may_be_saved_by_an_editor_and_is_checked_before_any_row(hub, user):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    store(hub, "s", own("s", *bash("ls")))
    export, saved = ("export", "actions", "--cursor-file"), user.home / "cursor"

    assert user.run(*export, saved).out
    saved.write_text(saved.read_text(), "utf-8-sig", newline="\r\n")
    assert user.run(*export, saved)[:2] == (0, "")
    assert "a cursor keeps the filters" in user.run(*export, saved, "--since", "7d").err

    saved.write_text("")
    assert user.run(*export, "cursor") == (
        1,
        "",
        "seshmagic: cursor is empty; remove it to export every row\n",
    )
    assert user.run(*export, "a/b") == (
        1,
        "",
        "seshmagic: cannot save a cursor in a: no writable directory\n",
    )


def test_the_manuals_view_in_duckdb_follows_deletions_and_a_restore(hub, client, user, tmp_path, monkeypatch):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    monkeypatch.chdir(tmp_path)
    [query] = (text for language, text in blocks_of(ROOT / "docs/export.md") if language == "sql")

    def load(number):
        lines = user.run("export", "requests", "--cursor-file", "cursor").out
        (tmp_path / f"requests-{number}.jsonl").write_text(lines)
        [(_, tokens, cost)] = duckdb.connect().execute(query).fetchall()
        assert cost == pytest.approx(client.usage.totals().total.usage.estimated_cost_usd)
        return tokens, [json.loads(line)["id"] for line in lines.splitlines()]

    for name in "abc":
        store(hub, name, own(name, spend(name, 10, MODEL)))
    assert load(1)[0] == 30
    assert load(2) == (30, [])
    client.erasures.erase("claude", "a")
    assert load(3)[0] == 20

    client.erasures.erase("claude", "b")
    hub.sql("UPDATE tenants SET epoch = epoch + 1 WHERE id = :id", id=hub.id)
    hub.server.hub.authenticator.forget()
    tokens, ids = load(4)
    assert (tokens, ids[0], len(ids)) == (10, "*", 2)
