"""The server's page: its views, by mouse and keyboard, in both themes and on a phone."""

import re
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import Locator, Page, expect

from browsing import assert_usable, assert_whole, card, details, rows, show
from cluster import OPEN_QUEUES, Serve, Server, Shim, size, wait_for

VIEWS = ["overview", "queues", "nodes", "applications", "events", "forecast"]
DETAILS = ["queues?id=root.ml.research", "nodes?id=gpu-1", "applications?id=ablation-sweep"]
HOSTILE = [
    "<img src=x onerror=alert(1)></td></table><script>alert(2)</script>",
    "\"'`${alert(3)} &amp; ?shim=x&id=y#z %zz +",
    "javascript:alert(4)\u202e" + "w" * 900,
    "__proto__",
]


def tab_to(page: Page, target: Locator) -> None:
    target.wait_for()
    for _ in range(60):
        if target.evaluate("it => it === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {target}")


def test_the_overview_shows_queues_gate_nodes_reasons_and_preemptions(
    page: Page, busy: Server
) -> None:
    show(page, busy, "overview")
    adhoc = card(page, "Busiest queues").get_by_role("row", name="adhoc")
    expect(adhoc.get_by_role("img").first).to_have_accessible_name(
        "396 allocated, at most 400, 132 pending"
    )
    expect(card(page, "Overcommit gate")).to_contain_text("nvidia.com/gpu × 1.2")
    expect(card(page, "Overcommit gate")).to_contain_text("left of 192")
    expect(card(page, "Overcommit gate")).to_contain_text("1 application gated")
    expect(page.locator(".tile").last).to_contain_text("142")
    expect(card(page, "Waiting")).to_contain_text("root.analytics.adhoc is at its max")
    expect(card(page, "Recent preemptions")).to_contain_text(re.compile("ablation.*speech"))


def test_a_queue_shows_its_share_and_use_over_time(page: Page, serve: Serve) -> None:
    server = serve()
    shim = Shim(server, "rm", OPEN_QUEUES.replace("100ms", "1h"))
    shim.nodes(["n1"], size(9))
    shim.submit("early", "root.a", 9, size(1))

    def is_sampled() -> bool:
        queue = server.get("ui/queue?id=root.a")
        return any(at < queue["now"] and use == 9000 for at, (use, *_) in queue["history"]["vcore"])

    wait_for(is_sampled)
    shim.submit("late", "root.b", 9, size(1))
    show(page, server, "queues?id=root.a")
    chart = details(page).get_by_role("figure")
    expect(chart).to_contain_text(re.compile("allocated9share4"))
    chart.get_by_role("application").press("Home")
    expect(chart).to_contain_text(re.compile("allocated9share9from "))


def test_all_of_it_works_by_keyboard(page: Page, busy: Server) -> None:
    show(page, busy, "overview")
    press = page.keyboard.press
    press("4")
    expect(card(page, "13 applications")).to_be_visible()
    tab_to(page, page.get_by_role("button", name="Pending"))
    press("Enter")
    expect(page.get_by_role("columnheader", name="Pending")).to_have_attribute(
        "aria-sort", "descending"
    )
    press("/")
    page.keyboard.type("GATED mei")
    expect(card(page, "1 application")).to_contain_text("pretrain-13b")
    link = page.get_by_role("link", name="pretrain-13b")
    tab_to(page, link)
    press("Enter")
    expect(details(page)).to_be_focused()
    expect(details(page)).to_contain_text("gated at root")
    press("Escape")
    expect(link).to_be_focused()

    press("3")
    tab_to(page, page.locator("canvas"))
    for key in "End", "ArrowLeft":
        press(key)
    expect(page.locator(".caption")).to_contain_text("gpu-19")
    press("Enter")
    expect(details(page)).to_contain_text("gpu=large")
    press("Escape")
    tab_to(page, page.get_by_role("button", name="Last"))
    press("Enter")
    expect(page.locator(".pager")).to_contain_text("101–142 of 142")

    press("2")
    tab_to(page, page.get_by_role("button", name="root.ml"))
    press("Enter")
    expect(page.get_by_role("link", name="research")).to_have_count(0)
    expect(page.get_by_role("link", name="etl")).to_have_count(1)
    press("/")
    page.keyboard.type("research")
    expect(rows(page)).to_contain_text(["root.ml.research"])


