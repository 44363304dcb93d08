"""The real command, in a real browser."""

import csv
import io
import re
import socket
from dataclasses import replace

import httpx2
from playwright.sync_api import expect

from tests.console.browsing import MARKUP, press
from vedette import Detector, read
from vedette.store.store import Store


def test_labelling_a_real_log_changes_what_detect_reports(page, start, data, vedette, tmp_path):
    log, model = data / "scenarios" / "ctu-normal-40.conn.log.labeled", tmp_path / "host.vedette"
    Detector.train(read(log), label_budget=0).save(model)

    def flagged():
        return list(csv.DictReader(io.StringIO(vedette("detect", model, log, "--each", "--format", "csv").stdout)))

    before = flagged()
    page.goto(start("serve", model, "--state", tmp_path / "state").address)
    press(page, "2")
    first = page.locator(".headline").inner_text()
    press(page, "s")
    second = page.locator(".headline").inner_text()
    press(page, "n")
    press(page, "u")
    assert page.locator(".headline").inner_text() == second != first
    assert not Detector.load(model).holds_labels

    for _ in range(12):  # as its owner would: nobody outside has any business with this host
        if re.search("from [^;]*outside.* to ", page.locator(".headline").inner_text()):
            page.keyboard.press("a")
            page.keyboard.type("unasked")
            press(page, "Enter")
        else:
            press(page, "n")
    assert len(Detector.load(model).given) == 12
    assert not page.locator(".coverage b").inner_text().startswith("0")
    named = [row for row in flagged() if row["verdict"] == "unasked"]
    assert len(named) > 500 and not any(row["verdict"] == "unasked" for row in before)
    assert sum(row["label"] != "normal" for row in named) > 0.95 * len(named)


def test_a_false_incident_stays_quiet_and_the_verdict_can_be_undone_after_a_restart(page, start, office, tuesday):
    model = office / "office.vedette"

    def found():
        return {incident.id for incident in Detector.load(model).detect(tuesday)}

    before, server = found(), start("serve", model, "--state", office / "state")
    page.goto(server.address)
    press(page, "3")
    page.keyboard.press("j")
    press(page, "Enter")
    incident = page.url.rpartition("/")[2]
    expect(page.locator("#filter")).to_contain_text("host ")
    press(page, "f")
    expect(page.get_by_role("button", name="False alarm")).to_have_attribute("aria-pressed", "true")
    assert found() == before - {incident} != before

    server.terminate()
    assert server.wait(60) == 0
    assert server.address.partition("token=")[2] not in server.stdout.read() + server.stderr.read()
    expect(page.get_by_text("Not connected")).to_be_visible()
    page.goto(start("serve", model, "--state", office / "state").address.replace("?", f"incidents/{incident}?"))
    page.get_by_role("button", name="Remove verdict").click()
    expect(page.locator(".toast")).to_contain_text("has no verdict now")
    assert found() == before


def test_the_demo_from_its_token_to_live_updates(page, start, tmp_path):
    folder = tmp_path / "demo"
    address = start("demo", "--serve", "--keep", folder).address
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{43}", address)
    assert httpx2.get(address, trust_env=False, timeout=60).status_code == 200
    assert page.goto(address.partition("?")[0]).status == 403
    expect(page.get_by_role("heading")).to_have_text("This console is private")

    page.goto(address)
    assert "token" not in page.url and page.reload().status == 200
    press(page, "1")
    page.locator(".map a.unlabelled").first.click()
    page.get_by_placeholder("Name the attack").fill(MARKUP)
    press(page, "Enter")
    expect(page.locator(".eyebrow .verdict")).to_have_text(MARKUP)
    press(page, "Escape")
    page.locator(".map a.attack").hover()
    expect(page.locator(".tip")).to_contain_text(MARKUP)

    press(page, "3")
    page.keyboard.press("j")
    focused = page.locator(":focus").get_attribute("id")
    with Store(folder / "state") as store:
        like, count = store.incidents()[0].incident, store.count()
        store.save([replace(like, id="abcdef012345", verdict=MARKUP, start=like.start + 60)])
    expect(page.locator("#row-abcdef012345")).to_contain_text(MARKUP)
    expect(page.locator(":focus")).to_have_id(focused)
    assert not page.locator("main img").count()
    with page.expect_download() as download:
        page.get_by_text("Export CSV").click()
    assert len(download.value.path().read_text().splitlines()) == count + 2

    page.set_viewport_size({"width": 360, "height": 740})
    root = page.url.removesuffix("/incidents")
    for path in ("/", "/label", "/incidents", "/incidents/abcdef012345", "/health"):
        page.goto(root + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_a_client_that_hangs_up_in_mid_request_leaves_no_traceback(start, office):
    server = start("serve", office / "office.vedette", "--state", office / "state")
    address = httpx2.URL(server.address)
    head = f"POST /label/1?{address.query.decode()} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 50\r\n"
    with socket.create_connection((address.host, address.port)) as link:
        link.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert b" 100 " in link.recv(100)
    server.terminate()
    assert "Traceback" not in server.stderr.read() and server.wait(60) == 0


def test_bad_files_and_a_taken_port_are_refused_at_the_start(vedette, office):
    model, state = office / "office.vedette", ("--state", office / "state")
    assert "cannot read the model" in vedette("serve", office / "none", *state, code=1).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port 0" in vedette("serve", model, *state, "--port", taken.getsockname()[1], code=1).stderr
