import re
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from tests.conftest import VEDETTE
from tests.console.browsing import OFFLINE
from vedette import Detector
from vedette.console.app import application
from vedette.console.state import ConsoleState
from vedette.simulate.office import office_day
from vedette.store.store import Store

NOON = 1_800_014_400  # 2027-01-15

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def monday():
    return office_day(0).drop("label")


@pytest.fixture(scope="session")
def tuesday():
    return office_day(1, attacks=["scan", "flood", "beacon"]).drop("label")


@pytest.fixture(scope="session")
def _office(tmp_path_factory, monday, tuesday):
    folder = tmp_path_factory.mktemp("office")
    model = Detector.train(monday)
    model.save(folder / "office.vedette")
    with Store(folder / "state") as store:
        store.save(model.detect(tuesday))
    return folder


@pytest.fixture
def office(_office, tmp_path):
    """A folder with a simulated office's model, and the state that its second day left. Free to change."""
    return shutil.copytree(_office, tmp_path / "office")


@pytest.fixture
def console(office):
    with Store(office / "state") as store:
        yield ConsoleState(office / "office.vedette", store, office / "allow.toml")


@pytest.fixture
def scan(console):
    return next(record.incident for record in console.store.incidents() if record.incident.port_count > 100)


@pytest.fixture
def many(console, scan):
    """120 more incidents, an hour apart, the newest first."""
    incidents = [
        replace(
            scan, id=f"{n:012x}", start=NOON + 3600 * n, end=NOON + 3600 * n + 60, severity=1 + n % 3, cluster=n % 2
        )
        for n in reversed(range(120))
    ]
    for n, incident in enumerate(incidents):
        incident.sources = [f"172.16.{n % 4}.{n}"]
    console.store.save(incidents)
    return incidents


@pytest.fixture
def connect():
    """`connect(console)` is a client that has opened the printed address. Its paths are relative to the pages' root."""

    def connect(console):
        client = TestClient(application(console, "sesame"), base_url="http://127.0.0.1:8471")
        root = re.search(r'data-root="(.*?)"', client.get("/?token=sesame").text)[1]
        client.base_url = f"http://127.0.0.1:8471{root}"
        return client

    return connect


@pytest.fixture
def client(connect, console):
    return connect(console)


@pytest.fixture
def start():
    """`start("serve", ...)` runs the real command until the test ends. It gives the process, with its `address`."""

    @contextmanager
    def running(*arguments):
        command = [VEDETTE, *map(str, arguments), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                process.address = next((line.strip() for line in process.stdout if line.startswith("http")), None)
                assert process.address, process.stderr.read()
                yield process
            finally:
                process.terminate()

    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(running(*arguments))


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)


@pytest.fixture
def page(browser):
    """Any script error, dialog or breach of the content security policy fails the test."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield page
    assert not faults


@pytest.fixture
def browse(page):
    """`browse(console, "/label")` serves the console from a thread, and gives `page` there, with its `root`."""

    @contextmanager
    def serving(console):
        server = uvicorn.Server(uvicorn.Config(application(console, "sesame"), lifespan="off", log_config=None))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            server.should_exit = True
            thread.join()

    def browse(console, path):
        origin = stack.enter_context(serving(console))
        page.goto(f"{origin}{path}?token=sesame")
        page.root = origin + page.locator("body").get_attribute("data-root")
        return page

    with ExitStack() as stack:
        yield browse
