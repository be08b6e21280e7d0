import pytest

from tests.support.wire import envelope, hash_of, identity, read_raw, upload, upload_batch

OWN_CHUNKS = """stream_id IN (
    SELECT id FROM streams JOIN copies ON copy_key = key WHERE tenant_id = :id AND session_id = 's1'
)"""


def found(hub, **query):
    return [item["session_id"] for item in hub.admin.get("/v1/sessions/search", params=query).json()["items"]]


def test_a_batch_copy_and_one_source_s_copy_are_one_session(hub):
    upload(hub.admin, envelope(raw="a\n"))
    upload_batch(hub.admin, envelope(raw="a\nb\n", at="2026-05-02T10:00:00Z", metadata={"tags": ["ci"]}))

    assert hub.admin.get("/v1/sessions/s1/raw").text == "a\nb\n"
    assert read_raw(hub.admin).text == "a\n"
    assert found(hub) == found(hub, tags="ci") == ["s1"]


def test_a_bare_id_is_ambiguous_only_when_sources_disagree(hub):
    for source in ("north", "south"):
        upload(hub.admin, envelope(raw="same\n"), source)
    assert hub.admin.get("/v1/sessions/s1/raw").text == "same\n"

    upload(hub.admin, envelope(raw="other\n"), "south")

    refused = hub.admin.get("/v1/sessions/s1")
    assert refused.status_code == 409
    assert [each["source_instance_id"] for each in refused.json()["candidates"]] == ["north", "south"]
    assert hub.admin.get("/v1/sessions/s1/raw", params={"source_instance_id": "south"}).text == "other\n"
    assert hub.client("read", source="north").get("/v1/sessions/s1/raw").text == "same\n"


def test_several_sessions_are_read_at_once(hub):
    upload_batch(hub.admin, envelope("a"), envelope("b", raw=[{"n": 1}]))

    reply = hub.admin.post("/v1/sessions/raw/batch", json={"session_ids": ["a", "nothing", "b"]}).json()

    assert [item["raw"] for item in reply["items"]] == ['{"n":1}\n', [{"n": 1}]]
    assert reply["missing"] == ["nothing"]
    assert hub.admin.post("/v1/sessions/raw/batch", json={"session_ids": ["a"] * 11}).status_code == 400


def test_sessions_are_listed_by_their_fields_and_tags(hub):
    origin = {"host": "laptop", "environment": "local", "deployment": "app__prod"}
    upload_batch(
        hub.admin,
        envelope("a", origin=origin, metadata={"repo": "org/a", "tags": ["execution_id:X", "ci"]}),
        envelope("b", at="2026-05-03T00:00:00Z", agent="Codex", metadata={"tags": ["execution_id:X"]}),
        envelope("c", at="2026-05-04T00:00:00Z"),
    )

    assert found(hub, tags="execution_id:X") == ["b", "a"]
    assert found(hub, tags="execution_id:X,ci") == found(hub, origin_deployment="app__prod") == ["a"]
    assert found(hub, repo="org/a", origin_host="runner-7") == []
    assert found(hub, harness="codex") == found(hub, agent="Codex") == ["b"]
    assert found(hub, since="2026-05-03T00:00:00Z") == ["c", "b"]
    first = hub.admin.get("/v1/sessions/corpus", params={"limit": 2}).json()
    assert "raw" not in first["items"][0]
    assert found(hub, cursor=first["next_cursor"]) == ["a"]
    assert hub.admin.get("/v1/sessions/search", params={"colour": "red"}).status_code == 400


@pytest.mark.parametrize(
    "damage",
    [
        f"UPDATE chunks SET sealed = set_byte(sealed, 20, 255 - get_byte(sealed, 20)) WHERE {OWN_CHUNKS}",
        f"DELETE FROM chunks WHERE {OWN_CHUNKS}",
        f"UPDATE versions SET length = length - 1 WHERE {OWN_CHUNKS}",
        f"""UPDATE chunks SET sealed = (
            SELECT sealed FROM chunks JOIN streams ON stream_id = id JOIN copies ON copy_key = key
            WHERE tenant_id = :id AND session_id = 's2') WHERE {OWN_CHUNKS}""",
    ],
    ids=["a flipped byte", "a lost chunk", "a wrong length", "another session's chunk"],
)
def test_confirmation_rehashes_the_stored_body(hub, damage):
    receipt = upload(hub.admin, envelope()).json()
    upload(hub.admin, envelope("s2"))
    hub.finish_jobs()
    query = identity(content_hash=hash_of(envelope()))
    confirmed = hub.admin.head("/v1/transcripts", params=query)
    assert (confirmed.status_code, confirmed.headers["X-Stored-Content-Hash"]) == (
        200,
        receipt["stored_content_hash"],
    )
    assert hub.admin.head("/v1/transcripts", params=query | {"harness": "codex"}).status_code == 404

    hub.sql(damage, id=hub.id)

    assert hub.admin.head("/v1/transcripts", params=query).status_code == 409
