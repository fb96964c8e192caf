"""Nothing on the server's page is stale or guessed without saying so."""

import re
import signal

from playwright.sync_api import Page, expect

from browsing import card, details, rows, show
from cluster import GI, GPU, OPEN_QUEUES, Serve, Server, Shim, resource, size, wait_for
from si.v1 import si_pb2 as si


def test_it_follows_the_server_and_keeps_the_focus(page: Page, serve: Serve) -> None:
    server = serve()
    page.goto(f"{server.url}#applications")
    expect(page.get_by_text("No shim has registered yet")).to_be_visible()
    shim = Shim(server, "rm")
    shim.nodes(["n1"], size(1))
    shim.submit("runs", "root.a", 1, size(1))
    page.get_by_role("link", name="runs").focus()
    shim.submit("waits", "root.a", 1, size(1))
    expect(rows(page).first).to_contain_text(re.compile("waits.*0 of 1 nodes fit"))
    expect(page.get_by_role("link", name="runs")).to_be_focused()
    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("does not answer. What you see is from")
    expect(page.get_by_role("link", name="runs")).to_be_visible()
    page.get_by_role("button", name="Waiting", exact=True).click()
    expect(rows(page)).to_have_count(0)


def test_a_server_that_stalls_is_not_live(page: Page, serve: Serve) -> None:
    server = serve()
    shim = Shim(server, "rm")
    show(page, server, "applications")
    server.process.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text(
        "Waiting for the server. What you see is from"
    )
    expect(page.get_by_role("button", name="Live")).to_have_count(0)
    server.process.send_signal(signal.SIGCONT)
    shim.add(["after"], "root.a")
    expect(page.get_by_role("link", name="after")).to_be_visible()
    expect(page.get_by_role("button", name="Live")).to_be_visible()
    page.keyboard.press("p")
    expect(page.get_by_role("alert")).to_contain_text("Paused. What you see is from")


def test_the_page_keeps_to_its_shim(page: Page, serve: Serve) -> None:
    def register(server: Server, *names: str) -> None:
        for name in names:
            Shim(server, name).add([f"in-{name}"], "root.a")

    server = serve()
    register(server, "east", "west")
    show(page, server, "applications")
    assert "?shim=east#" in page.url
    page.get_by_label("Shim").select_option("west")
    expect(rows(page)).to_contain_text(["in-west"])
    server.stop()
    page.get_by_label("Shim").select_option("east")
    expect(page.get_by_role("alert")).to_have_text("The server does not answer.")
    expect(rows(page)).to_have_count(0)

    server = serve("--http", server.http)
    register(server, "west")
    expect(page.get_by_label("Shim")).to_contain_text("west")
    expect(page.get_by_text("The shim east is not registered")).to_be_visible()
    register(server, "east")
    expect(rows(page)).to_contain_text(["in-east"])
    page.go_back()
    expect(rows(page)).to_contain_text(["in-west"])


def test_nothing_stays_once_the_server_refuses(page: Page, busy: Server) -> None:
    show(page, busy, "overview")
    page.route("**/ui/*", lambda route: route.fulfill(status=401, body="the token is not known"))
    expect(page.get_by_label("Token")).to_be_visible()
    assert "production" not in (page.locator("body").text_content() or "")


def test_figures_agree(page: Page, serve: Serve) -> None:
    server = serve()
    teams = "{name: teams, resources: {max: {vcore: 400}}, queues: [{name: vision}]}"
    shim = Shim(server, "rm", OPEN_QUEUES.replace("{name: a}", teams))
    shim.nodes(["n1"], size(1000, 400))
    shim.submit("nearly", "root.teams.vision", 2, size(399.6) | {"memory": 400 * GI - GI // 10})
    foreign = {"nodeID": "n1", "allocationTags": {"foreign": "default"}}
    shim.send([si.Allocation(allocationKey="f", resourcePerAlloc=resource(size(100)), **foreign)])
    shim.add(["no-asks"], "root.b", minResources=resource(size(5000)))

    show(page, server, "queues?q=vision")
    expect(rows(page).get_by_role("img").first).to_have_accessible_name(
        re.compile("^399.6 allocated, at most 400,")
    )
    expect(rows(page)).to_contain_text("399.9Gi / 400Gi")
    show(page, server, "overview")
    tiles = page.locator(".tile")
    expect(tiles.first).to_have_text("cores39%399.6 of 1,000and 10% by foreign work")
    expect(tiles.filter(has_text="waiting").locator("strong")).to_have_text("1")
    expect(rows(card(page, "Waiting"))).to_have_count(1)


def test_part_of_a_gpu_counts(page: Page, serve: Serve) -> None:
    server = serve()
    shim = Shim(server, "rm")
    shim.nodes(["n1"], {GPU: 2})
    shim.submit("notebook", "root.a", 3, {f"{GPU}.thousandths": 500})
    for view, texts in {
        "overview": ["75%1.5 of 2", "0.5 left of 2"],
        "nodes": ["75%", "1.5 / 2"],
        "queues?id=root.a": ["75%", "allocated1.5"],
        "applications?id=notebook": [f"Allocated1.5 {GPU}"],
    }.items():
        show(page, server, view)
        for text in texts:
            expect(page.get_by_role("main")).to_contain_text(text)
        expect(page.get_by_role("main")).not_to_contain_text("thousandths")


def test_what_is_not_known_is_not_said_to_have_ended(page: Page, serve: Serve) -> None:
    server = serve()
    assert Shim(server, "rm").add(["lost"], "root.nowhere")
    for view in "applications", "nodes", "queues", "rollouts":
        show(page, server, f"{view}?id=never")
        expect(details(page)).to_contain_text("Not found.")
    show(page, server, "applications?id=lost")
    expect(details(page)).to_contain_text(re.compile("Rejected.*root.nowhere"))


def test_an_event_leads_to_its_victim_whatever_became_of_the_id(page: Page, serve: Serve) -> None:
    server = serve()
    shim = Shim(server, "rm")
    shim.nodes(["n1"], size(1))
    shim.submit("job", "root.a", 1, size(1), user="first-owner")
    shim.submit("owed", "root.b", 1, size(1))
    wait_for(lambda: server.get("ui/applications?show=running&q=owed")["total"])
    shim.remove("job")
    shim.submit("job", "root.b", 1, size(1), user="second-owner")

    show(page, server, "events?q=preempted")
    expect(rows(page)).to_contain_text([re.compile("job.*root.a.*first-owner.*n1.*owed")])
    page.get_by_role("link", name="job").click()
    facts, history = details(page).locator("dl"), details(page).locator("table").first
    expect(facts).to_contain_text(re.compile("Completed.*root.a.*first-owner.*Ended"))
    expect(rows(history)).to_contain_text(["Completed", "preempted", "Running", "Submitted"])
    expect(details(page).locator("table").last).to_contain_text("second-owner")

    # The scheduler keeps the latest 1,000 that ended.
    assert shim.add([f"lost-{n}" for n in range(1000)], "root.nowhere")
    expect(details(page)).to_contain_text("only its events are still kept")
    expect(facts).to_contain_text(re.compile("root.a.*first-owner"))
