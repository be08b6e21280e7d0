"""No repeated option is dropped, errors name the flag, and a command says which window it covers."""

import time

import pytest
import tzlocal

from seshmagic.client.arguments import FilterArguments
from seshmagic.filters import Filter
from seshmagic.protocol.queries import Paged
from tests.support import wire
from tests.support.indexed import prompts, store
from tests.support.reading import own, spend


@pytest.fixture
def admin(user, hub):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    return user


def read_zone():
    time.tzset()
    tzlocal.reload_localzone()


@pytest.fixture
def in_tokyo(user, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        read_zone()
        yield
    read_zone()


@pytest.mark.parametrize(
    "command",
    [
        "sessions list --limit 1 -n 2",
        "runs list --outcome failed --outcome=stopped",
        "search word --since 1d --since 2d",
        "sessions show s1 --raw --url a --url b",
        "policy set --recovery-window 1d --recovery-window 0",
    ],
)
def test_an_option_that_takes_one_value_is_refused_a_second(user, command):
    done = user.run(*command.split())

    assert (done.status, done.out, "takes one value" in done.err) == (2, "", True)


def test_a_route_refuses_a_second_value_too(hub):
    reply = hub.admin.get("/v1/workflow-runs?outcome=failed&outcome=stopped")

    assert (reply.status_code, "`outcome` is repeated" in reply.text) == (400, True)
    assert hub.admin.get("/v1/usage", params={"repo": list(map(str, range(101)))}).status_code == 400


def test_a_second_source_that_the_token_may_not_see_is_refused(hub):
    bound = hub.client("read", source="lab")

    for path in (
        "sessions/search",
        "workflow-runs",
        "usage",
        "actions",
        "tools",
        "workflows",
        "audit/report",
    ):
        assert bound.get(f"/v1/{path}?source_instance_id=lab&source_instance_id=ci").status_code == 403, path


def test_the_report_and_a_runs_name_take_several_sources(admin, hub):
    for source in ("a", "b", "c"):
        wire.Installation(source).publish(hub.admin, f"run-{source}", 0, "missing")

    found = admin.run("audit", "report", "--source", "a", "--source", "b", "--json").json["items"]

    assert {each["source_instance_id"] for each in found} == {"a", "b"}
    assert admin.run("runs", "show", "run-a", "--source", "a", "--source", "b").status == 0
    assert "named typo" in admin.run("audit", "report", "--source", "a", "--source", "typo").err


@pytest.mark.parametrize("command", ["sessions show", "sessions usage", "sessions tools", "events"])
def test_a_session_is_looked_for_in_each_source_that_is_named(admin, hub, command):
    for source in ("a", "c"):
        store(hub, "s1", prompts(source), source=source)

    def run(*sources):
        return admin.run(*command.split(), "s1", *(f"--source={each}" for each in sources))

    assert (run("a", "b").status, run("b", "a").status) == (0, 0)
    assert "several sessions have this id" in run("a", "c").err


def test_erasing_two_sources_erases_both_or_after_a_typo_neither(admin, hub, client):
    for source in ("a", "b", "c"):
        store(hub, f"of-{source}", prompts(source), source=source)

    def left_after(*sources):
        admin.run("erase", "--yes", *(f"--source={each}" for each in sources))
        hub.finish_jobs()
        return sorted(each.source_instance_id for each in client.sessions.list())

    assert left_after("a", "typo") == ["a", "b", "c"]
    assert left_after("a", "b") == ["c"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["search", "--pr", "17"], "--pr must be an address"),
        (["search", "--commit", "xyz"], "--commit must be a SHA"),
        (["runs", "list", "--source", " "], "--source: Expected text that is not blank"),
        (["usage", "--period", "soon"], "--period must be one such as"),
        (["usage", "--timezone", "Mars"], "--timezone must be a name"),
        (["tools", "--period", "today", "--since", "1d"], "give --period, or --since and --until"),
        (["audit", "report", "--since", "1d", "--until", "2d"], "--since must be before --until"),
        (["audit", "log", "--actor", " "], "--actor: Expected"),
        (["sessions", "show", "s1"], "name --source"),
        (["events", "s1"], "--source lab --harness claude"),
    ],
)
def test_an_error_names_the_flag_that_was_typed(admin, hub, arguments, said):
    for source in ("lab", "ci"):
        store(hub, "s1", prompts(source), source=source)

    done = admin.run(*arguments)

    assert done.status and said in done.err


@pytest.mark.usefixtures("in_tokyo")
def test_until_leaves_its_day_out_and_says_so_and_a_period_has_it(admin, hub):
    store(hub, "s1", prompts("hello"))

    def listed(*flags):
        done = admin.run("sessions", "list", *flags)
        return "s1" in done.out, next(line for line in done.err.splitlines() if line.startswith("Window"))

    assert listed("--until", "2026-05-02") == (False, "Window: before 2026-05-02 00:00 JST.")
    assert listed("--period", "2026-05-02") == (
        True,
        "Window: from 2026-05-02 00:00 JST, before 2026-05-03 00:00 JST.",
    )
    assert listed("--until", "2026-05-02", "--timezone", "UTC")[1] == "Window: before 2026-05-02 00:00 UTC."


@pytest.mark.usefixtures("in_tokyo")
def test_days_are_cut_in_the_zone_in_which_the_dates_are_read(admin, hub):
    store(hub, "s1", own("s1", spend("a", 1, at="2026-05-01T16:00:00Z")))

    report = admin.run("usage", "--by", "day", "--since", "2026-05-02", "--json").json

    assert [group["key"] for group in report["items"]] == ["2026-05-02"]


def test_the_client_knows_every_field_of_the_filter():
    assert FilterArguments.__optional_keys__ == set(Filter.__struct_fields__) - set(Paged.__struct_fields__)


def test_usage_says_that_its_days_are_not_this_machines(admin, in_tokyo):
    assert "midnight UTC" in admin.run("usage", "--by", "model,day").err
    assert "midnight UTC" not in admin.run("usage", "--by", "day", "--period", "2026-05").err
