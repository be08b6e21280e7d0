"""Operations are shuffled, repeated and raced; the outcome must be what a simple model predicts."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support import wire
from tests.support.fuzzing import EFFORT

SOURCES = ("north", "south")
SEEDS = range(2 * EFFORT)


def race(chance, actions):
    actions = actions + chance.sample(actions, len(actions) // 3)
    chance.shuffle(actions)
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(lambda action: action(), actions))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_whole_revision_with_published_ancestors_is_published(hub, seed):
    chance, operations, expected = random.Random(seed), [], {}
    for installation in map(wire.Installation, SOURCES):
        for execution in ("a", "b"):
            published = expected[installation.source, execution] = []
            is_blocked = False
            for _ in range(3):
                snapshot = installation.snapshot(execution, chance.randrange(7))
                pieces = snapshot.operations(chunk=chance.randrange(1, 5))
                if chance.random() < 0.15:
                    is_blocked |= pieces.pop(chance.randrange(len(pieces)))[0] != "stage"
                if not is_blocked:
                    published.append(snapshot)
                operations += pieces
    chance.shuffle(operations)

    def alone(operation):
        assert wire.send(hub.admin, *operation).is_success

    def together(group):
        assert {result["status"] for result in wire.send_batch(hub.admin, group)} <= {200, 204}

    def read(source, execution):
        page = hub.admin.get(f"/v1/workflow-runs/{source}/{execution}/sessions").json()
        assert len(page["records"]) == (page["revision"] or {}).get("expected_record_count", 0)

    half = len(operations) // 2
    actions = [partial(alone, operation) for operation in operations[:half]]
    actions += [partial(together, operations[at : at + 5]) for at in range(half, len(operations), 5)]
    race(chance, actions + [partial(read, *run) for run in expected] * 3)

    for (source, execution), published in expected.items():
        path = f"/v1/workflow-runs/{source}/{execution}/sessions"
        assert hub.admin.get(path).json()["revision"] == (published[-1].header if published else None)
        for snapshot in published:
            assert (
                hub.admin.get(path, params={"revision_id": snapshot.id}).json()["records"] == snapshot.records
            )


def test_a_batch_answers_as_the_single_routes_would(hub):
    for seed in SEEDS:
        chance, installation = random.Random(seed), wire.Installation(f"source-{seed}")
        operations = [op for _ in range(3) for op in installation.snapshot("run", 3).operations(chunk=2)]
        operations += chance.sample(operations, 10)
        chance.shuffle(operations)

        replies = [wire.send(hub.admin, *operation) for operation in operations]

        alone = [
            {"status": reply.status_code, "body": reply.json() if reply.content else None}
            for reply in replies
        ]
        assert wire.send_batch(hub.neighbour().admin, operations) == alone


@pytest.mark.parametrize("seed", SEEDS)
def test_deletions_hold_and_other_versions_stay_whole(hub, seed):
    chance = random.Random(seed)
    texts = ["".join(f'{{"n":"{chance.randbytes(chance.randrange(3000)).hex()}"}}\n' for _ in range(200))]
    texts.append(texts[0][:300_000] + texts[0])
    bodies = [
        wire.envelope(
            raw=chance.choice(texts)[: chance.randrange(1, 600_000)], at=f"2026-05-02T09:{minute:02}:00Z"
        )
        for minute in range(8)
    ]
    deleted = {(chance.choice(SOURCES), index) for index in chance.sample(range(len(bodies)), 4)}
    actions = [partial(wire.upload, hub.admin, body, source) for body in bodies for source in SOURCES]
    actions += [partial(wire.upload_batch, hub.admin, body) for body in bodies]
    actions += [partial(wire.delete, hub.admin, bodies[index], source) for source, index in deleted]

    replies = race(chance, [*actions, hub.finish_jobs])

    assert {getattr(reply, "status_code", 200) for reply in replies} <= {200, 204, 410}
    for _ in ("before the erasure", "after it"):
        for source in SOURCES:
            surviving = [body for index, body in enumerate(bodies) if (source, index) not in deleted]
            assert wire.read_raw(hub.admin, source=source).text == surviving[-1]["raw"]
            for body in bodies:
                read = wire.read_raw(hub.admin, source=source, content_hash=wire.hash_of(body))
                assert read.text == body["raw"] if body in surviving else read.status_code == 404
        hub.finish_jobs()
    gone = {index for _, index in deleted}
    assert [result["status"] for result in wire.upload_batch(hub.admin, *bodies)] == [
        "rejected" if index in gone else "duplicate" for index in range(len(bodies))
    ]
    assert len(hub.admin.get("/v1/tombstones").json()["items"]) == len(deleted)
