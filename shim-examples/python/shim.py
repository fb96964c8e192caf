"""Offers this machine to Allot as a node, and runs a file of jobs as they are allocated."""

import argparse
import asyncio
import contextlib
import getpass
import itertools
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from allot.v1 import admin_pb2, admin_pb2_grpc, rollouts_pb2, rollouts_pb2_grpc
from jobs import Job, parse_quantity, read_jobs
from servers import Link, Servers
from services import Services
from si.v1 import si_pb2 as si
from si.v1 import si_pb2_grpc
from tasks import Task, execute

ANSWER_SECONDS = 5
RETRY_SECONDS = 0.5
# Trying again would not help. ABORTED means that another shim has taken our id.
FATAL = {"ABORTED", "INVALID_ARGUMENT", "PERMISSION_DENIED", "UNAUTHENTICATED", "UNIMPLEMENTED"}
QUOTA_REASONS = {"queue_max", "user_limit", "group_limit"}

log = logging.getLogger("shim")


class GiveUp(Exception):
    """The shim cannot go on."""


class Stale(Exception):
    """An answer comes from a server that has been replaced."""


def resource(amounts: dict[str, int]) -> si.Resource:
    return si.Resource(resources={name: si.Quantity(value=n) for name, n in amounts.items()})


class Shim:
    """Holds the truth about what waits and what runs, which outlives any connection."""

    def __init__(self, rm_id: str, capacity: dict[str, int], jobs: list[Job]) -> None:
        self.rm_id = rm_id
        self.capacity = capacity
        self.node_id = socket.gethostname()
        tasks = (Task(job, index) for job in jobs for index in range(job.count))
        self.tasks = {task.key: task for task in tasks}
        self.services = Services(jobs)
        for task in self.tasks.values():
            self.announce(task)
        self.attempts = itertools.count(2)
        self.failed: set[str] = set()
        self.abandoned: set[str] = set()
        self.epoch = 0
        # Set while we are registered.
        self.link: Link | None = None
        self.finished = asyncio.Event()
        self.outbox: asyncio.Queue[si.AllocationRequest] = asyncio.Queue()

    async def run(self, servers: Servers, patience: float) -> None:
        """Returns when no work is left. However it ends, no process is left either."""
        connection = asyncio.create_task(self.stay_connected(servers, patience))
        connection.add_done_callback(lambda _: self.finished.set())
        try:
            await self.finished.wait()
            if connection.done():
                connection.result()
        finally:
            connection.cancel()
            self.abandoned.update(self.jobs().keys() - self.services.jobs.keys())
            for task in self.tasks.values():
                task.successor = None
                task.stop.set()
            await asyncio.gather(*(task.runner for task in self.tasks.values() if task.runner))
        if link := self.link:
            # Otherwise the server would go on showing our node.
            with contextlib.suppress(grpc.aio.AioRpcError):
                request = admin_pb2.RemoveShimRequest(shim=self.rm_id)
                admin = admin_pb2_grpc.AdminStub(link.channel)
                await admin.RemoveShim(request, timeout=ANSWER_SECONDS, metadata=link.metadata)
            await link.channel.close()

    async def stay_connected(self, servers: Servers, patience: float) -> None:
        """Tries the servers in turn. A standby answers UNAVAILABLE, like one that is down."""
        alone_since = time.monotonic()
        problems: dict[str, str] = {}
        for address in itertools.cycle(servers.addresses):
            try:
                link = servers.connect(address)
            except (OSError, ValueError) as error:
                raise GiveUp(error) from None
            try:
                await self.register(link)
                self.link = link
                await self.session(link)
                problem = "the stream ended"
            except Stale as error:
                problem = str(error)
            except grpc.aio.AioRpcError as error:
                if error.code().name in FATAL:
                    raise GiveUp(f"{error.code().name}: {error.details()}") from None
                problem = error.details() or error.code().name
            if self.link:
                self.link, alone_since = None, time.monotonic()
            await link.channel.close()
            if problems.get(address) != problem:
                log.warning("%s: %s", address, problem)
            problems[address] = problem
            if time.monotonic() - alone_since > patience:
                raise GiveUp(f"no server for {patience:g} s; is `allot serve` running?")
            await asyncio.sleep(RETRY_SECONDS)

    async def register(self, link: Link) -> None:
        # While we recover, nothing is placed on room that our running tasks hold.
        request = si.RegisterResourceManagerRequest(rmID=self.rm_id, recovering=True)
        response = await si_pb2_grpc.SchedulerStub(link.channel).RegisterResourceManager(
            request, timeout=ANSWER_SECONDS, metadata=link.metadata
        )
        self.check_epoch(response.epoch)
        self.epoch = response.epoch

    def check_epoch(self, epoch: int) -> None:
        """A leader that was paused may wake and go on talking after another has taken over."""
        if epoch < self.epoch:
            raise Stale(f"dropped an answer of epoch {epoch}, which is before {self.epoch}")

    async def session(self, link: Link) -> None:
        """Replays everything, and follows the scheduler until a stream ends."""
        scheduler, metadata = si_pb2_grpc.SchedulerStub(link.channel), link.metadata
        # The streams are not ordered against each other, so each verdict is awaited.
        node = si.NodeInfo(
            nodeID=self.node_id,
            action=si.NodeInfo.CREATE,
            schedulableResource=resource(self.capacity),
        )
        nodes = [si.NodeRequest(rmID=self.rm_id, nodes=[node])]
        async for node_verdicts in scheduler.UpdateNode(iter(nodes), metadata=metadata):
            self.check_epoch(node_verdicts.epoch)
            if node_verdicts.rejected:
                raise GiveUp(f"the node was rejected: {node_verdicts.rejected[0].reason}")
        applications = iter(self.applications())
        async for verdicts in scheduler.UpdateApplication(applications, metadata=metadata):
            self.check_epoch(verdicts.epoch)
            for rejected in verdicts.rejected:
                self.abandon(rejected.applicationID, rejected.reason)

        # What the last connection had not sent is part of the replay.
        self.outbox = asyncio.Queue()
        for task in self.tasks.values():
            task.release = None
            self.send(si.AllocationRequest(allocations=[self.allocation(task)]))
        self.send(si.AllocationRequest(recoveryComplete=True))
        log.info("registered as %s with %d tasks", self.rm_id, len(self.tasks))

        stream = scheduler.UpdateAllocation(self.requests(self.outbox), metadata=metadata)

        async def follow_allocations() -> None:
            async for response in stream:
                self.handle(response)

        work = [follow_allocations(), self.find_hopeless_jobs(link)]
        if self.services.jobs:
            work.append(self.follow_rollouts(link))
        workers = [asyncio.create_task(each) for each in work]
        try:
            await next(asyncio.as_completed(workers))
        finally:
            for worker in workers:
                worker.cancel()
            stream.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    async def follow_rollouts(self, link: Link) -> None:
        rollouts = rollouts_pb2_grpc.RolloutsStub(link.channel)
        stream = rollouts.Operate(self.services.requests(self.rm_id), metadata=link.metadata)
        try:
            async for response in stream:
                self.check_epoch(response.epoch)
                for rejected in response.rejected:
                    log.error("%s/%d: %s", rejected.application, rejected.instance, rejected.reason)
                for instruction in response.instructions:
                    self.obey(instruction)
        finally:
            self.services.outbox = None
            stream.cancel()

    def obey(self, instruction: rollouts_pb2.Instruction) -> None:
        """An instruction names the task that it replaces, so a repeat does nothing."""
        if instruction.application not in self.services.jobs:
            return
        wanted = self.services.wanted(instruction)
        task = self.services.tasks.get((instruction.application, instruction.instance))
        if not task:
            self.ask(wanted, instruction.instance)
        elif task.key == instruction.replaces:
            log.info("%s: stopping for rollout %s", task, instruction.rollout)
            task.successor = wanted
            task.stop.set()
            self.services.report(task, why="it is being stopped")
            if not task.runner:
                self.ask(wanted, task.index)
                self.give_back(task)

    def ask(self, job: Job | None, index: int) -> None:
        if job and job.name not in self.abandoned:
            task = Task(job, index, next(self.attempts))
            self.tasks[task.key] = task
            self.send(si.AllocationRequest(allocations=[self.allocation(task)]))
            self.announce(task)

    def announce(self, task: Task) -> None:
        if task.job.name in self.services.jobs:
            self.services.report(task, why="it waits for room")

    @staticmethod
    async def requests(
        outbox: asyncio.Queue[si.AllocationRequest],
    ) -> AsyncIterator[si.AllocationRequest]:
        while True:
            yield await outbox.get()

    def jobs(self) -> dict[str, Job]:
        return {task.job.name: task.job for task in self.tasks.values()} | self.services.jobs

    def applications(self) -> list[si.ApplicationRequest]:
        running = {task.job.name for task in self.tasks.values() if task.runner}
        requests = []
        for name, job in self.jobs().items():
            application = si.AddApplicationRequest(
                applicationID=name,
                queueName=job.queue,
                ugi=si.UserGroupInformation(user=getpass.getuser()),
                # The default configuration places by namespace. What runs must not be refused.
                tags={"namespace": job.queue, "application.create.force": str(name in running)},
            )
            requests.append(si.ApplicationRequest(rmID=self.rm_id, new=[application]))
        return requests

    def allocation(self, task: Task) -> si.Allocation:
        return si.Allocation(
            allocationKey=task.key,
            applicationID=task.job.name,
            resourcePerAlloc=resource(task.job.resources),
            priority=task.job.priority,
            instance=None if task.job.payload is None else task.index,
            nodeID=self.node_id if task.runner else "",
            preemptionPolicy=si.PreemptionPolicy(allowPreemptSelf=True, allowPreemptOther=True),
        )

    def send(self, request: si.AllocationRequest) -> None:
        request.rmID = self.rm_id
        self.outbox.put_nowait(request)

    def handle(self, response: si.AllocationResponse) -> None:
        self.check_epoch(response.epoch)
        for allocation in response.new:
            task = self.tasks.get(allocation.allocationKey)
            if task and not task.runner:
                task.runner = asyncio.create_task(self.run_task(task))
        # A release of a task that has just ended needs no answer: ours is on its way.
        for release in response.released:
            task = self.tasks.get(release.allocationKey)
            if task and release.terminationType != si.STOPPED_BY_RM:
                log.info("%s: %s", task, si.TerminationType.Name(release.terminationType))
                task.release = release
                task.stop.set()
        for rejected in response.rejectedAllocations:
            self.abandon(rejected.applicationID, f"rejected: {rejected.reason}")

    async def run_task(self, task: Task) -> None:
        log.info("%s: started", task)
        status = None
        try:
            if task.job.payload is None:
                status = await execute(task, task.job.command)
            else:
                await self.services.run(task)
        except (OSError, ValueError) as error:
            log.error("%s: cannot start: %s", task, error)
            status = 127
        if status is not None:
            log.info("%s: exited with %d", task, status)
            if status != 0:
                self.failed.add(task.job.name)
        else:
            self.ask(task.successor, task.index)
        self.give_back(task)

    def give_back(self, task: Task) -> None:
        release = task.release or si.AllocationRelease(
            applicationID=task.job.name, allocationKey=task.key, terminationType=si.STOPPED_BY_RM
        )
        releases = si.AllocationReleasesRequest(allocationsToRelease=[release])
        self.send(si.AllocationRequest(releases=releases))
        del self.tasks[task.key]
        self.services.forget(task)
        # A service that has no instances may be given some again.
        if not self.tasks and not self.services.jobs:
            self.finished.set()

    def abandon(self, name: str, reason: str) -> None:
        if name in self.abandoned:
            return
        log.error("%s: %s", name, reason)
        self.abandoned.add(name)
        self.services.jobs.pop(name, None)
        for task in [task for task in self.tasks.values() if task.job.name == name]:
            task.stop.set()
            if not task.runner:
                self.give_back(task)

    async def find_hopeless_jobs(self, link: Link) -> None:
        """While nothing runs, asks why. Our one node never grows, so too big is for ever."""
        admin = admin_pb2_grpc.AdminStub(link.channel)
        while True:
            await asyncio.sleep(1)
            if any(task.runner for task in self.tasks.values()):
                continue
            for name in self.jobs():
                with contextlib.suppress(grpc.aio.AioRpcError):
                    request = admin_pb2.ExplainRequest(shim=self.rm_id, application=name)
                    why = await admin.Explain(request, metadata=link.metadata)
                    if any(nodes.misfit == "too_small" for nodes in why.nodes) or (
                        why.reason in QUOTA_REASONS and why.shortfall.needed > why.shortfall.limit
                    ):
                        self.abandon(name, f"can never run: {why.summary}")


