"""`tenant`, `token` and `sources enrol`, against an embedded database."""

import io
import json
import os
import shlex
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest

from seshmagic.cli.main import run
from seshmagic.hub.core.embedded.cluster import embedded_cluster
from tests.support.postgres import create_database, fetch_value

OLD_STORE = {
    "SESSIONS_WRITE_TOKEN": "old-shared",
    "SESSIONS_READ_TOKEN": "old-shared",
    "SESSIONS_RAW_READ_TOKEN": "old-raw#1",
    "INVENTORY_WRITE_GRANTS": '[{"token": "old-site", "source_instance_id": "site", "producer_id": "p"}]',
    "CAPTURE_WRITE_GRANTS": json.dumps(
        [
            {"token": "old-site", "source_instance_id": "site", "harness": name}
            for name in ("claude", "codex")
        ],
        indent=1,
    ),
}
OLD_GRANTS = [
    [{"scope": "write"}, {"scope": "read"}],
    [{"scope": "raw"}],
    [
        {"scope": "inventory", "source_instance_id": "site", "producer_id": "p"},
        {"scope": "capture", "source_instance_id": "site", "harness": "claude"},
        {"scope": "capture", "source_instance_id": "site", "harness": "codex"},
    ],
]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """The environment and database of a hub with the tenants acme and other."""
    directory = tmp_path_factory.mktemp("operator")
    environment = {"PATH": os.environ["PATH"], "HOME": str(directory), "SESHMAGIC_DATA_DIR": str(directory)}
    with embedded_cluster(directory, durable=False) as cluster:
        with patch.dict(os.environ, environment, clear=True):
            assert run(["tenant", "create", "acme"]) == run(["tenant", "create", "other"]) == 0
        yield environment, cluster.url


@pytest.fixture
def seshmagic(running, capsys):
    """Runs a command line that must end with `status`. Gives its stdout, or on failure its stderr."""

    def command(line, status=0, **environment):
        capsys.readouterr()
        with patch.dict(os.environ, running[0] | environment, clear=True):
            ended = run(shlex.split(line))
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else printed.out

    return command


def grants_of(seshmagic, secret):
    return json.loads(seshmagic(f"token revoke --json {secret}"))["grants"]


def test_commands_start_a_stopped_database_for_a_moment_but_only_tenant_create_makes_one(seshmagic, tmp_path):
    elsewhere = {"SESHMAGIC_DATA_DIR": str(tmp_path / "hub")}
    assert "there is no hub in" in seshmagic("token list", 1, **elsewhere)
    assert not (tmp_path / "hub").exists()

    seshmagic("tenant create only", **elsewhere)
    token = json.loads(seshmagic("token create --scope read --json", **elsewhere))

    assert token["tenant"] == "only"
    assert not (tmp_path / "hub/postgres/data/postmaster.pid").exists()


def test_tenant_create_makes_no_hub_in_the_default_directory(seshmagic, tmp_path, monkeypatch):
    monkeypatch.setattr("seshmagic.hub.core.environment.data_directory", lambda: tmp_path / "default")

    assert "there is no hub in" in seshmagic("tenant create acme", 1, SESHMAGIC_DATA_DIR="")
    assert not (tmp_path / "default").exists()


def test_an_empty_database_stays_empty_until_a_command_says_that_it_made_a_hub(user, postgres_url):
    url = create_database(postgres_url)
    user.export(SESHMAGIC_DATABASE_URL=url, SESHMAGIC_MASTER_KEY="A" * 43 + "=", SESHMAGIC_DATA_DIR=user.home)

    assert "there is no hub in the database" in user.run("token", "list").err
    assert fetch_value(url, "SELECT to_regclass('tenants')") is None
    assert "Made a new hub in the database" in user.run("tenant", "create", "first").err
    assert "new hub" not in user.run("tenant", "create", "second").err


def test_tenants_are_listed_and_their_names_are_unique(seshmagic):
    assert "already exists" in seshmagic("tenant create acme", 1)
    assert [tenant["name"] for tenant in json.loads(seshmagic("tenant list --json"))["items"]] == [
        "acme",
        "other",
    ]


