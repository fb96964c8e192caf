"""A router's page."""

import json
import re
from pathlib import Path

from playwright.sync_api import Page, expect

from browsing import assert_usable, rows
from cluster import GPU, Serve, Shim, size


def test_members_show_their_load_and_whether_it_is_old(
    page: Page, serve: Serve, tmp_path: Path
) -> None:
    servers = {"east": serve(), "west": serve()}
    for server, gpu in zip(servers.values(), [GPU, "amd.com/gpu"], strict=True):
        shim = Shim(server, "rm")
        shim.nodes(["n1"], size(4, 16) | {"acme.com/fpga": 1})
        shim.nodes(["g1", "g2", "g3", "g4"], {gpu: 4000})
        for name in "runs", "waits":
            shim.submit(name, "root.a", 1, size(3))
    members = [{"name": name, "server": f"http://{it.grpc}"} for name, it in servers.items()]
    members.append({**members[0], "name": "void", "shim": "<b>gone</b>"})
    settings = {"minPending": 0, "maxPending": 1, "minWeight": 0.25, "pollTimeout": "60s"}
    config = tmp_path / "federation.yaml"
    config.write_text(json.dumps({"members": members, **settings}))
    router = serve("--config", config, subcommand="federate")

    page.add_init_script("const { now } = Date; Date.now = () => now() + 3_600_000;")
    page.goto(router.url)
    east, void, west = (rows(page).nth(row).locator("td") for row in range(3))
    expect(east).to_contain_text(
        ["east", "up", "1", "0.25", f"{GPU}0 / 16,000", re.compile(r"^\d+s$")]
    )
    expect(west).to_contain_text(["west", "up", "amd.com/gpu0 / 16,000"])
    expect(void).to_contain_text(["void", re.compile("down.*<b>gone</b>"), "0.00", "never"])

    router.command("members", "drain", "west")
    servers["west"].stop()
    expect(west).to_contain_text([re.compile("it is drained; .+"), "–", "old figures, polled"])
    page.get_by_role("button", name="Member").click(click_count=2)
    expect(rows(page)).to_contain_text(["west", "void", "east"])
    assert_usable(page)
