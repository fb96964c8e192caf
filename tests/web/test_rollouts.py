"""The page's tab of rollouts, over the store's fixture."""

import shutil
from pathlib import Path

from playwright.sync_api import expect


def test_rollouts_are_listed_with_their_history_even_without_a_shim(page, serve, tmp_path):
    shutil.copy(Path(__file__).parent / "format-1.redb", tmp_path / "rollouts.redb")
    server = serve("--data-dir", tmp_path, "--rollout-history-age", "200y")
    page.goto(f"{server.url}#rollouts")
    active = page.get_by_role("row", name="active")
    expect(active).to_contain_text("0 of 4 updated, 1 under way")
    expect(active).to_contain_text('Waiting for the shim "rm"')

    page.get_by_role("link", name="ended").click()
    details = page.get_by_role("complementary")
    expect(details).to_contain_text("ticket=änderung-7")
    expect(details.get_by_role("row", name="attempt failed")).to_contain_text("by allot")

    page.get_by_role("button", name="Ended", exact=True).click()
    expect(active).to_have_count(0)
