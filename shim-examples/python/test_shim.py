"""Runs the shim against the real server, whose path is in ALLOT_BINARY."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trustme

from jobs import Job
from servers import Servers
from shim import GiveUp, Shim, Stale
from si.v1 import si_pb2 as si

HERE = Path(__file__).parent
DEADLINE_SECONDS = 60
QUEUES = """
partitions:
  - queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 100ms}
        queues:
          - name: batch
          - name: small
            resources: {max: {vcore: 0.5}}
          - name: web
            resources: {guaranteed: {vcore: %d}}
"""
# Says that it has started, and ends when the test creates the file `go`.
WAIT = "echo $ALLOT_JOB $$ >> started; until [ -e go ]; do sleep 0.05; done"


def wait_for(condition):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.address = "127.0.0.1:0"

    def start(self, log, *command):
        with (self.folder / log).open("w") as output:
            process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        self.processes.append(process)
        return process

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def serve(self, queues=None, more=(), log="server.log"):
        flags = ["--listen", self.address, "--http", "127.0.0.1:0", "--log-format", "json"]
        if queues:
            (self.folder / "queues.yaml").write_text(queues)
            flags += ["--config", "queues.yaml"]
        self.server = self.start(log, os.environ["ALLOT_BINARY"], "serve", *flags, *more)

        def listening():
            lines = map(json.loads, self.read(log).split("\n")[:-1])
            return next((line["grpc"] for line in lines if "grpc" in line), None)

        self.address = wait_for(listening)

    def shim(self, *jobs, flags=(), log="shim.log"):
        (self.folder / "jobs.toml").write_text("".join(jobs))
        flags = ["--server", self.address, "--resource", "vcore=1", *flags]
        return self.start(log, sys.executable, HERE / "shim.py", "jobs.toml", *flags)

    def started(self):
        return [line.split()[0] for line in self.read("started").splitlines()]

    def assert_gone(self, start):
        with pytest.raises(ProcessLookupError):
            os.kill(int(self.read("started").splitlines()[start].split()[1]), 0)

    def go(self):
        (self.folder / "go").touch()


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.go()
    for process in reversed(cluster.processes):
        process.terminate()
        process.send_signal(signal.SIGCONT)
        process.wait(DEADLINE_SECONDS)
    print(cluster.read("shim.log"), cluster.read("server.log"))
    assert "Traceback" not in cluster.read("shim.log")


def job(name, command, more=""):
    return f"[[job]]\nname = {json.dumps(name)}\ncommand = {json.dumps(command)}\n{more}\n"


def test_the_example_runs(cluster):
    cluster.serve()
    assert cluster.shim((HERE / "jobs.toml").read_text()).wait(DEADLINE_SECONDS) == 0
    log = cluster.read("shim.log")
    assert all(f"hello from {index}\n" in log for index in range(4))
    assert log.index("urgent/0: exited with 0") < log.index("greet/0: started")


def test_tasks_take_turns_on_a_full_node(cluster):
    cluster.serve()
    command = "mkdir busy && echo $ALLOT_TASK >> done && sleep 0.1 && rmdir busy"
    assert cluster.shim(job("a", command, "count = 5")).wait(DEADLINE_SECONDS) == 0
    assert cluster.read("done").split() == list("01234")


@pytest.mark.parametrize(
    ("command", "more", "message"),
    [
        ("exit 3", "queue = 'batch'", "bad/0: exited with 3"),
        (["./missing"], "queue = 'batch'", "bad/0: cannot start"),
        ("true", "queue = 'missing'", "root.missing does not exist"),
        ("true", "queue = 'batch'\nresources.vcore = 2", "bad: can never run"),
        ("true", "queue = 'batch'\nresources.gpu = 1", "bad: can never run"),
        ("true", "queue = 'small'", "bad: can never run"),
    ],
)
def test_a_bad_job_fails_the_run_and_the_others_go_on(cluster, command, more, message):
    cluster.serve(QUEUES % 0)
    shim = cluster.shim(job("bad", command, more), job("good", "true", "queue = 'batch'"))
    assert shim.wait(DEADLINE_SECONDS) == 1
    assert message in cluster.read("shim.log")
    assert "1 of 2 jobs succeeded" in cluster.read("shim.log")


def test_a_restart_of_the_server_neither_loses_nor_repeats_work(cluster):
    cluster.serve()
    shim = cluster.shim(job("a", f"mkdir busy && {{ {WAIT}; }} && rmdir busy", "count = 2"))
    wait_for(cluster.started)
    for registrations, stop in (2, "kill"), (3, "terminate"):
        getattr(cluster.server, stop)()
        cluster.server.wait()
        cluster.serve()
        wait_for(lambda n=registrations: cluster.read("shim.log").count("registered as") >= n)
    cluster.go()
    assert shim.wait(DEADLINE_SECONDS) == 0
    assert cluster.started() == ["a", "a"]


def test_a_preempted_task_is_killed_and_runs_again(cluster):
    cluster.serve(QUEUES % 0)
    shim = cluster.shim(
        job("batch", f"trap '' TERM; {WAIT}", "queue = 'batch'"),
        job("web", WAIT, "queue = 'web'"),
    )
    assert wait_for(cluster.started) == ["batch"]
    (cluster.folder / "next.yaml").write_text(QUEUES % 1)
    (cluster.folder / "next.yaml").rename(cluster.folder / "queues.yaml")
    wait_for(lambda: cluster.started() == ["batch", "web"])
    cluster.assert_gone(0)
    cluster.go()
    assert shim.wait(DEADLINE_SECONDS) == 0
    assert cluster.started() == ["batch", "web", "batch"]


def test_a_stopped_shim_leaves_no_process(cluster):
    cluster.serve()
    shim = cluster.shim(job("a", WAIT, "count = 2"))
    wait_for(cluster.started)
    shim.terminate()
    assert shim.wait(DEADLINE_SECONDS) == 1
    assert cluster.started() == ["a"]
    cluster.assert_gone(0)


def test_the_shim_gives_up_on_a_server_that_stays_away(cluster):
    cluster.serve()
    shim = cluster.shim(job("a", WAIT), flags=["--patience", "10"])
    wait_for(cluster.started)
    cluster.server.kill()
    assert shim.wait(DEADLINE_SECONDS) == 1
    assert "no server for 10 s" in cluster.read("shim.log")
    cluster.assert_gone(0)


def test_the_shim_yields_to_another_with_its_id(cluster):
    cluster.serve()
    first = cluster.shim(job("a", WAIT))
    wait_for(cluster.started)
    second = cluster.shim(job("b", WAIT), log="second.log")
    assert first.wait(DEADLINE_SECONDS) == 1
    cluster.go()
    assert second.wait(DEADLINE_SECONDS) == 0


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_the_shim_fails_over_and_replays(cluster, fault):
    cluster.serve()
    first, first_address = cluster.server, cluster.address
    cluster.address = "127.0.0.1:0"
    cluster.serve(log="second.log")
    cluster.address = f"{first_address}, {cluster.address}"
    shim = cluster.shim(job("a", f"mkdir busy && {{ {WAIT}; }} && rmdir busy", "count = 2"))
    wait_for(cluster.started)
    first.send_signal(fault)
    wait_for(lambda: cluster.read("shim.log").count("registered as") == 2)
    cluster.go()
    assert shim.wait(DEADLINE_SECONDS) == 0
    assert cluster.started() == ["a", "a"]


def test_answers_of_an_older_epoch_are_dropped(cluster):
    cluster.serve()
    touch = ["touch", str(cluster.folder / "started")]
    shim = Shim("python", {"vcore": 1}, [Job("a", touch, 1, 0, "root.default", {"vcore": 1})])
    shim.epoch = 2**63
    with pytest.raises(Stale):
        shim.handle(si.AllocationResponse(new=[si.Allocation(allocationKey="a/0/1")], epoch=1))
    with pytest.raises(GiveUp, match="no server"):
        asyncio.run(shim.run(Servers([cluster.address]), patience=1))
    assert not (cluster.folder / "started").exists()


IDENTITIES = """
identities:
  - {name: by-token, role: shim, rmID: python, tokenFile: token}
  - {name: by-certificate, role: shim, rmID: python, certificate: shim.test}
