"""The dashboard in Chromium."""

import re

from playwright.async_api import expect

from seshmagic.web.hub.sign_in import one_time_link
from tests.harnesses.examples import claude, claude_call, claude_reply, claude_result
from tests.harnesses.transcripts import jsonl
from tests.source.local_api.test_serving import serving
from tests.support import wire
from tests.support.indexed import prompts, store
from tests.support.source import two_phases

expect.set_options(timeout=30_000)

RETRIED = "/run?source=build-cluster&execution=fix-double-charge-410"


async def sign_in(page, tenant, path="/", token=None):
    await page.goto(tenant.url + path)
    await page.get_by_label("Token").fill(token or tenant.admin_token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    await page.wait_for_load_state()


async def test_signing_in_returns_to_the_page_asked_for_and_revoking_ends_it(page, hub):
    await page.goto(f"{hub.url}/sign-in")
    await page.get_by_label("Token").fill("smg_wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("the token is not known")

    await sign_in(page, hub, "/settings", hub.token("admin", name="mine"))
    assert await page.evaluate("document.cookie") == "seshmagic_zone=UTC"
    page.once("dialog", lambda question: question.accept())
    await page.get_by_role("button", name="Revoke mine").click()

    await expect(page).to_have_url(f"{hub.url}/sign-in?next=%2Fsettings")


async def test_neither_a_double_click_nor_a_reload_mints_a_second_token(page, hub):
    await sign_in(page, hub, "/settings")
    await page.get_by_label("Name", exact=True).fill("reviewer")
    await page.evaluate(
        "addEventListener('submit', e => sessionStorage.sent = [sessionStorage.sent, !e.defaultPrevented])"
    )
    await page.get_by_role("button", name="Create token").evaluate(
        "(button) => { button.click(); button.click() }"
    )
    await expect(page.locator(".secret")).to_be_visible()
    await expect(page).to_have_url(f"{hub.url}/settings")
    assert await page.evaluate("sessionStorage.sent") == ",true,false"

    await page.reload()

    await expect(page.get_by_role("button", name="Revoke reviewer")).to_have_count(1)
    await expect(page.locator(".secret")).to_have_count(0)


async def test_a_one_time_link_signs_in_and_leaves_the_address(page, hub):
    await page.goto(one_time_link(hub.server.settings.master_key, hub.url, hub.admin_token))

    await expect(page).to_have_url(f"{hub.url}/")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Nothing has arrived yet")


async def test_a_runs_transcript_opens_in_place_and_its_address_can_be_shared(page, demo):
    await sign_in(page, demo, "/runs")
    await page.get_by_label("Agents").select_option("Some failed")
    await expect(page).to_have_url(f"{demo.url}/runs?failed=true")
    await page.get_by_role("link", name="fix-double-charge-410").click()
    await expect(page.locator(".wire .relation")).to_have_text(
        ["spawn", "resume", "spawn", "resume", "spawn"]
    )
    run_url, drawer = page.url, page.get_by_role("dialog")

    await page.locator(".card", has_text="implement").first.click()
    await drawer.locator("summary", has_text="Edit checkout/payments.py (+3 -1)").locator("b").click()
    await expect(drawer.locator(".patch .cut")).to_have_text("- key = uuid4()")
    await expect(drawer.locator(".patch .cut")).to_be_visible()
    await page.reload()
    await expect(drawer.get_by_role("heading", level=1)).to_contain_text("Carry out the plan")
    await page.keyboard.press("Escape")
    await expect(page).to_have_url(run_url)

    await page.locator(".agents a").first.focus()
    await page.keyboard.press("Enter")
    await drawer.get_by_role("link", name="Open subagent").click()
    await expect(drawer.get_by_role("heading", level=1)).to_contain_text("List every caller")
    await page.go_back()
    await expect(drawer.get_by_role("heading", level=1)).to_contain_text("Write a plan first")


async def test_a_revision_is_picked_and_compared_with_the_latest(page, demo):
    await sign_in(page, demo, RETRIED)

    await page.get_by_label("Revision").select_option("1 · open")
    await expect(page.locator(".card")).to_have_count(2)
    await page.get_by_role("link", name="what has changed since").click()

    await expect(page.locator(".verdict .state")).to_have_text(["running", "succeeded", "open", "reconciled"])
    await expect(page.locator(".add", has_text="Exited with an error")).to_have_count(1)


async def test_search_by_keyboard_jumps_to_the_event_and_the_rest_loads_on_scrolling(page, hub):
    records = [claude("user", f"prompt {number}") for number in range(500)]
    records[200:200] = [claude_call("c", "Bash", command="make"), claude_result("c", "built for Zanzibar")]
    store(hub, "s1", jsonl(*records))
    hub.finish_jobs()
    await sign_in(page, hub, "/usage")

    await page.keyboard.press("/")
    await page.keyboard.type("zanzibar\n")
    await expect(page.locator("mark")).to_have_text("Zanzibar")
    await page.locator(".snippet").click()

    await expect(page.locator(".turns").get_by_text("built for Zanzibar")).to_be_in_viewport()
    await expect(page.locator(".target mark")).to_have_text("Zanzibar")
    await expect(page.locator(".entry[aria-current]")).to_contain_text("built for Zanzibar")
    await expect(page.get_by_text("prompt 499")).to_have_count(0)
    while not await page.get_by_text("End of the transcript").count():
        await page.mouse.wheel(0, 20_000)
        await page.wait_for_timeout(50)
    await page.get_by_role("link", name="Show earlier events").click()
    await expect(page.locator(".said .typed")).to_have_text(
        [f"prompt {number}" for number in range(114, 500)]
    )


async def test_find_steps_by_keyboard_and_scrolling_repeats_no_day_or_result(page, hub):
    records = [claude("user", f"prompt {number}") for number in range(200)]
    records[10:10] = [claude_call("c", "Bash", command="make pears")]
    records[150:150] = [claude_result("c", "built"), claude("user", "more pears")]
    store(hub, "s1", jsonl(*records))
    await sign_in(page, hub, "/session?id=s1")

    while not await page.get_by_text("End of the transcript").count():
        await page.mouse.wheel(0, 20_000)
        await page.wait_for_timeout(50)
    await expect(page.locator("[data-day]")).to_have_count(1)
    await expect(page.locator("pre.result")).to_have_count(1)

    await page.keyboard.type("fpears\n")
    await expect(page.locator(".target summary")).to_be_focused()
    await page.keyboard.press("n")
    await expect(page.locator(".target .typed")).to_have_text("more pears")
    await expect(page.locator(".target mark")).to_be_in_viewport()


async def test_erasing_asks_first_then_gives_a_receipt_and_the_text_is_gone(page, hub):
    wire.Installation().publish(hub.admin, "run", [wire.node(wire.ref("s1"))])
    store(hub, "s1", prompts("a regrettable remark"))
    await sign_in(page, hub, "/run?source=lab&execution=run")
    await page.locator(".agents a").click()

    await page.get_by_role("link", name="Erase…").click()
    await page.get_by_role("button", name="Erase everywhere").click()
    assert wire.read_raw(hub.admin).status_code == 200
    await page.get_by_label("I understand").check()
    await page.get_by_role("button", name="Erase everywhere").click()

    await expect(page.locator(".receipt")).to_contain_text("1 version from lab")
    await page.goto(f"{hub.url}/run?source=lab&execution=run")
    await expect(page.locator(".agents .state")).to_have_text("deleted")
    for path in ("/session?id=s1", "/sessions?q=regrettable"):
        await page.goto(hub.url + path)
        await expect(page.locator("main")).not_to_contain_text("remark")


async def test_a_script_laden_run_and_transcript_stay_text_and_load_nothing(page, hub):
    bait = f"{hub.url}/bait"
    markup = f"\"'></pre></title></svg><script>window.ran=1</script><img src={bait} onerror=window.ran=1>"
    markdown = (
        f"{markup}\n\n![p]({bait}) [a](javascript:window.ran=1) <iframe src={bait}>\n\n```html\n{markup}\n```"
    )
    records = [
        claude("user", markdown, cwd=markup, gitBranch=markup),
        claude_reply("m", {"type": "thinking", "thinking": markdown}, {"type": "text", "text": markdown}),
        claude_call("a", markup, command=markup),
        claude_result("a", markup, {"agentId": markup}, failed=True),
        claude_call("b", "Edit", file_path=markup, old_string="x", new_string=markup),
        {"type": markup, "content": markup},
    ]
    agent = wire.ref(markup)
    facts = [wire.node(agent), wire.membership(agent, "run", markup, markup), wire.gap(markup, agent)]
    wire.Installation().publish(hub.admin, "run", facts, "missing")
    store(hub, markup, jsonl(*records), metadata={"repo": markup, "workflow_id": markup})
    hub.finish_jobs()
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    async def is_inert():
        intruders = page.locator("main :is(script, img, iframe, [onerror], [href^=javascript])")
        return await intruders.count() == 0 and await page.evaluate("window.ran") is None

    await sign_in(page, hub, "/run?source=lab&execution=run")
    await page.locator(".agents a").click()
    await page.get_by_role("button", name="Unfold all").click()
    await expect(page.locator("dialog pre.error")).to_have_text(markup)
    await expect(page.locator(".assistant .prose p").first).to_have_text(markup)
    assert await is_inert()
    for path in (
        "/",
        "/runs",
        "/sessions?q=script",
        "/audit",
        "/audit/log",
        "/run/diff?source=lab&execution=run",
    ):
        assert (await page.goto(hub.url + path)).ok and await is_inert()
    assert [url for url in asked if url.startswith(bait) or not url.startswith(hub.url)] == []


async def test_a_match_in_a_side_file_downloads_that_file(page, hub):
    store(hub, "s1", jsonl(claude("user", "hello")))
    output = "".join(f"row {number}\n" for number in range(600)) + "built for Zanzibar\n"
    store(hub, "s1", output.encode(), source_format="side-file:tool-results/a.txt")
    hub.finish_jobs()
    await sign_in(page, hub, "/sessions?q=zanzibar")

    async with page.expect_download() as download:
        await page.locator(".snippet", has_text="tool-results/a.txt").click()

    assert (await (await download.value).path()).read_text() == output
    await page.locator("a.title").click()
    await page.get_by_text("2 versions and side files").click()
    await expect(page.get_by_role("link", name="tool-results/a.txt")).to_be_visible()


async def test_filters_are_offered_follow_the_readers_zone_and_come_back_with_their_results(browser, hub):
    late = jsonl(claude("user", "late"), claude_call("c", "Bash", command="ls"))
    times = dict.fromkeys(("started_at", "last_activity_at"), "2026-05-01T23:30:00Z")
    wire.upload(hub.admin, wire.envelope("s1", late.decode(), metadata={"repo": "Acme/Orchard"}) | times)
    page = await browser.new_page(timezone_id="Asia/Tokyo")
    await sign_in(page, hub, "/sessions")

    for label, name, offered in (("Repository", "repo", "Acme/Orchard"), ("Used tool", "tool", "Bash")):
        await page.get_by_label(label).focus()
        await expect(page.locator(f"#{name}-choices option")).to_have_text([offered])
    await expect(page.get_by_text("Days in Asia/Tokyo")).to_be_visible()
    await page.get_by_label("First day").fill("2026-05-02")
    await page.get_by_label("Repository").fill("orchard")
    await page.keyboard.press("Enter")
    await expect(page).to_have_url(re.compile("since=2026-05-02&timezone=Asia%2FTokyo"))
    await expect(page.locator(".hits li")).to_have_count(1)
    await page.get_by_label("Harness").select_option("codex")
    await expect(page.locator(".empty")).to_be_visible()
    await page.go_back()

    await expect(page.get_by_label("Harness")).to_have_value("")
    await expect(page.locator(".hits li")).to_have_count(1)
    await page.close()


async def test_the_local_panel_opens_a_captured_transcript_in_place(browser, user, local_source):
    two_phases(local_source)
    user.export(SYN_API_PASSWORD="password")
    with serving(user) as (url, _):
        page = await browser.new_page(http_credentials={"username": "admin", "password": "password"})
        await page.goto(url)
        await page.get_by_role("link", name="exec-1").click()
        await page.get_by_label("Phase").select_option("implement")
        await expect(page).to_have_url(re.compile("phase=implement"))
        await page.locator(".agents").get_by_role("link", name="said by c", exact=True).click()

        await expect(page.get_by_role("dialog").locator(".typed")).to_have_text("said by c")
        await page.close()
