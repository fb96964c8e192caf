"""What the tests of the three pages share."""

import re
from pathlib import Path

from playwright.sync_api import Locator, Page

from cluster import Server

AXE = Path(__file__).parent / "node_modules/axe-core/axe.min.js"
PHONE, DESK = 360, 1280

# What sticks out of the window, or out of a box that cuts or scrolls it.
CUT_OFF = """() => [...document.querySelectorAll('#page *:not(option, .bar *, time-chart *)')].filter((it) => {
  const { left, right, width } = it.getBoundingClientRect();
  const isText = [...it.childNodes].some((child) => child.data?.trim());
  const scrolls = (isText || it.matches('.scroll, nav')) && it.clientWidth && it.scrollWidth > it.clientWidth + 1;
  return width > 0 && (left < 0 || right > innerWidth + 1 || scrolls);
}).map((it) => it.outerHTML.slice(0, 120))"""


def card(page: Page, title: str) -> Locator:
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title))


def details(page: Page) -> Locator:
    return page.get_by_role("region", name="Details")


def rows(within: Page | Locator) -> Locator:
    return within.locator("tbody tr")


def show(page: Page, server: Server, view: str, query: str = "") -> None:
    """Returns once the view and its details are there."""
    page.goto("about:blank")
    page.goto(f"{server.url}{query}#{view}")
    page.locator(".card").first.wait_for(state="attached")


def assert_whole(page: Page) -> None:
    cut_off = page.evaluate(CUT_OFF)
    assert not cut_off, (page.url, cut_off)
    text = page.locator("main").text_content() or ""
    assert not re.search("NaN|undefined|Infinity|native code|object Object", text), page.url


def assert_accessible(page: Page) -> None:
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    # That rule takes any link to a view, once it is scrolled out of sight, for a link to an anchor.
    options = {"resultTypes": ["violations"], "rules": {"skip-link": {"enabled": False}}}
    found = page.evaluate("options => axe.run(options)", options)["violations"]
    faults = [
        (it["id"], node["html"], node["failureSummary"]) for it in found for node in it["nodes"]
    ]
    assert not faults, (page.url, faults)


def assert_usable(page: Page) -> None:
    """In each theme, one of them on a phone."""
    for scheme, width in ("dark", PHONE), ("light", DESK):
        page.emulate_media(color_scheme="dark" if scheme == "dark" else "light")
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        assert_whole(page)
        assert_accessible(page)
