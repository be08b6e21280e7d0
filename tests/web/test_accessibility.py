"""Every page passes axe in both themes, and fits a phone."""

import shutil
import subprocess

import pytest

from seshmagic.servers.dashboard import PAGES
from tests.web.test_browser import RETRIED, sign_in

AXE = "axe-core@4.14.1"
NOT_PAGES = ("/choices", "/session/event", "/session/raw", "/usage.csv", "/approve", "/sign-in/")
AUDIT = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], ...options });
    return violations.map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 120)}`);
}"""


@pytest.fixture(scope="module")
def axe(request):
    prefix = request.config.cache.mkdir(AXE)
    script = prefix / "node_modules/axe-core/axe.min.js"
    if not script.exists():
        if not shutil.which("npm"):
            pytest.skip("needs npm, to fetch axe-core")
        subprocess.run(
            ["npm", "install", "--prefix", prefix, "--no-audit", "--ignore-scripts", AXE], check=True
        )
    return script.read_text()


@pytest.mark.long
async def test_every_page_passes_axe_in_both_themes_and_fits_a_phone(page, demo, axe):
    hit = demo.http(demo.admin_token).get("/v1/sessions/search?q=idempotency").json()["items"][0]
    session = f"?harness={hit['harness']}&id={hit['session_id']}"
    queries = {"/run": RETRIED[4:], "/run/diff": RETRIED[4:], "/sessions": "?q=idempotency"}
    queries["/session"] = f"{session}&q=idempotency"
    paths = [each.path for each in PAGES if each.method == "GET" and not each.path.startswith(NOT_PAGES)]
    await sign_in(page, demo)
    faults = []

    for path in paths:
        await page.set_viewport_size({"width": 1280, "height": 800})
        await page.emulate_media(color_scheme="light")
        query = queries.get(path, session if path.startswith("/session/") else "")
        assert (await page.goto(demo.url + path + query)).ok, path
        await page.evaluate(f"{axe}; window.options = {{}}")
        found = await page.evaluate(AUDIT)
        # Only these rules depend on the theme or the width.
        await page.set_viewport_size({"width": 360, "height": 740})
        await page.emulate_media(color_scheme="dark")
        await page.evaluate(
            "options.runOnly = ['color-contrast', 'link-in-text-block', 'scrollable-region-focusable'];"
            "new Promise((go) => requestAnimationFrame(() => requestAnimationFrame(go)))"
        )
        found += await page.evaluate(AUDIT)
        found += ["too wide"] * await page.evaluate("document.documentElement.scrollWidth > 360")
        faults += [f"{path} {each}" for each in found]

    assert not faults, "\n".join(faults)


async def test_the_theme_is_switched_by_keyboard_and_remembered(page, hub):
    background = "getComputedStyle(document.body).backgroundColor"
    await sign_in(page, hub)
    light = await page.evaluate(background)

    await page.get_by_role("button", name="Switch between light and dark").press("Enter")
    await page.reload()

    assert await page.evaluate(background) != light
