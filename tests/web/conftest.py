import pytest
from playwright.sync_api import expect, sync_playwright

from cluster import DEADLINE_SECONDS, Server, busy_day, launch

expect.set_options(timeout=DEADLINE_SECONDS * 1000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog, or a request to another host."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(DEADLINE_SECONDS * 1000)
    faults, hosts = [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
    yield page
    page.close()
    assert faults == []
    assert len(hosts) == 1 and hosts.pop().startswith("127.0.0.1:")


@pytest.fixture
def serve(tmp_path):
    servers = []

    def serve(*flags):
        servers.append(Server(tmp_path, *flags))
        return servers[-1]

    yield serve
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def busy(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("busy"))
    try:
        busy_day(server)
        yield server
    finally:
        server.stop()
