"""A source's deletion hides at once, and destroys only when nobody has objected."""

from seshmagic.hub.admin.restoration import purge_due
from seshmagic.hub.admin.retention import schedule_expiry
from tests.support.audit import findings
from tests.support.indexed import prompts
from tests.support.remains import stored_text
from tests.support.wire import delete, envelope, hash_of, read_raw, settle, upload, upload_batch
from tests.web.visiting import send_form, signed_in, words

BODY = envelope(raw=prompts("a quokka knows xyzzy-plugh").decode(), metadata={"tags": ["kept"]})


def hits(hub, **query):
    hub.finish_jobs()
    return len(hub.admin.get("/v1/sessions/search", params=query).json()["items"])


def deleted(hub, body=BODY):
    upload(hub.admin, body).raise_for_status()
    delete(hub.client("capture", source="lab"), body).raise_for_status()
    hub.finish_jobs()


def test_a_deletion_hides_both_copies_and_a_restoration_brings_both_back(hub):
    upload_batch(hub.admin, BODY)
    deleted(hub)

    assert hub.admin.get("/v1/sessions/s1/raw").status_code == 404
    assert upload(hub.admin, BODY).status_code == 410
    assert hits(hub, q="quokka") == hits(hub, tags="kept") == 0
    assert findings(hub) == []
    [listed] = hub.admin.get("/v1/deletions").json()["items"]
    assert (listed["content_hash"], listed["size_bytes"]) == (hash_of(BODY), len(BODY["raw"]))

    assert settle(hub.admin, "restore").json() == {"settled": [listed["id"]], "skipped": []}

    assert read_raw(hub.admin).text == BODY["raw"]
    assert len(hub.admin.get("/v1/sessions/s1/versions").json()["items"]) == 2
    assert hits(hub, q="quokka") == hits(hub, tags="kept") == 1
    assert upload(hub.admin, BODY).json()["duplicate"]
    assert findings(hub) == []


def test_a_restored_version_ignores_the_repeated_deletion_and_says_so(hub):
    deleted(hub)
    before = hub.admin.get("/v1/tombstones").json()
    settle(hub.admin, "restore")

    assert [delete(hub.admin, BODY).status_code for _ in range(2)] == [204, 204]

    assert read_raw(hub.admin).status_code == 200
    [finding] = hub.admin.get("/v1/audit/findings?kind=ignored_deletion").json()["items"]
    assert (finding["session_id"], finding["count"]) == ("s1", 2)
    assert len(hub.admin.get("/v1/audit/entries?action=deletion_ignored").json()["items"]) == 2
    for query in ({}, {"after": before["cursor"]}):
        feed = hub.admin.get("/v1/tombstones", params=query).json()
        assert (feed["items"], [each["content_hash"] for each in feed["restored"]]) == ([], [hash_of(BODY)])
    assert hub.client("capture", source="other").get("/v1/tombstones").json()["restored"] == []


def test_the_feed_pages_deletions_and_restorations_in_one_order(hub):
    for name in "ab":
        deleted(hub, envelope(name))
        settle(hub.admin, "restore")
        deleted(hub, envelope(name.upper()))
        settle(hub.admin, "purge")
    seen, cursor = [], "0"
    while cursor:
        page = hub.admin.get("/v1/tombstones", params={"after": cursor, "limit": 1}).json()
        seen += [each["native_session_id"] for each in page["items"] + page["restored"]]
        cursor = page["next_cursor"]

    assert seen == ["a", "A", "b", "B"]


def test_the_bytes_go_when_the_window_ends_and_not_before(hub):
    deleted(hub)
    hub.server.call(purge_due(hub.server.hub))
    hub.finish_jobs()
    assert "quokka" in stored_text(hub)
    [listed] = hub.admin.get("/v1/deletions").json()["items"]

    hub.sql("UPDATE tombstones SET recoverable_until = now() WHERE tenant_id = :id", id=hub.id)
    hub.server.call(purge_due(hub.server.hub))
    hub.finish_jobs()

    assert "quokka" not in stored_text(hub)
    assert hub.admin.post("/v1/deletions/restore", json={"ids": [listed["id"]]}).json()["settled"] == []
    assert upload(hub.admin, BODY).status_code == 410
    assert findings(hub) == []


