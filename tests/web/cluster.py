"""A real server, whose path is in ALLOT_BINARY, and shims that fill it."""

import json
import os
import queue
import random
import shutil
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import grpc
from playwright.sync_api import Browser, Playwright

from si.v1 import si_pb2 as si
from si.v1 import si_pb2_grpc

DEADLINE_SECONDS = 90
GI = 1 << 30
GPU = "nvidia.com/gpu"
OPEN_QUEUES = """
partitions:
  - queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 100ms}
        queues: [{name: a}, {name: b, resources: {guaranteed: {vcore: 1}}}]
"""

Amounts = dict[str, int]
T = TypeVar("T")


def wait_for(condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def launch(playwright: Playwright) -> Browser:
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install chromium, or set CHROMIUM to its path"
    return playwright.chromium.launch(executable_path=path, args=flags)


def size(cores: float, gibibytes: int = 0, gpus: int = 0) -> Amounts:
    amounts = {"vcore": int(cores * 1000), "memory": gibibytes * GI, GPU: gpus}
    return {name: amount for name, amount in amounts.items() if amount}


def resource(amounts: Amounts) -> Any:
    return si.Resource(resources={name: si.Quantity(value=n) for name, n in amounts.items()})


class Server:
    def __init__(self, folder: Path, *flags: str | Path, subcommand: str = "serve") -> None:
        log = folder / "server.log"
        http = [] if "--http" in flags else ["--http", "127.0.0.1:0"]
        usual = ["--listen", "127.0.0.1:0", *http, "--log-format", "json"]
        with log.open("w") as output:
            command = [os.environ["ALLOT_BINARY"], subcommand, *usual, *flags]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder)

        def listening() -> Any:
            whole = log.read_text().split("\n")[:-1]
            lines = (json.loads(line) for line in whole if line.startswith("{"))
            return next((line for line in lines if "grpc" in line), None)

        line = wait_for(listening)
        self.grpc, self.http, self.url = line["grpc"], line["http"], f"http://{line['http']}/"

    def get(self, route: str) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url + route, timeout=DEADLINE_SECONDS) as response:
            return json.load(response)

    def command(self, *words: str) -> None:
        line = [os.environ["ALLOT_BINARY"], *words, "--server", f"http://{self.grpc}"]
        subprocess.run(line, check=True, timeout=DEADLINE_SECONDS)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


Serve = Callable[..., Server]


class Shim:
    """Confirms every release at once, and never ends a task."""

    def __init__(self, server: Server, rm_id: str, config: str = OPEN_QUEUES) -> None:
        self.id = rm_id
        self.stub = si_pb2_grpc.SchedulerStub(grpc.insecure_channel(server.grpc))
        self.stub.RegisterResourceManager(
            si.RegisterResourceManagerRequest(rmID=rm_id, config=config)
        )
        self.outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.sent = 0
        self.acknowledgements: queue.SimpleQueue[int] = queue.SimpleQueue()
        threading.Thread(target=self.follow, daemon=True).start()
        self.send([])

    def follow(self) -> None:
        try:
            for response in self.stub.UpdateAllocation(iter(self.outbox.get, None)):
                if response.acknowledged:
                    self.acknowledgements.put(response.acknowledged)
                if victims := [it for it in response.released if it.terminationType > 1]:
                    releases = si.AllocationReleasesRequest(allocationsToRelease=victims)
                    self.outbox.put(si.AllocationRequest(rmID=self.id, releases=releases))
        except grpc.RpcError:
            self.outbox.put(None)

    def send(self, asks: list[Any], releases: Any = None) -> None:
        self.sent += 1
        self.outbox.put(
            si.AllocationRequest(
                rmID=self.id, allocations=asks, releases=releases, sequence=self.sent
            )
        )
        assert self.acknowledgements.get(timeout=DEADLINE_SECONDS) == self.sent

    def nodes(
        self,
        names: Iterable[str],
        capacity: Amounts,
        labels: dict[str, str] | None = None,
        action: int = si.NodeInfo.CREATE,
        taints: Iterable[Any] = (),
    ) -> None:
        traits = si.NodeTraits(labels=labels or {}, taints=taints)
        more = {"action": action, "schedulableResource": resource(capacity), "traits": traits}
        nodes = [si.NodeInfo(nodeID=name, **more) for name in names]
        for response in self.stub.UpdateNode(iter([si.NodeRequest(rmID=self.id, nodes=nodes)])):
            assert not response.rejected, response.rejected

    def applications(self, **changes: Any) -> list[Any]:
        """Returns the rejections."""
        responses = self.stub.UpdateApplication(
            iter([si.ApplicationRequest(rmID=self.id, **changes)])
        )
        return [rejection for response in responses for rejection in response.rejected]

    def add(self, names: Iterable[str], queue: str, **more: Any) -> list[Any]:
        more = {"queueName": queue, "ugi": si.UserGroupInformation(user="ana"), **more}
        return self.applications(
            new=[si.AddApplicationRequest(applicationID=it, **more) for it in names]
        )

    def remove(self, name: str) -> None:
        assert not self.applications(remove=[si.RemoveApplicationRequest(applicationID=name)])

    def submit(
        self,
        name: str,
        queue: str,
        tasks: int,
        each: Amounts,
        user: str = "ana",
        whole: bool = False,
        **more: Any,
    ) -> None:
        total = {key: amount * tasks for key, amount in each.items()} if whole else {}
        owner = si.UserGroupInformation(user=user)
        assert not self.add([name], queue, ugi=owner, minResources=resource(total))
        policy = si.PreemptionPolicy(allowPreemptSelf=True, allowPreemptOther=True)
        more |= {"resourcePerAlloc": resource(each), "preemptionPolicy": policy}
        keys = [f"{name}-{index}" for index in range(tasks)]
        self.send([si.Allocation(allocationKey=key, applicationID=name, **more) for key in keys])


QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 100ms}
        queues:
          - name: analytics
            resources: {guaranteed: {vcore: 800, memory: 3Ti}, max: {vcore: 1600, memory: 7Ti}}
            queues:
              - name: adhoc
                resources: {max: {vcore: 400}}
              - name: etl
                resources: {guaranteed: {vcore: 600, memory: 2Ti}}
          - name: ml
            resources: {guaranteed: {vcore: 1000, memory: 6Ti, nvidia.com/gpu: 128}}
            queues:
              - name: research
                resources: {guaranteed: {vcore: 300, nvidia.com/gpu: 48}}
              - name: serving
                resources: {guaranteed: {vcore: 400, nvidia.com/gpu: 64}}
          - name: web
            resources: {guaranteed: {vcore: 1200, memory: 3Ti}, max: {vcore: 2000, memory: 6Ti}}
"""


def busy_day(server: Server) -> Shim:
    """A cluster with borrowing, a queue at its max, a gated job and preemptions."""
    shim = Shim(server, "production", QUEUES)
    chance = random.Random(1)
    zones = {"a": range(1, 61), "b": range(61, 121)}
    for zone, numbers in zones.items():
        shim.nodes([f"cpu-{n}" for n in numbers], size(32, 128), {"zone": zone})
    shim.nodes([f"gpu-{n}" for n in range(1, 21)], size(64, 512, 8), {"gpu": "large"})
    shim.nodes(["cpu-121", "cpu-122"], size(32, 128), action=si.NodeInfo.CREATE_DRAIN)
    shim.submit("ablation-sweep", "root.ml.research", 32, size(16, 128, 4), "mei")
    shim.submit("ranker", "root.ml.serving", 8, size(16, 96, 4), "deploy")
    for name in "checkout", "search", "storefront", "accounts", "images":
        each = size(chance.choice([5, 7, 9]), chance.choice([12, 20]))
        shim.submit(name, "root.web", chance.randint(24, 40), each, "deploy")
    for name in "orders-daily", "clickstream", "ledger":
        shim.submit(name, "root.analytics.etl", chance.randint(14, 20), size(18, 56), "etl", True)
    shim.submit("churn-report", "root.analytics.adhoc", 44, size(12, 40), "ravi")
    shim.submit("speech", "root.ml.serving", 4, size(16, 96, 4), "deploy")
    wait_for(lambda: server.get("ui/events?shim=production&show=preempted")["total"] >= 4)
    shim.submit("pretrain-13b", "root.ml.research", 8, size(48, 384, 8), "mei", True)
    return shim
