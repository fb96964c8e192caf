"""Rolls real processes, with the real server and its command line."""

import os
import subprocess

import pytest

from jobs import read_jobs
from test_shim import DEADLINE_SECONDS, HERE, cluster, job, wait_for  # noqa: F401

SERVE = """echo $ALLOT_TASK:$ALLOT_PAYLOAD $$ >> started
test $ALLOT_PAYLOAD != crash && touch up-$ALLOT_TASK-$ALLOT_PAYLOAD && exec sleep 600"""
READY = (
    "test $ALLOT_PAYLOAD != deaf -a -e up-$ALLOT_TASK-$ALLOT_PAYLOAD && echo $ALLOT_TASK >> ready"
)
WEB = job("web", SERVE, f"count = 3\npayload = 'v1'\nready = '{READY}'\nresources.vcore = 0.25")
# It needs more than the service leaves, so it can only run in the service's room.
BACKLOG = job("batch", "echo batch >> started", "priority = -1\nresources.vcore = 0.5")


@pytest.fixture
def web(cluster):  # noqa: F811
    cluster.serve()
    cluster.process = cluster.shim(WEB, BACKLOG)
    # A second probe shows that the first was reported. Until then, the order would be a race.
    wait_for(lambda: all(cluster.read("ready").count(task) >= 2 for task in "012"))
    wait_for(lambda: rollout(cluster, "start", "web", "--payload", "v1").returncode == 0)
    return cluster


def command(web, *words):
    return [os.environ["ALLOT_BINARY"], "rollout", "--server", web.address, *words]


def rollout(web, *words):
    line = command(web, *words)
    return subprocess.run(
        line, check=False, capture_output=True, text=True, timeout=DEADLINE_SECONDS
    )


def roll(web, *flags):
    return rollout(web, "start", "web", "--healthy-for", "200ms", "--watch", *flags)


def test_processes_are_replaced_in_their_own_room(web):
    assert roll(web, "--payload", "v2", "--min-healthy", "2").returncode == 0
    assert web.started()[3:] == ["0:v2", "1:v2", "2:v2"]
    for old in range(3):
        web.assert_gone(old)
    assert roll(web, "--count", "1").returncode == 0
    wait_for(lambda: "batch" in web.started())
    assert roll(web, "--count", "2", "--resources", "vcore=0.5").returncode == 0
    assert web.started()[7:] == ["0:v2", "1:v2"]
    web.process.terminate()
    assert web.process.wait(DEADLINE_SECONDS) == 0
    web.assert_gone(8)


@pytest.mark.parametrize(
    ("payload", "cause"), [("crash", "exited with 1"), ("deaf", "its ready command gave 1")]
)
def test_a_bad_version_rolls_back(web, payload, cause):
    result = roll(web, "--payload", "v2", "--override", f"1:{payload}", "--deadline", "10s")
    assert result.returncode == 1 and "rolled-back" in result.stderr
    assert cause in result.stdout
    starts = list(dict.fromkeys(web.started()[3:]))
    assert starts == ["0:v2", f"1:{payload}", "1:v1", "0:v1"]


def test_a_rollout_outlasts_a_killed_server(web):
    flags = ["--payload", "v2", "--healthy-for", "1s", "--watch"]
    watch = web.start("watch.log", *command(web, "start", "web", *flags))
    wait_for(lambda: "1:v2" in web.started())
    web.server.kill()
    web.server.wait()
    web.serve()
    assert watch.wait(DEADLINE_SECONDS) == 0
    assert web.started()[3:] == ["0:v2", "1:v2", "2:v2"]


def test_the_example_rolls(cluster):  # noqa: F811
    cluster.serve()
    cluster.shim((HERE / "services.toml").read_text(), flags=["--resource", "vcore=4"])
    wait_for(lambda: cluster.read("shim.log").count(" runs v1") == 4)
    assert wait_for(lambda: "rolled-forward" in roll(cluster, "--payload", "v2").stdout)
    rollout(cluster, "start", "web", "--payload", "broken")
    wait_for(lambda: "instance 0 rolling-back" in rollout(cluster, "status", "web").stdout)


def test_only_a_service_has_a_health_check(tmp_path):
    (tmp_path / "jobs.toml").write_text(job("a", "true", "ready = 'true'"))
    with pytest.raises(ValueError, match="job 1: ready: only a service"):
        read_jobs(tmp_path / "jobs.toml")