def offered(text: str) -> tuple[str, int]:
    name, _, amount = text.partition("=")
    try:
        return name, parse_quantity(name, amount)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=Path, help="a TOML file of [[job]] tables")
    parser.add_argument("--id", default="python", help="the rmID; default: %(default)s")
    parser.add_argument(
        "--resource",
        type=offered,
        action="append",
        default=[],
        metavar="NAME=AMOUNT",
        help="what the node offers; default: all cores and memory",
    )
    parser.add_argument(
        "--patience",
        type=float,
        default=60,
        metavar="SECONDS",
        help="how long to wait for an absent server; default: %(default)s",
    )
    Servers.add_flags(parser)
    args = parser.parse_args()
    try:
        servers = Servers.from_flags(args)
    except ValueError as error:
        parser.error(str(error))
    try:
        jobs = read_jobs(args.jobs)
    except (OSError, ValueError) as error:
        log.error("%s: %s", args.jobs, error)
        return 2

    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    capacity = {"vcore": 1000 * (os.cpu_count() or 1), "memory": memory} | dict(args.resource)
    shim = Shim(args.id, capacity, jobs)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        asyncio.get_running_loop().add_signal_handler(number, shim.finished.set)
    log.info("connecting to %s", args.server)
    try:
        await shim.run(servers, args.patience)
    except GiveUp as error:
        log.error("%s", error)
        shim.abandoned.update(shim.services.jobs)
    failed = shim.failed | shim.abandoned
    log.info("%d of %d jobs succeeded", len(jobs) - len(failed), len(jobs))
    return 1 if failed else 0


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    sys.exit(asyncio.run(main()))
