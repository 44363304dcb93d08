"""Alerts in words."""

import pytest

from tests.incidents.samples import named_incident
from vedette.alerts.alert import Rise
from vedette.alerts.messages import message, short_message, summary
from vedette.detectors.behaviours import BEHAVIOURS
from vedette.incidents.incident import Reason


def next_step(**changes):
    return next(line for line in message(named_incident(**changes)).body.splitlines() if line.startswith("Next"))


def test_every_behaviour_has_advice_of_its_own_and_outsiders_are_not_to_be_isolated():
    verdicts = {behaviour.verdict for behaviour in BEHAVIOURS} | {"threat-list", "unusual", "a label"}
    assert len({next_step(verdict=verdict) for verdict in verdicts}) == len(verdicts)
    assert "from outside" in next_step(verdict="sweep", ranges={"direction": ["inbound"]})


def test_a_rise_says_so():
    rise = Rise(named_incident(verdict="beacon"), 3)
    assert message(rise).title == "Vedette (now high): beacon from laptop (10.0.1.21)"
    assert message(rise).body.startswith("Severity: rose from low to high\n")
    assert short_message(rise).body == "Vedette: now high 3fa21b9c04d7 beacon from laptop (10.0.1.21) to 3 domains"


def test_long_names_leave_room_for_the_advice_and_the_id():
    long = "@." * 5000
    title, body = message(named_incident(devices=[long], domains=[long] * 3, reasons=[Reason("x", long)]))
    assert "vedette incidents 3fa21b9c04d7" in f"{title}\r\n{body}"[:2000]  # Discord's limit


@pytest.mark.parametrize("room", [500, 2000, 30_000])
def test_a_summary_fits_and_counts_each_incident_once(room):
    incidents = [named_incident(id=f"{number:012x}", severity=3) for number in range(1000)]
    title, body = summary([*incidents, Rise(named_incident(id=incidents[7].id), 3)], room)
    assert title == "Vedette: 1,000 incidents (1 high, 999 low)" and room - 100 < len(title + body) <= room
    _, _, *listed, more, _ = body.splitlines()
    assert listed[0].startswith("now high 000000000007") and more == f"and {1000 - len(listed)} more"
