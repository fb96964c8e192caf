"""Every list can be sorted, searched and read to its end."""

import json
import re

from playwright.sync_api import Page, expect

from browsing import assert_usable, card, details, rows, show
from cluster import GPU, OPEN_QUEUES, Serve, Shim, resource, size
from si.v1 import si_pb2 as si


def test_the_exact_match_comes_first_and_the_rest_can_be_read(page: Page, serve: Serve) -> None:
    server = serve()
    shim = Shim(server, "rm")
    shim.add([*(f"etl-{n}" for n in range(1980)), "etl"], "root.a")
    show(page, server, "applications?q=ETL")
    names = rows(page).locator("td:first-child")
    expect(names.first).to_have_text("etl")
    page.get_by_role("button", name="Application").click()
    page.get_by_role("button", name="Next").click()
    expect(names.first).to_have_text("etl-49")
    page.get_by_role("button", name="Last").click()
    expect(page.locator(".pager")).to_contain_text("1,951–1,981 of 1,981")
    expect(names.last).to_have_text("etl-1979")
    page.get_by_role("button", name="Application").click()
    expect(names.first).to_have_text("etl-1979")


def test_the_fullest_of_ten_thousand_nodes_is_on_top(page: Page, serve: Serve) -> None:
    server = serve()
    shim = Shim(server, "rm")
    shim.nodes([f"node-{n}" for n in range(10_000)], size(100))
    shim.submit("wide", "root.a", 5000, size(80))
    on_one = si.Constraints(requiredNode="node-9876")
    shim.submit("hot", "root.a", 1, size(93), constraints=on_one)
    show(page, server, "nodes")
    expect(card(page, "10,000 nodes")).to_contain_text("4,999 idle")
    expect(rows(page).first).to_contain_text(re.compile("node-9876.*93%"))
    assert page.locator("*").count() < 2000
    assert len(json.dumps(server.get("ui/nodes"))) < 400_000
    colours = """canvas => new Set(new Uint32Array(
        canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""
    assert page.locator("canvas").evaluate(colours) >= 3
    page.locator("canvas").press("End")
    expect(page.locator(".caption")).to_contain_text("node-9999")
    page.locator("canvas").click(position={"x": 2, "y": 2})
    expect(details(page).get_by_role("heading").first).to_have_text("node-0")
    page.get_by_role("searchbox").fill("node-123")
    expect(card(page, "11 nodes")).to_be_visible()
    show(page, server, "overview")
    box = card(page, "Nodes").bounding_box()
    assert box and box["height"] < 300


def test_the_overview_has_the_busiest_queues_and_every_resource(page: Page, serve: Serve) -> None:
    server = serve()
    teams = ", ".join(f"{{name: team-{n}}}" for n in range(20))
    shim = Shim(server, "rm", OPEN_QUEUES.replace("{name: a}", teams))
    shim.nodes(["plain"], size(100, 100, 8))
    shim.nodes(["odd"], {"amd.com/gpu": 4, "acme.com/fpga": 1})
    shim.submit("most", "root.team-19", 1, size(1, gpus=8))
    shim.submit("some", "root.team-9", 1, size(50))
    show(page, server, "overview")
    busiest = card(page, "Busiest queues")
    expect(rows(busiest)).to_contain_text(["team-19", "team-9"])
    expect(busiest).to_contain_text("8 of 21")
    expect(page.locator(".tile")).to_contain_text(["acme.com/fpga", "amd.com/gpu", GPU])
    show(page, server, "queues")
    expect(rows(page)).to_contain_text(["team-2", "team-10"])
    page.get_by_role("button", name="Of cluster").click()
    expect(rows(page).nth(1)).to_contain_text(re.compile("root.team-19.*100%"))


def test_details_have_all_their_asks_with_selectors_and_taints(page: Page, serve: Serve) -> None:
    server = serve()
    shim = Shim(server, "rm")
    shim.nodes(["n1"], size(200), taints=[si.Taint(key="spot", effect=si.PREFER_NO_SCHEDULE)])
    shim.submit("many", "root.a", 230, size(1))
    mars = si.SelectorTerm(allOf=[si.LabelRequirement(key="zone", values=["mars"])])
    picky = si.Constraints(nodeSelector=si.Selector(anyOf=[mars]))
    shim.submit("picky", "root.a", 1, size(1), constraints=picky)

    for view, total in ("applications?id=many", 230), ("nodes?id=n1", 200):
        show(page, server, view)
        details(page).get_by_role("button", name="Ask").click()
        details(page).get_by_role("button", name="Last").click()
        expect(details(page).locator(".pager")).to_contain_text(f"–{total} of {total}")
        expect(details(page)).to_contain_text(f"many-{total - 1}")
    expect(details(page)).to_contain_text("spot:PreferNoSchedule")
    show(page, server, "applications?q=picky&id=picky")
    for place in card(page, "1 application"), details(page).locator(".reason"):
        expect(place).to_contain_text("Selects zone=mars")


def test_long_names_are_whole(page: Page, serve: Serve) -> None:
    server = serve()
    cluster = "arn:aws:eks:us-east-1:123456789012:cluster/prod-east"
    queue, node = "q" * 64, "ip-10-120-33-217.us-east-1.compute.internal"
    shim = Shim(server, cluster, OPEN_QUEUES.replace("name: a", f"name: {queue}"))
    shim.nodes([node], size(1))
    user, spark = "system:serviceaccount:analytics:spark-operator", "spark-" + "0f3c" * 12
    for end in "a", "b":
        shim.submit(spark + end, f"root.{queue}", 1, size(1), user)
    shim.add(["gated"], "root.b", minResources=resource(size(5)))
    show(page, server, f"applications?id={spark}b")
    expect(page.get_by_role("main")).to_contain_text(f"Shim {cluster}")
    assert_usable(page)
    page.keyboard.press("Escape")
    assert_usable(page)
