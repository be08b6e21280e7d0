"""Every route, dashboard page, MCP tool and command, on a small hub and on one a hundred times its size.

The lists come from the application, so whatever has no sample fails the benchmark.
"""

import statistics
import time
from importlib import import_module

from seshmagic.cli.main import COMMANDS
from seshmagic.hub.core.settings import HubSettings
from seshmagic.mcp import local_tools
from seshmagic.mcp.server import HUB_TOOLS
from seshmagic.servers.hub import create_litestar
from tests.bench import wide_changes, wide_reads, wide_team
from tests.bench.harness import Bench, default_hub, memory_mib, peak_memory
from tests.bench.wide_fleet import Fleet
from tests.bench.wide_timer import Timer

_NOT_THE_HUB = ("serve", "demo", "evidence", "execution", "source", "status", "disconnect")
"""Commands that are servers, or touch only the machine's own state."""


def run(bench: Bench):
    sizes = bench.size((100, 10_000), (12,))
    measured = [measure(bench, sessions) for sessions in sizes]
    small, large = measured[0], measured[-1]
    print(f"\n  {'small ms':>9} {'large ms':>9} {'ratio':>6}")
    for key in sorted(large, key=large.get, reverse=True):
        print(f"  {small[key]:9,.1f} {large[key]:9,.1f} {large[key] / small[key]:6.1f}  {key[0]:7} {key[1]}")
    print()
    for interface in ("route", "page", "tool", "command"):
        keys = [key for key in large if key[0] == interface]
        medians = [statistics.median(side[key] for key in keys) for side in (small, large)]
        slowest = max(keys, key=large.get)
        print(
            f"  {len(keys)} {interface}s: median {medians[0]:,.1f} ms small, {medians[1]:,.1f} ms large;"
            f" slowest {large[slowest]:,.0f} ms ({slowest[1]})"
        )


def measure(bench, sessions):
    """Milliseconds by interface and sample."""
    corpus, truth = bench.corpus(sessions)
    fleet, megabytes = Fleet.of(truth), truth["totals"]["bytes"] / 1e6
    with default_hub(SESHMAGIC_ALERT_ALLOW_PRIVATE="1") as hub:
        timer = Timer(hub, wide_reads.facts_of(fleet), rounds=bench.size(5, 1))
        new = memory_mib(hub.pid)
        with peak_memory(hub.pid) as filling:
            seconds = fleet.push(hub, corpus)
            records = fleet.publish(hub)
        with peak_memory(hub.pid) as serving:
            wide_reads.time_all(timer)
            wide_team.time_all(timer)
            wide_changes.time_all(timer)
        hub.settle()
        time.sleep(bench.size(5, 0))
        idle = memory_mib(hub.pid)
        wide_changes.time_offline_commands(timer)
    print(
        f"  {sessions:,} sessions, {megabytes:,.0f} MB, {len(fleet.runs):,} runs, {records:,} records:"
        f" searchable after {seconds:.1f} s, or {seconds * 1000 / megabytes:.1f} ms per MB\n"
        f"    memory without PostgreSQL: {new:.0f} MiB new, at most {max(filling):.0f} while filled"
        f" and {max(serving):.0f} while timed, then {idle:.0f} idle"
    )
    assert not (untimed := everything() - timer.covered), f"no sample for {sorted(untimed)}"
    return timer.milliseconds


def everything():
    application = create_litestar(HubSettings(database_url="", master_key=bytes(32)))
    names = {
        f"{method} {route.path.replace(':str}', '}')}"
        for route in application.routes
        for method in route.methods - {"OPTIONS"}
    }
    names |= {tool.name for tool in (*HUB_TOOLS, *local_tools.tools)}
    for name in COMMANDS.keys() - _NOT_THE_HUB:
        module, _, attribute = COMMANDS[name][0].partition(":")
        command = getattr(import_module(f"seshmagic.cli.{module}"), attribute)
        names |= {f"{name} {each}".strip() for each in getattr(command, "commands", [""])}
    return names
