"""Devices, stranded GPUs, the topology and the forecast, also as the demo shows them."""

import re

from playwright.sync_api import Page, expect

from browsing import assert_usable, card, details, rows, show
from cluster import GPU, OPEN_QUEUES, Serve, Shim, size
from si.v1 import si_pb2 as si


def test_shares_stranded_gpus_and_racks(page: Page, serve: Serve) -> None:
    server = serve()
    shim = Shim(server, "rm", OPEN_QUEUES.replace("100ms", "1h, topology.levels: 'zone,rack'"))
    shim.nodes(["n1"], size(8, gpus=2), {"zone": "a", "rack": "r1"})
    shim.nodes(["n2", "n3"], size(8), {"zone": "a", "rack": "r10"})
    share = si.DeviceShare(resource=GPU, thousandths=600)
    shim.submit("notebook", "root.a", 2, size(1), deviceShare=share)
    show(page, server, "nodes")
    expect(card(page, "3 nodes")).to_contain_text("0.8 GPUs stranded")
    expect(rows(card(page, "Topology"))).to_have_count(3)
    assert_usable(page)
    page.get_by_role("link", name="a / r1", exact=True).click()
    rows(card(page, "1 node")).get_by_role("link", name="n1").click()
    expect(rows(details(page)).filter(has_text="0.6 of 1")).to_have_count(2)
    expect(details(page)).to_contain_text("Device 1")
    assert_usable(page)


def test_waiting_work_stands_on_a_time_line(page: Page, serve: Serve) -> None:
    server = serve()
    shim = Shim(server, "rm")
    shim.nodes(["n1"], size(1))
    for name, cores in ("runs", 1), ("huge", 2), ("next", 1), ("last", 1):
        shim.submit(name, "root.a", 1, size(cores), runTimeBoundMilliSeconds=36_000_000)
    show(page, server, "forecast")
    starts = ["next.*in 10h.*runs", "last.*in 20h.*next", "huge.*never"]
    expect(rows(page)).to_have_text([re.compile(it) for it in starts])
    assert_usable(page)
    rows(page).first.get_by_role("link", name="next").click()
    expect(details(page)).to_contain_text(re.compile("Expected start.*in 10h.*Waits for.*runs"))


def test_the_demo_shows_all_of_it(page: Page, serve: Serve) -> None:
    server = serve("--demo")
    show(page, server, "nodes?id=gpu-1")
    expect(rows(card(page, "Topology")).first).to_be_visible()
    expect(details(page)).to_contain_text("Devices")
    expect(page.get_by_text(re.compile("GPUs? stranded"))).to_be_visible()
    show(page, server, "forecast")
    expect(page.get_by_role("img", name=re.compile(r"^in \d+s")).first).to_be_visible()
    show(page, server, "overview")
    expect(card(page, "Recent preemptions")).to_contain_text("gave way to")
    show(page, server, "queues?id=root.batch")
    expect(details(page).get_by_role("figure").first).to_contain_text(re.compile("cores.*share"))