def test_back_and_escape_each_undo_one_step(page: Page, busy: Server) -> None:
    show(page, busy, "nodes")
    box = page.get_by_role("searchbox").first
    box.press_sequentially("gpu-1")
    expect(card(page, "11 nodes")).to_be_visible()
    page.go_back()
    expect(box).to_have_value("")
    page.go_forward()
    for close in page.go_back, lambda: box.press("Escape"):
        page.get_by_role("link", name="gpu-12").click()
        expect(details(page)).to_contain_text("gpu=large")
        close()
        expect(details(page)).to_have_count(0)
        expect(box).to_have_value("gpu-1")
        expect(card(page, "11 nodes")).to_be_visible()


def test_a_double_click_opens_the_node_under_the_pointer(page: Page, busy: Server) -> None:
    # The second square lies where the details will be.
    for x, y in (300, 60), (1100, 100):
        show(page, busy, "nodes")
        page.locator("canvas").hover(position={"x": x, "y": y})
        node = page.locator(".caption").inner_text().split()[-1]
        page.locator("canvas").dblclick(position={"x": x, "y": y}, delay=150)
        expect(details(page).get_by_role("heading").first).to_have_text(node)
        assert page.url.endswith(f"#nodes?id={node}")


@pytest.mark.parametrize("text", HOSTILE, ids=["markup", "address", "long", "prototype"])
def test_hostile_names_stay_text(page: Page, serve: Serve, text: str) -> None:
    server = serve()
    config = OPEN_QUEUES.replace("name: a", "name: __proto__")
    shim, query = Shim(server, text, config), f"?shim={quote(text, safe='')}"
    shim.nodes([text], size(1) | {text: 2, "constructor": 1}, {text: text})
    shim.submit(text, "root.__proto__", 1, size(1) | {text: 1}, user=text)
    shim.submit(f"{text}!", "root.b", 1, size(1))
    wait_for(lambda: server.get(f"ui/events{query}&show=preempted")["total"])
    shim.submit(f"{text}?", "root.b", 1, {text: 3}, user=text)

    own = f"?id={quote(text, safe='')}"
    for view in [*VIEWS, f"nodes{own}", f"applications{own}%3F", "queues?id=root.b"]:
        show(page, server, view, query)
        if "?" in view:
            page.locator(".drawer dl").wait_for()
        assert text in (page.locator("main").text_content() or "")
        assert page.locator("main img, main script, a:not([href^='#'])").count() == 0
        assert_whole(page)
    show(page, server, "applications", query)
    page.get_by_role("searchbox").fill(f"{text[:400]}")
    rows(page).filter(has_text="Accepted").get_by_role("link").first.click()
    expect(details(page)).to_contain_text("too small")


@pytest.mark.parametrize("view", VIEWS + DETAILS)
def test_each_view_is_accessible_in_both_themes_and_fits_a_phone(
    page: Page, busy: Server, view: str
) -> None:
    show(page, busy, view)
    assert_usable(page)


def test_the_theme_is_remembered(page: Page, busy: Server) -> None:
    show(page, busy, "overview")
    for _ in range(2):
        page.keyboard.press("t")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")


def test_signing_in_and_out(page: Page, serve: Serve, tmp_path: Path) -> None:
    identities = tmp_path / "identities.yaml"
    reader = "identities: [{name: ops, role: reader, token: a-token-for-this-test}]"
    identities.write_text(reader)
    page.goto(serve("--identities", identities).url)

    def sign_in(token: str, outcome: str) -> None:
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type(f"{token}\n")
        expect(page.get_by_text(outcome)).to_be_visible()

    sign_in("wrong", "Attempt 1 failed")
    sign_in("wrong", "Attempt 2 failed")
    assert_usable(page)
    sign_in("a-token-for-this-test", "No shim has")
    assert "token" not in page.url
    identities.write_text(reader.replace("a-token", "new-token"))
    expect(page.get_by_text("is not known")).to_have_text(re.compile("^The server says"))
    sign_in("new-token-for-this-test", "No shim has")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0