"""


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--token-file token", 0, "1 of 1 jobs succeeded"),
        ("--cert shim.pem --key shim.pem", 0, "1 of 1 jobs succeeded"),
        ("", 1, "UNAUTHENTICATED"),
        ("--token-file token --id other", 1, "PERMISSION_DENIED"),
        ("--token-file token --ca other-ca.pem --patience 1", 1, "andshake"),
        ("--token-file missing", 1, "No such file"),
        ("--cert shim.pem", 2, "--cert and --key go together"),
    ],
)
def test_the_shim_proves_who_it_is(cluster, flags, status, message):
    folder, ca = cluster.folder, trustme.CA()
    ca.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    for name in "server", "shim":
        issued = ca.issue_cert(f"{name}.test")
        issued.private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")
    (folder / "token").write_text("a-token-for-this-test\n")
    (folder / "identities.yaml").write_text(IDENTITIES)
    tls = "--tls-cert server.pem --tls-key server.pem --tls-client-ca ca.pem"
    cluster.serve(more=f"{tls} --identities identities.yaml".split())
    flags = f"--ca ca.pem --server-name server.test {flags}".split()
    assert cluster.shim(job("a", "true"), flags=flags).wait(DEADLINE_SECONDS) == status
    assert message in cluster.read("shim.log")
    assert "a-token-for-this-test" not in cluster.read("shim.log")
