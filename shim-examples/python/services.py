"""Services: jobs whose tasks are the instances that a rollout replaces."""

import asyncio
import dataclasses
import logging
from collections.abc import AsyncIterator

from allot.v1 import rollouts_pb2 as pb
from jobs import Job
from tasks import Task, execute

PROBE_EVERY_SECONDS = 0.5
PROBE_TIMEOUT_SECONDS = 5
RESTART_AFTER_SECONDS = 1

log = logging.getLogger("shim")


class Services:
    """Knows each instance's task and health, and tells the server of every change."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = {job.name: job for job in jobs if job.payload is not None}
        self.tasks: dict[tuple[str, int], Task] = {}
        self.reports: dict[tuple[str, int], pb.InstanceReport] = {}
        self.outbox: asyncio.Queue[pb.InstanceReport] | None = None

    async def requests(self, rm_id: str) -> AsyncIterator[pb.OperateRequest]:
        """A new stream knows nothing, so it begins with every instance."""
        outbox = self.outbox = asyncio.Queue()
        for report in list(self.reports.values()):
            yield pb.OperateRequest(shim=rm_id, instances=[report])
        yield pb.OperateRequest(shim=rm_id, complete=True)
        while True:
            yield pb.OperateRequest(instances=[await outbox.get()])

    def send(self, report: pb.InstanceReport) -> None:
        if self.outbox is not None:
            self.outbox.put_nowait(report)

    def report(
        self, task: Task, healthy: bool = False, failed: bool = False, why: str = ""
    ) -> None:
        job = task.job
        report = pb.InstanceReport(
            application=job.name,
            instance=task.index,
            allocation_key=task.key,
            spec=pb.InstanceSpec(resources=job.resources, payload=job.payload or ""),
            healthy=healthy,
            failed=failed,
            message=why,
        )
        self.tasks[job.name, task.index] = task
        if self.reports.get((job.name, task.index)) != report:
            self.reports[job.name, task.index] = report
            self.send(report)

    def forget(self, task: Task) -> None:
        """The task has gone. So has its instance, unless another task has followed it."""
        instance = task.job.name, task.index
        if self.tasks.get(instance) is task:
            del self.tasks[instance], self.reports[instance]
            self.send(pb.InstanceReport(application=task.job.name, instance=task.index))

    def wanted(self, instruction: pb.Instruction) -> Job | None:
        """What an instruction has its instance run."""
        if not instruction.HasField("spec"):
            return None
        job, spec = self.jobs[instruction.application], instruction.spec
        resources = dict(spec.resources) or job.resources
        return dataclasses.replace(job, payload=spec.payload, resources=resources)

    async def run(self, task: Task) -> None:
        """Returns when the task's processes are gone, and the next may start."""
        prober = asyncio.create_task(self.probe(task))
        try:
            status = await execute(task, task.job.command)
            why = f"exited with {status}"
        except (OSError, ValueError) as error:
            why = f"cannot start: {error}"
        if not task.stop.is_set():
            log.warning("%s: %s", task, why)
            self.report(task, failed=True, why=why)
        await task.pause(RESTART_AFTER_SECONDS)
        task.stop.set()
        await prober

    async def probe(self, task: Task) -> None:
        while not task.stop.is_set():
            ready, status = task.job.ready, None
            try:
                status = await execute(task, ready, PROBE_TIMEOUT_SECONDS) if ready else 0
                why = "" if status == 0 else f"its ready command gave {status or 'no answer'}"
            except (OSError, ValueError) as error:
                why = f"its ready command cannot start: {error}"
            if task.stop.is_set() or self.reports[task.job.name, task.index].failed:
                return
            self.report(task, healthy=status == 0, why=why)
            if not ready:
                return
            await task.pause(PROBE_EVERY_SECONDS)
