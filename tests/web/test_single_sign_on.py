"""Sign-in with a real OpenID provider, in Chromium."""

import asyncio
import re
import time
from base64 import b64encode

import pytest
from playwright.async_api import expect

from tests.support import wire
from tests.support.audit import findings
from tests.support.installation import PROGRAM
from tests.support.provider import running_provider
from tests.web.visiting import send_form, signed_in

expect.set_options(timeout=30_000)

ADA, BOB = "ada@example.com", "bob@example.com"


@pytest.fixture(scope="module")
def provider(server):
    with running_provider(f"{server.url}/sign-in/callback") as running:
        yield running


@pytest.fixture
async def sso(hub, provider, user):
    """Runs the operator's `sso`. Other tests share the hub, and expect no provider."""
    settings = hub.server.settings
    user.export(SESHMAGIC_DATA_DIR=user.home / "hub")
    user.export(
        SESHMAGIC_DATABASE_URL=settings.database_url,
        SESHMAGIC_MASTER_KEY=b64encode(settings.master_key).decode(),
    )

    async def run(*arguments, tenant=hub, issuer=provider.issuer):
        client = "--issuer", issuer, "--client-id", "hub", "--client-secret", "hub-secret"
        client += () if "--domain" in arguments else ("--domain", "*")
        words = arguments if arguments == ("remove",) else ("set", *client, *arguments)
        done = await asyncio.to_thread(user.run, "sso", *words, "--tenant", tenant.name)
        hub.server.hub.authenticator.forget()
        return done

    yield run
    hub.sql("DELETE FROM providers")


async def sign_in(page, url):
    await page.context.clear_cookies()
    await page.goto(url)
    await page.get_by_role("link", name="Use single sign-on").click()
    await page.get_by_role("button", name="Allow").click()
    await page.wait_for_url(url[: url.index("/", 8)] + "/**")


async def visible(page, hub):
    """The sessions that the browser's cookie opens, or None if it is not signed in."""
    reply = await page.request.get(f"{hub.url}/sessions")
    return None if "/sign-in" in reply.url else set(re.findall(r"session-of-(\w+)", await reply.text()))


def fill(hub):
    for source, owner, team in (("hers", ADA, "red"), ("his", BOB, "red"), ("ci", None, "blue")):
        hub.assign(source, owner=owner, team=team)
        wire.upload(hub.admin, wire.envelope(f"session-of-{source}"), source).raise_for_status()


async def test_groups_decide_what_a_person_sees_besides_their_own(page, hub, provider, sso):
    fill(hub)
    await sso("--grant", "leads=read:red", "--grant", "cn=ops,dc=example=admin")

    for groups, seen in (
        (["unmapped", ""], {"hers"}),
        (["cn=ops,dc=example"], {"hers", "his", "ci"}),
        (["leads"], {"hers", "his"}),
    ):
        provider.will_sign_in("Ada@example.com", *groups, name="Ada")
        await sign_in(page, f"{hub.url}/sessions")
        await expect(page).to_have_url(f"{hub.url}/sessions")
        assert await visible(page, hub) == seen

    await sso("--grant", "leads=read:blue")
    assert await visible(page, hub) == {"hers", "ci"}
    hub.admin.delete("/v1/people", params={"email": ADA}).raise_for_status()
    assert await visible(page, hub) is None
    await sign_in(page, f"{hub.url}/")
    await expect(page.get_by_role("alert")).to_contain_text("was removed by an admin")
    assert findings(hub) == []


async def test_taking_a_domain_away_ends_its_sign_ins_and_no_others(page, hub, provider, sso):
    await sso("--domain", "example.com", "--domain", "example.org")
    provider.will_sign_in(ADA)
    await sign_in(page, f"{hub.url}/")

    await sso("--domain", "@Example.com")
    assert (await sso("--domain", "example.com,example.org")).status == 2
    assert await visible(page, hub) == set()
    await sso("--domain", "example.org")
    assert await visible(page, hub) is None


