from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from cluster import DEADLINE_SECONDS, Serve, Server, busy_day, launch

expect.set_options(timeout=DEADLINE_SECONDS * 1000)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails the test on a script error, a dialog, or a request to another host."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(DEADLINE_SECONDS * 1000)
    faults: list[object] = []
    hosts = set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("dialog", lambda dialog: dialog.dismiss())
    page.on("console", lambda line: faults.append(line.text) if "Policy" in line.text else None)
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    yield page
    page.close()
    assert faults == []
    # A file has no host.
    assert len(hosts) == 1 and hosts.pop().split(":")[0] in ("127.0.0.1", "")


@pytest.fixture
def serve(tmp_path: Path) -> Iterator[Serve]:
    servers: list[Server] = []

    def serve(*flags: str | Path, subcommand: str = "serve") -> Server:
        folder = tmp_path / f"server-{len(servers)}"
        folder.mkdir()
        servers.append(Server(folder, *flags, subcommand=subcommand))
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def busy(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    server = Server(tmp_path_factory.mktemp("busy"))
    try:
        busy_day(server)
        yield server
    finally:
        server.stop()
