"""Reads a jobs file."""

import math
import re
import tomllib
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

MAX_FILE_BYTES = 4 << 20
MAX_TASKS = 100_000
KEYS = ("name", "command", "count", "priority", "queue", "resources", "payload", "ready")
UNITS = (
    {"": 1}
    | {suffix: 1000**power for power, suffix in enumerate("kMGTPE", 1)}
    | {f"{suffix}i": 1024**power for power, suffix in enumerate("KMGTPE", 1)}
)


@dataclass(frozen=True)
class Job:
    """An application that runs `count` copies of a command."""

    name: str
    command: list[str]
    count: int
    priority: int
    queue: str
    resources: dict[str, int]
    # With one it is a service: its tasks start again when they end, and can be rolled.
    payload: str | None = None
    ready: list[str] | None = None


def parse_quantity(resource: str, text: str) -> int:
    """Returns wire units, rounded up: vcore in thousandths of a core, memory in bytes."""
    units = {"": 1000, "m": 1} if resource == "vcore" else UNITS
    match = re.fullmatch(r"([0-9]{0,30}\.?[0-9]{1,30}) *([A-Za-z]*)", text.strip())
    if not match or match[2] not in units:
        examples = "2, 0.5 or 500m" if resource == "vcore" else "2, 2G or 1.5Gi"
        raise ValueError(f"{resource}: {text!r} is not an amount such as {examples}")
    amount = math.ceil(Fraction(match[1]) * units[match[2]])
    if amount >= 2**63:
        raise ValueError(f"{resource}: {text!r} is too large")
    return amount


def read_jobs(path: Path) -> list[Job]:
    """Raises OSError, or a ValueError that names the job and the cause."""
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    try:
        document = tomllib.loads(data.decode("utf-8-sig"), parse_float=Decimal)
    except RecursionError:
        raise ValueError("the file is nested too deeply") from None
    tables = document.pop("job", None)
    if document or not tables or not isinstance(tables, list):
        raise ValueError("expected one or more [[job]] tables, and nothing else")
    jobs: dict[str, Job] = {}
    for number, table in enumerate(tables, 1):
        try:
            job = read_job(table)
            if jobs.setdefault(job.name, job) is not job:
                raise ValueError(f"there is already a job named {job.name!r}")
        except ValueError as error:
            raise ValueError(f"job {number}: {error}") from None
    if sum(job.count for job in jobs.values()) > MAX_TASKS:
        raise ValueError(f"the counts add up to more than the limit of {MAX_TASKS}")
    return list(jobs.values())


def read_job(table: object) -> Job:
    match table:
        case dict() if unknown := [key for key in table if key not in KEYS]:
            raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(KEYS)}")
        case dict() if "ready" in table and "payload" not in table:
            raise ValueError("ready: only a service has one, so give it a payload")
        case dict():
            return Job(
                name=read_text(table, "name", ""),
                command=read_command("command", table.get("command")),
                count=read_integer(table, "count", 1, range(1, MAX_TASKS + 1)),
                priority=read_integer(table, "priority", 0, range(-(2**31), 2**31)),
                queue=read_text(table, "queue", "root.default"),
                resources=read_resources(table.get("resources", {})),
                payload=read_text(table, "payload", "") if "payload" in table else None,
                ready=read_command("ready", table["ready"]) if "ready" in table else None,
            )
    raise ValueError("expected a [[job]] table")


def read_text(table: dict[str, Any], key: str, default: str) -> str:
    text = table.get(key, default)
    if isinstance(text, str) and 0 < len(text) <= 200 and min(text) >= " ":
        return text
    raise ValueError(f"{key}: expected 1 to 200 characters in quotes")


def read_integer(table: dict[str, Any], key: str, default: int, allowed: range) -> int:
    text = str(table.get(key, default)).strip()
    if re.fullmatch(r"[-+]?[0-9]{1,20}", text) and int(text) in allowed:
        return int(text)
    raise ValueError(f"{key}: {text!r} is not a whole number from {allowed[0]} to {allowed[-1]}")


def read_command(key: str, command: object) -> list[str]:
    match command:
        case str() if command.strip():
            return ["/bin/sh", "-c", command]
        case [_, *_] if all(isinstance(word, str) for word in command):
            return [str(word) for word in command]
    raise ValueError(f"{key}: expected a shell command, or a list of strings")


def read_resources(table: object) -> dict[str, int]:
    match table:
        case {"cpu": _}:
            raise ValueError("resources: cores are called vcore, not cpu")
        case dict():
            amounts = {"vcore": 1} | table
            return {name: parse_quantity(name, str(amount)) for name, amount in amounts.items()}
    raise ValueError('resources: expected a table such as { vcore = 2, memory = "1Gi" }')
