"""The simulator's report."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, expect

from browsing import assert_usable, card, rows
from cluster import DEADLINE_SECONDS

TEAMS = [f"team-{n}" for n in range(1, 15)]


def simulate(page: Page, folder: Path, workload: dict[str, Any], **queues: list[str]) -> None:
    """Each keyword names a queue file, and lists its leaves."""
    (folder / "w.yaml").write_text(json.dumps(workload))
    line = [os.environ["ALLOT_BINARY"], "simulate", "w.yaml"]
    for name, leaves in queues.items():
        root = {"name": "root", "submitacl": "*", "queues": [{"name": it} for it in leaves]}
        (folder / name).write_text(json.dumps({"partitions": [{"queues": [root]}]}))
        line += ["--config", name]
    subprocess.run(line, cwd=folder, check=True, timeout=DEADLINE_SECONDS)
    page.goto(next(folder.glob("report_*/report.html")).as_uri())


def test_a_short_burst_keeps_its_peak(page: Page, tmp_path: Path) -> None:
    job = {"resources": {"vcore": 1}, "runtime": "1m"}
    jobs = [{**job, "count": 1000}, {**job, "arrivals": {"start": "144h"}}]
    simulate(page, tmp_path, {"nodes": [{"resources": {"vcore": 128}}], "jobs": jobs})
    charts = card(page, "Use over time").get_by_role("figure")
    expect(charts).to_contain_text([re.compile("cores.*peak128mean.*capacity128"), "peak872mean"])
    expect(page.get_by_role("row", name="Duration")).to_have_text("Duration6d")
    expect(page.get_by_role("row", name="Longest wait")).to_have_text("Longest wait7m")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_comparison_warns_of_a_run_that_lost_jobs(page: Page, tmp_path: Path) -> None:
    job = {"queues": TEAMS, "count": 3, "resources": {"vcore": 1}, "runtime": "1h"}
    workload = {"nodes": [{"resources": {"vcore": 100}}], "jobs": [job]}
    simulate(page, tmp_path, workload, good=TEAMS, misspelt=["taem-1", *TEAMS[1:]])
    expect(page.get_by_role("alert")).to_contain_text("misspelt: 3 of 42 jobs never ran")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    waits = card(page, "Waits by queue")
    expect(rows(waits)).to_contain_text(["team-2good", "team-2misspelt", "team-10good"])
    waits.get_by_role("button", name="Completed").click(click_count=2)
    expect(rows(waits).first).to_contain_text("root.team-1misspelt0–")

    # The same pixels are the same axis.
    axis = (
        """canvas => String(canvas.getContext('2d').getImageData(0, 0, 30, canvas.height).data)"""
    )
    good, misspelt = (card(page, "Use over time").locator("canvas").nth(n) for n in range(2))
    expect(good).to_be_visible()
    assert good.evaluate(axis) == misspelt.evaluate(axis)

    queues = card(page, "against its guarantee")
    queues.get_by_role("button", name="Last").press("Enter")
    expect(queues.get_by_role("figure").last).to_contain_text("root.team-14")
    waits.get_by_role("link", name="root.team-7").first.press("Enter")
    expect(queues.get_by_role("figure").first).to_contain_text("root.team-7")
    expect(queues.get_by_role("figure").first).to_be_in_viewport()


def test_long_and_hostile_names_stay_whole_text(page: Page, tmp_path: Path) -> None:
    markup, queue = "</script><img src=x onerror=alert(1)>", "q" * 64
    each = {name: 1 for name in ["vcore", "constructor", "__proto__", markup, "e", "f", "g"]}
    job = {"name": "c" * 100, "queue": queue, "resources": each, "runtime": "1s"}
    jobs = [job, {**job, "name": markup, "resources": {"vcore": 30_000}}]
    workload = {"nodes": [{"resources": each | {"vcore": 20_000}}], "jobs": jobs}
    simulate(page, tmp_path, workload, one=[queue], two=[queue])
    expect(card(page, "never ran")).to_contain_text(markup)
    expect(card(page, "Use over time").get_by_role("figure")).to_have_count(2 * (len(each) + 1))
    expect(page.locator("main img")).to_have_count(0)
    assert_usable(page)
