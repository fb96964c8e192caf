"""The web page in Chromium."""

import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from cluster import Shim, size, wait_for

VIEWS = ["overview", "queues", "nodes", "applications", "events"]
OPEN_QUEUES = """
partitions:
  - queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 100ms}
        queues: [{name: a}, {name: b, resources: {guaranteed: {vcore: 1}}}]
"""
HOSTILE = [
    "<img src=x onerror=alert(1)></td></table><script>alert(2)</script>",
    "\"'`${alert(3)} &amp; ?shim=x&id=y#z %zz +",
    "javascript:alert(4)\u202e" + "w" * 900,
    "__proto__",
]


def card(page, title):
    return page.locator(".card").filter(has=page.get_by_role("heading", name=title))


def show(page, server, view, query=""):
    page.goto(f"{server.url}{query}#{view}")
    page.locator(f"main[data-view={view.split('?')[0]}] .card").first.wait_for()


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_overview_shows_queues_gate_nodes_reasons_and_preemptions(page, busy):
    show(page, busy, "overview")
    adhoc = card(page, "Queues").get_by_role("row", name="adhoc")
    expect(adhoc.get_by_role("img").first).to_have_accessible_name(
        "396 allocated, at most 400, 132 pending"
    )
    expect(card(page, "Overcommit gate")).to_contain_text("nvidia.com/gpu × 1.2")
    expect(card(page, "Overcommit gate")).to_contain_text("left of 192")
    expect(card(page, "Overcommit gate")).to_contain_text("1 application gated")
    expect(card(page, "Nodes")).to_contain_text("All 142")
    expect(card(page, "Waiting")).to_contain_text("root.analytics.adhoc is at its max")
    expect(card(page, "Recent preemptions")).to_contain_text(re.compile("ablation.*speech"))


def test_all_of_it_works_by_keyboard(page, busy):
    show(page, busy, "overview")
    press = page.keyboard.press
    press("4")
    expect(card(page, "13 applications")).to_be_visible()
    press("/")
    page.keyboard.type("GATED mei")
    expect(card(page, "1 application")).to_contain_text("pretrain-13b")
    link = page.get_by_role("link", name="pretrain-13b")
    for _ in range(5):
        press("Tab")
    expect(link).to_be_focused()
    press("Enter")
    expect(page.get_by_label("Details")).to_be_focused()
    expect(page.get_by_label("Details")).to_contain_text("gated at root")
    press("Escape")
    expect(link).to_be_focused()

    press("3")
    page.locator("canvas").focus()
    for key in "End", "ArrowLeft":
        press(key)
    expect(page.locator(".caption")).to_contain_text("gpu-19")
    press("Enter")
    expect(page.get_by_label("Details")).to_contain_text("gpu=large")

    press("2")
    page.get_by_role("button", name="root.ml").press("Enter")
    expect(page.get_by_role("link", name="research")).to_have_count(0)
    expect(page.get_by_role("link", name="etl")).to_have_count(1)


def test_it_follows_the_server_and_keeps_the_focus(page, serve):
    server = serve()
    page.goto(f"{server.url}#applications")
    expect(page.get_by_text("No shim has registered yet")).to_be_visible()
    shim = Shim(server, "rm", OPEN_QUEUES)
    shim.nodes(["n1"], size(1))
    shim.submit("runs", "root.a", 1, size(1))
    page.get_by_role("link", name="runs").focus()
    shim.submit("waits", "root.a", 1, size(1))
    expect(page.get_by_role("row").nth(1)).to_contain_text(re.compile("waits.*0 of 1 nodes fit"))
    expect(page.get_by_role("link", name="runs")).to_be_focused()
    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.get_by_role("link", name="runs")).to_be_visible()


def test_a_shim_is_chosen_by_the_address_or_the_menu(page, serve):
    server = serve()
    for name in "east", "west":
        Shim(server, name, OPEN_QUEUES).submit(f"in-{name}", "root.a", 1, size(1))
    show(page, server, "applications", "?shim=west")
    expect(page.get_by_role("link", name="in-west")).to_be_visible()
    page.get_by_label("Shim").select_option("east")
    expect(page.get_by_role("link", name="in-east")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("link", name="in-west")).to_be_visible()
    page.goto(f"{server.url}?shim=north")
    expect(page.get_by_text("There is no such shim")).to_be_visible()


