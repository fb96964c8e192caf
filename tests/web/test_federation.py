"""A router's page in Chromium."""

import json

from playwright.sync_api import expect

from cluster import Server


def test_members_show_their_state_load_and_weight(page, busy, tmp_path):
    server, shim = f"http://{busy.grpc}", busy.get("ui/status")["shim"]["id"]
    members = [
        {"name": "east", "server": server, "shim": shim},
        {"name": "west", "server": server, "shim": "<b>gone</b>"},
    ]
    settings = {"minPending": 0, "maxPending": 1, "minWeight": 0.25, "pollTimeout": "60s"}
    config = tmp_path / "federation.yaml"
    config.write_text(json.dumps({"members": members, **settings}))
    router = Server(tmp_path, "--config", config, "--data-dir", tmp_path, subcommand="federate")
    try:
        page.goto(router.url)
        pending = router.get("v1/weights")["members"][0]["pending"]
        east, west, why = (page.locator("tbody tr").nth(row).locator("td") for row in range(3))
        expect(east).to_contain_text(["east", "up", str(pending), "0.25"])
        expect(west).to_contain_text(["west", "down", "0", "0.00", "never"])
        expect(why).to_contain_text(["west", "<b>gone</b>"])
    finally:
        router.stop()