@pytest.mark.long
async def test_each_fault_gives_its_message_and_no_sign_in(page, hub, provider, sso):
    await sso("--domain", "example.com")
    past = int(time.time()) - 3600

    for message, email, how in (
        ("names another issuer", ADA, {"fault": {"claims": {"iss": "https://other.example"}}}),
        ("for another audience", ADA, {"fault": {"claims": {"aud": "other"}}}),
        ("nonce of another sign-in", ADA, {"fault": {"claims": {"nonce": "other"}}}),
        ("has expired", ADA, {"fault": {"claims": {"iat": past - 60, "exp": past}}}),
        ("not signed with a key", ADA, {"fault": {"signer": "second", "named": "first"}}),
        ("not signed with a key", ADA, {"fault": {"published": "second", "signer": "first"}}),
        ("cannot be reached", ADA, {"fault": {"down": "/token"}}),
        ("has not verified", ADA, {"email_verified": False}),
        ("has not verified", ADA, {"email_verified": None}),
        ("gives as your email", f"<{ADA}>", {}),
        ("not in a domain", "ada@example.org", {}),
    ):
        provider.will_sign_in(email, **how)
        await sign_in(page, f"{hub.url}/")
        await expect(page.get_by_role("alert")).to_contain_text(message)
        assert await visible(page, hub) is None
    assert hub.admin.get("/v1/people").json()["items"] == []

    # A new key works at once, and a new account does not get an address that another has used.
    for key, subject, seen in (("first", "a", set()), ("second", "a", set()), ("second", "b", None)):
        provider.will_sign_in(ADA, fault={"published": key}, sub=subject)
        await sign_in(page, f"{hub.url}/")
        assert await visible(page, hub) == seen

    await page.goto(f"{hub.url}/sign-in/callback?code=x&state=y")
    await expect(page.get_by_role("alert")).to_contain_text("state of another sign-in")
    assert "did not begin in this browser" in hub.http().get("/sign-in/callback?code=x&state=y").text
    assert "calls its issuer" in (await sso(issuer=provider.issuer + "/")).err
    provider.will_sign_in(ADA, fault={"down": True})
    await page.get_by_role("link", name="Use single sign-on").click()
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


async def test_with_several_providers_a_visitor_names_the_tenant(page, hub, provider, sso):
    await sso()
    await sso(tenant=(other := hub.neighbour()))
    provider.will_sign_in(ADA)

    await page.goto(hub.url)
    assert other.name not in await page.content()
    await page.get_by_label("Tenant").fill(other.name)
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="Use single sign-on").click()
    await page.get_by_role("button", name="Allow").click()
    await page.wait_for_url(f"{hub.url}/")

    assert [len(each.admin.get("/v1/people").json()["items"]) for each in (hub, other)] == [0, 1]
    await sso("remove", tenant=other)
    assert await visible(page, hub) is None


async def test_connect_and_login_are_approved_in_the_browser(page, hub, provider, sso, tmp_path):
    fill(hub)
    await sso("--grant", "leads=read:red", "--team", "leads=green")
    provider.will_sign_in(ADA, "leads")

    async def approved(*arguments):
        home = tmp_path / arguments[0]
        home.mkdir()
        command = await asyncio.create_subprocess_exec(
            *PROGRAM, *arguments, hub.url, env={"HOME": str(home)}, cwd=home,
            stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE,
        )  # fmt: skip
        try:
            _, link, code = [(await command.stderr.readline()).decode().strip() for _ in range(3)]
            await sign_in(page, link)
            assert await page.locator(".secret").inner_text() in code
            await page.get_by_role("button", name="Approve").click()
            _, said = await asyncio.wait_for(command.communicate(), 60)
        finally:
            if command.returncode is None:
                command.kill()
        assert command.returncode == 0, said
        [saved] = home.rglob("login*")
        return hub.http(re.search(r"smg_\w+", saved.read_text())[0])

    machine, person = await approved("connect", "--yes", "--no-service"), await approved("login")

    name = machine.get("/v1/whoami").json()["machine"]
    assert wire.upload(machine, wire.envelope("new"), name).is_success
    assert wire.upload(machine, wire.envelope("new"), "hers").status_code == 403
    listed = [http.get("/v1/sources").json()["items"] for http in (machine, person)]
    assert {(each["owner"], each["team"]) for each in listed[0]} == {(ADA, "red"), (ADA, "green")}
    assert {each["source_instance_id"] for each in listed[1]} == {"hers", "his", name}

    for taken in ("his", "ci"):
        await page.goto(f"{hub.url}/approve?key={'0' * 64}&machine={taken}")
        await page.get_by_role("button", name="Approve").click()
        await expect(page.locator("main")).to_contain_text("not yours")
    assert send_form(signed_in(hub), "/approve", key="0" * 64).status_code == 403
    assert len(hub.assign(name, owner=BOB)["revoked"]) == 1
    assert [http.get("/v1/whoami").status_code for http in (machine, person)] == [401, 200]


async def test_an_admin_assigns_a_source_and_removes_a_person_on_the_page(page, hub):
    fill(hub)
    await page.request.post(f"{hub.url}/sign-in", form={"token": hub.admin_token})
    await page.goto(f"{hub.url}/settings/people")

    await page.get_by_label("Owner of ci").fill(BOB)
    await page.get_by_role("button", name="Save ci").click()
    await expect(page.get_by_role("row", name=f"{BOB} ci, his")).to_be_visible()
    page.once("dialog", lambda question: question.accept())
    await page.get_by_role("button", name=f"Remove {BOB}").click()
    await expect(page.get_by_role("row", name=f"{BOB} ci, his")).to_contain_text("removed")
    await page.get_by_role("link", name=BOB).click()

    await expect(page.get_by_label("Owner")).to_have_value(BOB)
    assert set(re.findall(r"session-of-(\w+)", await page.content())) == {"ci", "his"}


def test_nobody_is_admitted_by_default(user):
    done = user.run("sso", "set", "--issuer", "https://id.example.com", "--client-id", "hub")

    assert done.status == 2
    assert "--domain" in done.err
