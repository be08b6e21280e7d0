from functools import partial

from tests.mcp.agents import over_stdio
from tests.support.evidence import SOURCE, delegating_run
from tests.support.source import publish, two_phases

TOOL = "syn_get_session_inventory"


async def test_the_local_inventory_is_read_by_status_page_node_or_whole_without_a_hub(user, local_source):
    two_phases(local_source, "small")
    large = delegating_run(300)
    publish(local_source, large)

    async with over_stdio(user.home, SESHMAGIC_SOURCE=SOURCE) as agent:
        read = partial(agent, TOOL, execution_id="small")
        status = await read()
        pinned = partial(read, snapshot_id=status["snapshot"]["snapshot_id"])
        [gap] = (await pinned(kind="gap"))["items"]
        node = await pinned(node_key=gap["node_keys"][0])
        planners = await pinned(kind="membership", phase_id="plan")
        whole, filtered = await read(all=True), await read(all=True, phase_id="plan")
        unpinned = await agent.texts(TOOL, execution_id="small", kind="gap")

        cut, note = await agent.read(TOOL, execution_id=large.run.execution_id, all=True)
        page = cut["sections"][0]
        nodes = page["items"]
        while cursor := page["next_cursor"]:
            page = await agent(
                TOOL, execution_id=large.run.execution_id, snapshot_id=cut["snapshot_id"], cursor=cursor
            )
            nodes += page["items"]

    assert status["summary"]["complete"]
    assert (gap["reason"], node["node"]["ref"]["local_id"]) == ("invocation_failed", "C")
    assert {member["phase_id"] for member in planners["items"]} == {"plan"}
    assert (whole["complete"], filtered["complete"], cut["complete"]) == (True, False, False)
    assert unpinned == (True, ["`kind` needs `snapshot_id` or `all`"])
    assert "Cut to fit: node" in note
    assert len({str(node["ref"]) for node in nodes}) == len(nodes) == page["snapshot"]["counts"]["node"]