def test_a_scrub_reaches_a_hidden_version_without_showing_it(hub):
    deleted(hub)

    rule = hub.admin.post("/v1/redaction/rules", json={"text": "xyzzy-plugh"}).json()
    hub.finish_jobs()

    assert "xyzzy" not in stored_text(hub)
    assert "quokka" not in hub.admin.get(f"/v1/redaction/rules/{rule['id']}").text
    settle(hub.admin, "restore")
    assert "a quokka knows [REDACTED]" in read_raw(hub.admin).text
    hub.finish_jobs()
    assert findings(hub) == []


def test_retention_and_erasure_reach_a_hidden_version(hub, user):
    old = envelope("old", "a wombat\n")
    deleted(hub, old)
    hub.sql(
        "UPDATE versions SET received_at = '2020-01-01' WHERE encode(content_hash, 'hex') = :h",
        h=hash_of(old)[7:],
    )
    deleted(hub)

    hub.admin.put("/v1/policy", json={"retention_days": 1})
    hub.server.call(schedule_expiry(hub.server.hub))
    receipt = hub.admin.delete("/v1/sessions/s1?harness=claude").json()
    hub.finish_jobs()

    assert stored_text(hub).strip() == ""
    assert receipt["erased_at"]
    assert receipt["copies"][0]["versions"] == 1
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    said = user.run("deletions", "restore", "--yes").out
    assert "Restored 0 versions" in said and "1 more, which expired" in said
    assert [upload(hub.admin, body).status_code for body in (old, BODY)] == [410, 410]


def test_a_batch_upload_that_two_sources_deleted_needs_both_restored(hub):
    upload_batch(hub.admin, BODY)
    for source in ("lab", "other"):
        delete(hub.admin, BODY, source)
    ids = [each["id"] for each in hub.admin.get("/v1/deletions").json()["items"]]

    statuses = []
    for each in ids:
        hub.admin.post("/v1/deletions/restore", json={"ids": [each]})
        statuses.append(hub.admin.get("/v1/sessions/s1/raw").status_code)

    assert statuses == [404, 200]


def test_a_hidden_version_lends_its_tags_to_no_later_upload(hub):
    deleted(hub)

    upload(hub.admin, envelope(raw="other\n"))

    assert hits(hub, tags="kept") == 0


def test_the_commands(hub, user):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    for name in ("s1", "s2", "s3"):
        deleted(hub, envelope(name, f"text of {name}\n"))

    assert "s2" in user.run("deletions", "list", "--source", "lab", "--source", "other").out
    assert "no deletion of s9" in user.run("deletions", "restore", "s1", "s9", "--yes").err
    assert user.run("deletions", "purge").status != 0
    assert user.run("deletions", "restore", "s1", "--yes").out == "Restored 1 version\n"
    newest = user.run("deletions", "list", "--json").json["items"][0]["id"]
    assert user.run("deletions", "purge", newest, "--yes", "--json").json["settled"] == [newest]
    policy = user.run("policy", "set", "--recovery-window", "0", "--json").json
    deleted(hub, envelope("s4", "text of s4\n"))

    assert policy == {"retention_days": None, "recovery_window_seconds": 0}
    assert [f"text of s{number}" in stored_text(hub) for number in (1, 2, 3, 4)] == [True, True, False, False]


def test_the_page(hub):
    deleted(hub)
    browser = signed_in(hub)
    [listed] = hub.admin.get("/v1/deletions").json()["items"]

    assert "Restore" in words(browser.get("/audit/deletions"))
    assert send_form(browser, "/audit/deletions", id=listed["id"], verdict="purge").status_code == 400
    send_form(browser, "/audit/deletions", id=listed["id"], verdict="restore")

    assert read_raw(hub.admin).status_code == 200
