"""The page's tab of rollouts."""

import queue
import re
import shutil
import threading
from pathlib import Path
from typing import Any

import grpc
from playwright.sync_api import Page, expect

from allot.v1 import rollouts_pb2 as pb
from allot.v1 import rollouts_pb2_grpc
from browsing import assert_usable, details, rows, show
from cluster import DEADLINE_SECONDS, Serve, Server, Shim, size

INSTANCES, BAD_INSTANCE = 80, 60


def operate(server: Server) -> None:
    """Runs the service `web`, of which one instance fails with any new payload."""
    shim = Shim(server, "rm")
    shim.add(["web"], "root.a")
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    ready = threading.Event()

    def report(instance: int, payload: str) -> Any:
        fails = instance == BAD_INSTANCE and payload != "v1"
        return pb.InstanceReport(
            application="web",
            instance=instance,
            allocation_key=f"{instance}-{payload[:9]}",
            spec=pb.InstanceSpec(payload=payload),
            healthy=not fails,
            failed=fails,
            message="the image is missing" if fails else "",
        )

    def follow() -> None:
        stub = rollouts_pb2_grpc.RolloutsStub(grpc.insecure_channel(server.grpc))
        try:
            for response in stub.Operate(iter(requests.get, None)):
                if response.acknowledged:
                    ready.set()
                done = [report(it.instance, it.spec.payload) for it in response.instructions]
                requests.put(pb.OperateRequest(instances=done))
        except grpc.RpcError:
            requests.put(None)

    shim.nodes(["n1"], size(INSTANCES))
    instances = [report(instance, "v1") for instance in range(INSTANCES)]
    requests.put(pb.OperateRequest(shim="rm", instances=instances, complete=True, sequence=1))
    threading.Thread(target=follow, daemon=True).start()
    assert ready.wait(DEADLINE_SECONDS)


def test_rollouts_are_listed_with_their_history_even_without_a_shim(
    page: Page, serve: Serve, tmp_path: Path
) -> None:
    shutil.copy(Path(__file__).parent / "format-1.redb", tmp_path / "rollouts.redb")
    server = serve("--data-dir", tmp_path, "--rollout-history-age", "200y")
    show(page, server, "rollouts")
    active = page.get_by_role("row", name="active")
    expect(active).to_contain_text("0 of 4 changes made, 1 under way")
    expect(active).to_contain_text('Waiting for the shim "rm"')
    expect(active.get_by_role("link", name="rm", exact=True)).to_be_visible()
    assert_usable(page)

    page.get_by_role("button", name="Ended", exact=True).click()
    expect(active).to_have_count(0)
    page.get_by_role("link", name="ended").click()
    expect(details(page)).to_contain_text("ticket=änderung-7")
    expect(details(page).get_by_role("row", name="attempt failed")).to_contain_text("by allot")


def test_failures_are_on_top_and_the_plan_is_whole(page: Page, serve: Serve) -> None:
    server, payload = serve(), "v2-" + "x" * 300 + "-end"
    operate(server)
    plan = "--only 0-69 --override 3,5-6:v3 --batch 5,25 --min-healthy 7 --deadline 90s --healthy-for 0"
    server.command(
        "rollout", "start", "web", "--rollout-key", "k", "--payload", payload, *plan.split()
    )
    show(page, server, "rollouts?id=k")
    expect(details(page).locator("dl").first).to_contain_text(
        re.compile("^Staterolled back.*Only0-69;")
    )
    failures, specs, _ = (details(page).locator("table").nth(index) for index in range(3))
    expect(rows(failures)).to_contain_text([re.compile("60update failed.*the image is missing")])
    expect(rows(specs)).to_have_text(["Fromallv1", "To3, 5-6v3", f"Tothe others of 0-69{payload}"])
    settings = re.compile("Batches of 5, 25Floor7 healthy.*Deadline1m 30s")
    expect(details(page).locator("dl").last).to_contain_text(settings)
    details(page).get_by_role("button", name="Last").click()
    expect(rows(details(page)).last).to_contain_text("rolling forward")
    assert_usable(page)