def test_stdout_is_the_token_alone_and_the_hub_keeps_only_its_hash(seshmagic, running):
    bound = "--source ci --producer p --harness claude --name deploy --expires 90d"
    printed = seshmagic(f"token create --tenant acme --scope inventory --scope capture {bound}")

    secret, rest = printed.split("\n", 1)
    assert (secret[:4], rest) == ("smg_", "")
    assert secret not in fetch_value(running[1], "SELECT string_agg(tokens::text, '') FROM tokens")
    token = json.loads(seshmagic("token list --tenant acme --json"))["items"][-1]
    assert token["grants"] == [
        {"scope": "inventory", "source_instance_id": "ci", "producer_id": "p"},
        {"scope": "capture", "source_instance_id": "ci", "harness": "claude"},
    ]
    assert round((datetime.fromisoformat(token["expires_at"]) - datetime.now(UTC)) / timedelta(days=1)) == 90

    seshmagic(f"token revoke {token['id']}")
    [row] = [line for line in seshmagic("token list").splitlines() if token["id"] in line]
    assert row.split()[1:4] == ["acme", "deploy", "revoked"]


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("token create --scope read", 1, "several tenants"),
        ("token create --tenant nobody --scope read", 1, "no tenant is named nobody"),
        ("token create --tenant acme --scope root", 2, "is not one of"),
        ("token create --tenant acme --scope read --harness claude", 2, "limits only --scope capture"),
        ("token create --tenant acme --scope read --source ''", 1, "source_instance_id"),
        ("token create --tenant acme --scope read --expires 0d", 2, "expire at once"),
        ("token revoke smg_unknown", 1, "no such token"),
        ("token import --tenant acme", 1, "SESSIONS_WRITE_TOKEN"),
        ("sources enrol '$HOME' --tenant acme", 2, "printable characters"),
        ("sources enrol ci --tenant acme --url hub.example", 1, "must look like"),
    ],
)
def test_a_mistake_is_named_and_mints_nothing(seshmagic, running, line, status, cause):
    before = fetch_value(running[1], "SELECT count(*) FROM tokens")
    assert cause in seshmagic(line, status)
    assert fetch_value(running[1], "SELECT count(*) FROM tokens") == before


def test_import_merges_the_grants_of_each_token_and_can_be_repeated_from_a_file(seshmagic, tmp_path):
    imported = json.loads(seshmagic("token import --tenant other --json", **OLD_STORE))["items"]
    assert [token["grants"] for token in imported] == OLD_GRANTS

    lines = ["# the old store", "", *(f"export {name}='{value}'" for name, value in OLD_STORE.items())]
    (tmp_path / ".env").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    assert json.loads(seshmagic(f"token import --tenant other --json '{tmp_path}/.env'"))["items"] == imported

    assert grants_of(seshmagic, "old-site") == OLD_GRANTS[2]
    assert "not imported: inventory[source=site" in seshmagic("token import --tenant other", 1, **OLD_STORE)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SESSIONS_READ_TOKEN", "hunter2 and more"),
        ("INVENTORY_WRITE_GRANTS", '[{"token": "hunter2", "source_instance_id": "site"}]'),
        ("CAPTURE_WRITE_GRANTS", '[{"token": "hunter2"'),
    ],
)
def test_a_bad_variable_imports_nothing_and_is_not_echoed(seshmagic, name, value):
    message = seshmagic("token import --tenant acme", 1, SESSIONS_WRITE_TOKEN="good", **{name: value})

    assert name in message
    assert "hunter2" not in message
    assert "no such token" in seshmagic("token revoke good", 1)


def test_an_enrolled_source_can_write_but_not_read(seshmagic):
    printed = seshmagic("sources enrol 'build box' --tenant acme --url https://hub.example/")

    settings = dict(word.split("=", 1) for word in shlex.split(printed))
    assert grants_of(seshmagic, settings.pop("SESHMAGIC_TOKEN")) == [
        {"scope": scope, "source_instance_id": "build box"} for scope in ("inventory", "capture")
    ]
    assert settings == {"SESHMAGIC_URL": "https://hub.example", "SESHMAGIC_SOURCE": "build box"}


@pytest.mark.parametrize("read", ["", "--read"])
def test_the_syntropic_block_is_complete_and_each_token_has_only_what_it_needs(seshmagic, read):
    printed = seshmagic(f"sources enrol prod --syntropic --tenant acme --url https://hub.example {read}")

    settings = dict(line.removeprefix("SYN_SESSION_").split("=") for line in printed.splitlines())
    for name, value in settings.items():
        if name.endswith("TOKEN"):
            grants = grants_of(seshmagic, value)
            assert {grant["source_instance_id"] for grant in grants} == {"prod"}
            settings[name] = [grant["scope"] for grant in grants]
    reading = {"STORE_READ_TOKEN": ["read"], "INVENTORY_ARCHIVE_CONFIRM_READ_TOKEN": ["read"]}
    assert settings == (reading if read else {}) | {
        "INVENTORY_SOURCE_INSTANCE_ID": "prod",
        "INVENTORY_REPLICATION_ENABLED": "true",
        "INVENTORY_REPLICATION_STORE_URL": "https://hub.example",
        "INVENTORY_REPLICATION_WRITE_TOKEN": ["inventory", "capture"],
        "INVENTORY_CAPTURE_REPLICATION_ENABLED": "true",
        "INVENTORY_CAPTURE_WRITE_TOKEN": ["inventory", "capture"],
        "STORE_URL": "https://hub.example",
        "STORE_AUTH_TOKEN": ["write"],
    }


def test_the_operator_retires_a_source_and_removes_a_tenant_once_agreed(seshmagic, monkeypatch):
    seshmagic("tenant create leaving")
    seshmagic("sources enrol box --tenant leaving")
    assert len(json.loads(seshmagic("sources retire box --tenant leaving --yes --json"))["revoked"]) == 1

    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert "0 sessions and 0 runs" in seshmagic("tenant remove leaving", 1)
    assert "leaving" in seshmagic("tenant list")
    seshmagic("tenant remove leaving")

    assert "leaving" not in seshmagic("tenant list") + seshmagic("token list")
