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

import grpc

from si.v1 import si_pb2 as si
from si.v1 import si_pb2_grpc

DEADLINE_SECONDS = 90
GI = 1 << 30
GPU = "nvidia.com/gpu"


def wait_for(condition):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def launch(playwright):
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install chromium, or set CHROMIUM to its path"
    return playwright.chromium.launch(executable_path=path, args=flags)


def size(cores, gibibytes=0, gpus=0):
    amounts = {"vcore": int(cores * 1000), "memory": gibibytes * GI, GPU: gpus}
    return {name: amount for name, amount in amounts.items() if amount}


def resource(amounts):
    return si.Resource(resources={name: si.Quantity(value=n) for name, n in amounts.items()})


class Server:
    def __init__(self, folder, *flags, subcommand="serve"):
        log = folder / "server.log"
        ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-format", "json"]
        with log.open("w") as output:
            command = [os.environ["ALLOT_BINARY"], subcommand, *ports, *flags]
            self.process = subprocess.Popen(command, stdout=output, stderr=output)

        def listening():
            lines = map(json.loads, log.read_text().split("\n")[:-1])
            return next((line for line in lines if "grpc" in line), None)

        line = wait_for(listening)
        self.grpc, self.url = line["grpc"], f"http://{line['http']}/"

    def get(self, route):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url + route, timeout=DEADLINE_SECONDS) as response:
            return json.load(response)

    def stop(self):
        self.process.kill()
        self.process.wait()


class Shim:
    """Confirms every release at once, and never ends a task."""

    def __init__(self, server, rm_id, config):
        self.id = rm_id
        self.stub = si_pb2_grpc.SchedulerStub(grpc.insecure_channel(server.grpc))
        self.stub.RegisterResourceManager(
            si.RegisterResourceManagerRequest(rmID=rm_id, config=config)
        )
        self.outbox = queue.SimpleQueue()
        self.sent = 0
        self.acknowledgements = queue.SimpleQueue()
        threading.Thread(target=self.follow, daemon=True).start()
        self.send([])

    def follow(self):
        try:
            for response in self.stub.UpdateAllocation(iter(self.outbox.get, None)):
                if response.acknowledged:
                    self.acknowledgements.put(response.acknowledged)
                if victims := [it for it in response.released if it.terminationType > 1]:
                    releases = si.AllocationReleasesRequest(allocationsToRelease=victims)
                    self.outbox.put(si.AllocationRequest(rmID=self.id, releases=releases))
        except grpc.RpcError:
            self.outbox.put(None)

    def send(self, asks):
        self.sent += 1
        self.outbox.put(si.AllocationRequest(rmID=self.id, allocations=asks, sequence=self.sent))
        assert self.acknowledgements.get(timeout=DEADLINE_SECONDS) == self.sent

    def nodes(self, names, capacity, labels=None, action=si.NodeInfo.CREATE):
        traits = si.NodeTraits(labels=labels or {})
        more = {"action": action, "schedulableResource": resource(capacity), "traits": traits}
        nodes = [si.NodeInfo(nodeID=name, **more) for name in names]
        for response in self.stub.UpdateNode(iter([si.NodeRequest(rmID=self.id, nodes=nodes)])):
            assert not response.rejected, response.rejected

    def submit(self, name, queue, tasks, each, user="ana", whole=False):
        total = {key: amount * tasks for key, amount in each.items()} if whole else {}
        application = si.AddApplicationRequest(
            applicationID=name,
            queueName=queue,
            ugi=si.UserGroupInformation(user=user),
            minResources=resource(total),
        )
        request = si.ApplicationRequest(rmID=self.id, new=[application])
        for response in self.stub.UpdateApplication(iter([request])):
            assert not response.rejected, response.rejected
        policy = si.PreemptionPolicy(allowPreemptSelf=True, allowPreemptOther=True)
        more = {"resourcePerAlloc": resource(each), "preemptionPolicy": policy}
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


def busy_day(server):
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