@pytest.mark.parametrize("text", HOSTILE, ids=["markup", "address", "long", "prototype"])
def test_hostile_names_stay_text(page, serve, text):
    server = serve()
    config = OPEN_QUEUES.replace("name: a", "name: __proto__")
    shim, query = Shim(server, text, config), f"?shim={quote(text, safe='')}"
    shim.nodes([text], size(1) | {text: 2, "constructor": 1}, {text: text})
    shim.submit(text, "root.__proto__", 1, size(1) | {text: 1}, user=text)
    shim.submit(f"{text}!", "root.b", 1, size(1))
    wait_for(lambda: server.get(f"ui/events{query}&show=preempted")["total"])
    shim.submit(f"{text}?", "root.b", 1, {text: 3}, user=text)

    details = f"?id={quote(text, safe='')}"
    for view in [*VIEWS, f"nodes{details}", f"applications{details}%3F"]:
        show(page, server, view, query)
        if "?" in view:
            page.locator(".drawer dl").wait_for()
        shown = page.locator("main").text_content()
        assert text in shown and not re.search("NaN|undefined|native code|object Object", shown)
        assert page.locator("main img, main script, a:not([href^='#'])").count() == 0
        assert fits_the_window(page), view
    show(page, server, "applications", query)
    page.get_by_role("searchbox").fill(f"{text[:400]}")
    page.locator("tbody a").first.click()
    expect(page.get_by_label("Details")).to_contain_text("too small")


def test_ten_thousand_nodes_are_one_canvas_and_a_small_answer(page, serve):
    server = serve()
    shim = Shim(server, "rm", OPEN_QUEUES)
    shim.nodes([f"node-{n}" for n in range(10_000)], size(4))
    shim.submit("wide", "root.a", 5000, size(3))
    show(page, server, "nodes")
    expect(card(page, "10,000 nodes")).to_contain_text("5,000 idle")
    assert page.locator("*").count() < 100
    assert len(json.dumps(server.get("ui/nodes"))) < 400_000
    colours = """canvas => new Set(new Uint32Array(
        canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""
    assert page.locator("canvas").evaluate(colours) >= 3
    page.locator("canvas").press("End")
    expect(page.locator(".caption")).to_contain_text("node-9999")
    page.locator("canvas").click(position={"x": 2, "y": 2})
    expect(page.get_by_label("Details").get_by_role("heading")).to_have_text("node-0")
    page.get_by_role("searchbox").fill("node-123")
    expect(card(page, "11 nodes")).to_be_visible()
    show(page, server, "overview")
    assert card(page, "Nodes").bounding_box()["height"] < 300


# The least contrast of any text against what lies behind it, as WCAG computes it.
CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext('2d', { willReadFrequently: true });
  const light = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
      .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (it) => (it ? [...behind(it.parentElement), getComputedStyle(it).backgroundColor] : []);
  const texts = [...document.querySelectorAll('#page *')]
    .filter((it) => [...it.childNodes].some((child) => child.data?.trim()));
  const ratios = texts.map((it) => light([getComputedStyle(it).color]) / light(behind(it)));
  return [Math.min(...ratios.map((it) => Math.max(it, 1 / it))), light(behind(document.body))];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_themes_are_legible_and_fit_a_phone(page, busy, scheme):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 390, "height": 800})
    for view in VIEWS:
        show(page, busy, view)
        contrast, background = page.evaluate(CONTRAST)
        assert contrast >= 4.5 and (background > 0.5) == (scheme == "light"), view
        assert fits_the_window(page), view
    for _ in range(2 if scheme == "light" else 1):
        page.keyboard.press("t")
    page.reload()
    page.locator(".card").wait_for()
    assert (page.evaluate(CONTRAST)[1] > 0.5) == (scheme == "dark")


def test_it_asks_for_a_token_when_the_server_does(page, serve, tmp_path):
    identities = tmp_path / "identities.yaml"
    identities.write_text("identities: [{name: ops, role: reader, token: a-token-for-this-test}]")
    page.goto(serve("--identities", identities).url)
    for token, outcome in ("wrong", "is not known"), ("a-token-for-this-test", "No shim has"):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(outcome)).to_be_visible()
    assert "token" not in page.url
