"""Times the page, and a shim's round trips during the largest queries."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from cluster import Server, Shim, launch, resource, size, wait_for
from si.v1 import si_pb2 as si

NODES, APPLICATIONS, ASKS_EACH, SECONDS = 10_000, 20_000, 5, 4
LEAVES = 100
QUEUES = f"""
partitions: [{{queues: [{{name: root, submitacl: "*", queues: [
  {", ".join(f"{{name: q{n}}}" for n in range(LEAVES))}
]}}]}}]
"""
ROUTES = [
    "ws/v1/partition/default/nodes",
    "ws/v1/partition/default/applications/active",
    "ws/v1/partition/default/application/wide",
    "ws/v1/partition/default/usage/users",
    "ws/v1/scheduler/healthcheck",
    "metrics",
    "ui/nodes",
    "ui/applications?q=fit",
    f"ui/application?id=app-{APPLICATIONS - 1}",
]


def fill(server: Server) -> Shim:
    """80,000 asks run. 20,000 more wait, and so do the 100,000 of one application."""
    shim = Shim(server, "rm", QUEUES)
    shim.nodes([f"node-{n}" for n in range(NODES)], size(32, 128), {"zone": "a"})
    user = si.UserGroupInformation(user="ana")
    applications = [
        si.AddApplicationRequest(applicationID=f"app-{n}", queueName=f"q{n % LEAVES}", ugi=user)
        for n in range(APPLICATIONS)
    ]
    list(shim.stub.UpdateApplication(iter([si.ApplicationRequest(rmID="rm", new=applications)])))
    each = resource(size(4, 8))
    shim.send(
        [
            si.Allocation(allocationKey=f"{n}-{k}", applicationID=f"app-{n}", resourcePerAlloc=each)
            for n in range(APPLICATIONS)
            for k in range(ASKS_EACH)
        ]
    )
    wait_for(lambda: server.get("ui/status")["partition"]["allocations"] == 8 * NODES)
    shim.submit("wide", "root.q0", 100_000, size(4, 8))
    # The reservations for those that wait are made after two seconds.
    time.sleep(5)
    return shim


def round_trips(shim: Shim, url: str | None) -> str:
    """Each passes through the engine's thread, as an ask does, while curl repeats the query."""
    waits, fetches = [], 0
    curl: subprocess.Popen[bytes] | None = None
    started = time.monotonic()
    while time.monotonic() - started < SECONDS or (curl and curl.poll() is None):
        if url and time.monotonic() - started < SECONDS and (not curl or curl.poll() is not None):
            assert not curl or curl.returncode == 0
            curl = subprocess.Popen(["curl", "-fsS", "--noproxy", "*", "-o", "/dev/null", url])
            fetches += 1
        sent = time.perf_counter()
        shim.send([])
        waits.append(1000 * (time.perf_counter() - sent))
        time.sleep(0.001)
    each = f"{1000 * (time.monotonic() - started) / fetches:.0f}" if fetches else ""
    cuts = statistics.quantiles(waits, n=100)
    return f"{each} | {cuts[49]:.1f} | {cuts[98]:.1f} | {max(waits):.1f}"


def time_page(server: Server) -> None:
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(viewport={"width": 1280, "height": 800})
        loads = []
        for _ in range(5):
            page.goto("about:blank")
            page.goto(f"{server.url}#nodes")
            drawn = "document.querySelector('canvas')?.style.height && performance.now()"
            loads.append(page.wait_for_function(drawn).json_value())
        move = """canvas => {
            const started = performance.now();
            canvas.dispatchEvent(new KeyboardEvent('keydown', { key: 'ArrowRight' }));
            return performance.now() - started;
        }"""
        keys = [page.locator("canvas").evaluate(move) for _ in range(21)]
    print(f"heat map: {statistics.median(loads):.0f} ms to open,", end=" ")
    print(f"{statistics.median(keys):.0f} ms for a key")


with tempfile.TemporaryDirectory() as folder:
    server = Server(Path(folder), "--yunikorn-metrics")
    try:
        shim = fill(server)
        print("| Query | Takes, ms | Round trip: median | 99% | Longest |")
        print(f"| none | {round_trips(shim, None)} |")
        for route in ROUTES:
            print(f"| `/{route}` | {round_trips(shim, server.url + route)} |", flush=True)
        time_page(server)
    finally:
        server.stop()
