"""The console in headless Chromium. With CONSOLE_SHOTS naming a folder, it keeps a picture of every page."""

import asyncio
import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect

from reach_fabric.adapters.callbacks.server import serve_callbacks
from tests.console.scene import HOSTILE, WORDLESS, busy_newsroom
from tests.support import until_state

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
SHOTS = os.environ.get("CONSOLE_SHOTS")
PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 800}

expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    """A script's error, a breach of the policy or an alert fails the test."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on the PATH"
    async with async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=chromium, args=FLAGS)
        page, faults = await browser.new_page(viewport=DESK), []

        async def on_dialog(dialog):
            if dialog.type != "confirm":
                faults.append(dialog.message)
            await dialog.accept()

        page.on("dialog", on_dialog)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
        await browser.close()
    assert faults == []


async def sign_in(page, gate):
    await page.goto(gate.url)
    await page.get_by_label("token").fill(gate.operator)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()


async def picture(page, name):
    if SHOTS:
        for scheme in ("dark", "light"):
            await page.emulate_media(color_scheme=scheme)
            await page.screenshot(path=Path(SHOTS, f"{name}-{scheme}.png"), full_page=True)


async def fits_its_width(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_an_operator_signs_in_replays_a_failure_follows_it_live_and_signs_out(page):
    async with busy_newsroom() as scene:
        await page.goto(scene.gate.url + scene.pages["review"])
        await page.get_by_label("token").fill("rf_wrong")
        await page.get_by_role("button", name="Sign in").click()
        await expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
        await picture(page, "sign-in")
        await sign_in(page, scene.gate)

        scene.world.is_mended = True
        await page.get_by_role("navigation").get_by_role("link", name="Review").click()
        await page.get_by_role("row", name="refused the upload").get_by_role("button", name="Replay").click()
        await expect(page.get_by_role("status")).to_have_text("The task runs again.")
        await expect(page.get_by_text("No failure waits for review.")).to_be_visible()

        await page.get_by_role("link", name="Tasks").click()
        await page.get_by_label("Task id").fill(scene.failure.id)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", level=1)).to_have_text("publish running")
        await expect(page.get_by_text("uploading")).to_be_visible()
        await page.locator("summary").press("Enter")
        scene.world.go_on.set()
        await expect(page.get_by_role("heading", level=1)).to_have_text("publish done")
        await expect(page.locator("pre")).to_have_text('"The story is online"')
        # It was updated in place: the fold is still shut and still has the focus.
        await expect(page.locator("summary")).to_be_focused()
        await expect(page.get_by_text("uploading")).to_be_hidden()

        await page.goto(scene.gate.url + scene.pages["report-funnel"])
        async with page.expect_download() as download:
            await page.get_by_role("link", name="Download CSV").click()
        assert Path(await (await download.value).path()).read_text("utf-8-sig").startswith("channel,sent")

        await page.get_by_role("button", name="Sign out").click()
        await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        await page.goto(scene.gate.url + scene.pages["tasks"])
        await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


async def test_what_is_typed_stays_with_its_question_while_the_list_changes(page):
    async with busy_newsroom() as scene:
        await sign_in(page, scene.gate)
        later = await scene.fabric.submit("invoices", "scan-13.pdf")
        await page.goto(scene.gate.url + scene.pages["questions"])
        first, second = (page.get_by_role("article").filter(has_text=f"scan-{n}") for n in (12, 13))
        await first.get_by_label("Total").fill("1")
        await second.get_by_label("Total").fill("12.5")
        await scene.handed.cancel()
        await expect(first).to_have_count(0)
        await expect(second.get_by_label("Total")).to_be_focused()
        await second.get_by_label("Currency").select_option("USD")
        await second.get_by_role("button", name="Send").click()
        assert await later.result(30) == {"total": 12.5, "currency": "USD"}

        await page.get_by_role("button", name="publish").click()
        await expect(page.get_by_text("No question is open.")).to_be_visible()
        assert await scene.plan.result(30) == "publish"

        await page.get_by_role("link", name="Campaigns").click()
        for button, state in [("Pause", "paused"), ("Resume", "scheduled"), ("Cancel", "cancelled")]:
            await page.get_by_role("button", name=button, exact=True).click()
            await expect(page.get_by_role("heading", name="A survey")).to_contain_text(state)


@pytest.mark.parametrize(
    "words", [HOSTILE, ""] if SHOTS else [HOSTILE], ids=lambda w: "hostile" if w else "plain"
)
async def test_every_page_shows_text_as_text_loads_nothing_and_fits_a_phone(page, words):
    async with busy_newsroom(words) as scene, serve_callbacks(scene.fabric._session, []):
        await sign_in(page, scene.gate)
        kinds = set()
        page.on("request", lambda request: kinds.add(request.resource_type))
        links = {
            len(s.delivery.message.choices): s.delivery.reply.url
            for s in scene.fabric.sent
            if s.delivery.reply
        }
        urls = {name: scene.gate.url + path for name, path in scene.pages.items()}
        urls |= {"answer-form": links[0], "answer-choices": links[2]}
        for name, url in urls.items():
            await page.set_viewport_size(DESK)
            assert (await page.goto(url)).status == 200, name
            assert await page.locator(".pwned, main script").count() == 0, name
            if name not in WORDLESS:
                assert words[:20] in await page.locator("main").inner_text(), name
            if not words:
                await picture(page, name)
            await page.set_viewport_size(PHONE)
            assert await fits_its_width(page), name
            if not words and name.startswith(
                ("answer", "task", "overview", "review", "campaigns", "report-funnel")
            ):
                await picture(page, f"{name}-phone")
        assert kinds <= {"document", "fetch"}

        await page.get_by_role("button", name="publish").click()
        await expect(page.get_by_role("heading")).to_have_text("Thank you")
        assert await scene.plan.result(30) == "publish"


@asynccontextmanager
async def other_port(html):
    async def serve(reader, writer):
        try:
            if await reader.read(65536):
                writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + html.encode())
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_a_page_on_another_port_cannot_post(page):
    async with busy_newsroom() as scene:
        await sign_in(page, scene.gate)
        url, question = scene.gate.url, await scene.fabric.replies.of_task(scene.handed.id)
        fields = {"to": question.to, "code": question.code, "question": f"{scene.handed.id}01", "choice": "1"}
        inputs = "".join(f'<input name="{name}" value="{value}">' for name, value in fields.items())
        paths = [f"tasks/{scene.failure.id}/discard", f"tasks/{scene.plan.id}/cancel", "questions"]
        paths += [f"campaigns/{scene.later.id}/pause"]
        forms = [
            f'<form method="post" action="{url}/console/{path}">{inputs}<button>Go</button></form>'
            for path in paths
        ]
        async with other_port("".join(forms)) as elsewhere:
            for place in range(len(forms)):
                await page.goto(elsewhere)
                async with page.expect_response(f"{url}/**") as answer:
                    await page.get_by_role("button").nth(place).click()
                # The browser does send the cookie there, so it is the origin that is refused.
                assert "cookie" in await (await answer.value).request.all_headers()
                assert (await answer.value).status == 403
                await page.wait_for_url(f"{url}/**")
        assert (await scene.failure.status()).under_review and len(await scene.fabric.replies.open(None)) == 2
        assert (await scene.fabric.campaigns.get(scene.later.id)).state == "scheduled"

        # The same post counts from the console's own page.
        home = await page.goto(f"{url}/console")
        assert "frame-ancestors 'none'" in home.headers["content-security-policy"]
        await page.evaluate(
            "fields => fetch('/console/questions', {method: 'POST', body: new URLSearchParams(fields)})",
            fields,
        )
        await until_state(scene.handed, "failed")
