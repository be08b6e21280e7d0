import asyncio

from seshmagic.hub.http.budget import Budget
from seshmagic.protocol.limits import MIB


async def test_a_large_body_waits_for_room_and_a_small_one_never_does():
    budget = Budget(10 * MIB)
    await budget.hold("first", 8 * MIB)
    second = asyncio.create_task(budget.hold("second", 8 * MIB))
    await budget.hold("small", MIB)
    await asyncio.sleep(0)
    assert not second.done()

    budget.release("first")

    await second


async def test_the_oldest_body_may_overdraw_so_that_someone_always_finishes():
    budget = Budget(10 * MIB)
    await budget.hold("first", 5 * MIB)
    await budget.hold("second", 5 * MIB)
    second = asyncio.create_task(budget.hold("second", 6 * MIB))

    await budget.hold("first", 500 * MIB)

    await asyncio.sleep(0)
    assert not second.done()
    budget.release("first")
    await second
