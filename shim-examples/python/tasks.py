"""Runs the processes of tasks."""

import asyncio
import contextlib
import os
import signal
from dataclasses import dataclass, field

from jobs import Job
from si.v1 import si_pb2 as si

# The time between SIGTERM and SIGKILL.
GRACE_SECONDS = 5


@dataclass
class Task:
    """One attempt at one copy of a job. It waits for room until it has a runner."""

    job: Job
    index: int
    attempt: int = 1
    runner: asyncio.Task[None] | None = None
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    # The scheduler's release, to send back once the process is gone.
    release: si.AllocationRelease | None = None
    # What the next attempt runs, if this one is stopped or is a service's. None is nothing.
    successor: Job | None = field(init=False)

    def __post_init__(self) -> None:
        self.successor = self.job

    @property
    def key(self) -> str:
        return f"{self.job.name}/{self.index}/{self.attempt}"

    def __str__(self) -> str:
        return f"{self.job.name}/{self.index}"

    async def pause(self, seconds: float) -> None:
        """Returns early if the task is stopped."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.stop.wait(), seconds)


async def execute(task: Task, command: list[str], timeout: float | None = None) -> int | None:
    """Returns the exit status, or None if the task was stopped or the time ran out."""
    variables = {"ALLOT_JOB": task.job.name, "ALLOT_TASK": str(task.index)}
    if task.job.payload is not None:
        variables["ALLOT_PAYLOAD"] = task.job.payload
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.DEVNULL,
        env=os.environ | variables,
        start_new_session=True,
    )
    exited, stopped = asyncio.create_task(process.wait()), asyncio.create_task(task.stop.wait())
    await asyncio.wait([exited, stopped], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()
    status = process.returncode
    # The whole group goes, since a child left behind would use room that is given back.
    for number in signal.SIGTERM, signal.SIGKILL:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        await asyncio.wait([exited], timeout=GRACE_SECONDS)
    await exited
    return status
