"""The console of the quick start: its model has learned nothing yet."""

import re

from vedette.console.state import ConsoleState
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_log
from vedette.store.store import Store


def visit(client):
    """The pages that links lead to, one of each kind, by path."""
    pages, waiting = {}, ["/", "/map", "/label", "/incidents", "/health"]
    for link in waiting:
        if (kind := re.sub(r"(?<=\w/).*|\?.*", "", link)) not in pages:
            answer = client.get(link)
            assert answer.status_code == 200, link
            pages[kind] = answer.text
            waiting += re.findall(rf'href="{client.base_url.path.rstrip("/")}(/[^"#&]*)', answer.text)
    return pages


def test_every_page_opens_before_the_sensor_starts_and_in_its_first_week(vedette, start, connect, tmp_path):
    model, state = tmp_path / "new.vedette", tmp_path / "state"
    start("serve", model, "--learn", "--state", state)
    with Store(state) as store:
        client = connect(ConsoleState(model, store))
        assert "No clusters yet" in visit(client)["/map"]
        write_zeek_log(office_day(100, attacks=["scan"]), tmp_path / "conn.log")
        vedette("detect", model, tmp_path / "conn.log", "--state", state, "--learn")
        pages = visit(client)
        assert "Port scan" in pages["/incidents"] and "/incidents/" in pages
        scan = store.incidents()[0].incident.id
    vedette("feedback", model, scan, "false", "--state", state)
    assert "no clusters yet" in vedette("clusters", model).stderr
