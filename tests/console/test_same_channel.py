"""Which clusters are offered as the rest of an attack, and the terminal's questions."""

import io

import pytest

from vedette import Detector
from vedette.cli.interview import interview
from vedette.scoring.same_channel import rest_of


def summary(number, verdict="normal", **tops):
    """100 connections from one host to one address, unless `tops` says otherwise."""
    tops = {"sources": {"10.0.0.5": 100}, "targets": {"203.0.113.9": 100}, "ports": {"port 443": 100}} | tops
    lists = {f"top_{name}": list(counts.items()) for name, counts in ({"domains": {}} | tops).items()}
    return {"id": number, "size": 100, "verdict": verdict, "labelled_by": verdict != "normal" and "person", **lists}


@pytest.mark.parametrize(
    ("tops", "offered"),
    [
        ({}, True),
        ({"ports": {"TCP port 443": 100}}, True),  # as a cluster of channels words it
        ({"domains": {"bad.example": 100}, "targets": {"203.0.113.1": 50, "203.0.113.2": 50}}, True),
        ({"ports": {"UDP port 443": 100}}, False),
        ({"domains": {"good.example": 100}}, False),  # behind the same proxy
        ({"domains": {"bad.example": 60, "good.example": 40}}, False),
        ({"sources": {"10.0.0.5": 90, "10.0.0.6": 10}}, False),  # such as a flooded server's other visitors
        ({"targets": {"203.0.113.9": 90, "203.0.113.1": 10}}, False),
        ({"sources": {}, "targets": {}, "ports": {}}, False),
    ],
)
def test_only_clusters_that_hold_nothing_else_are_offered(tops, offered):
    attack = summary(1, "implant", domains={"bad.example": 100})
    rest = rest_of(attack, [attack, summary(2, **tops), summary(3, "scan")])
    assert (rest and rest.ids) == ([2] if offered else None)


def test_nothing_is_offered_for_a_normal_cluster():
    assert rest_of(summary(1), [summary(2)]) is None


def test_the_terminal_asks_about_both_halves_of_a_split(office, monkeypatch):
    path = office / "office.vedette"
    with Detector.editing(path) as model:
        sizes = {one["id"]: one["size"] for one in model.describe()}
        largest = max(sizes, key=sizes.get)
        model.label(dict.fromkeys(model.cluster_ids - {largest}, "normal"))
    monkeypatch.setattr("sys.stdin", io.StringIO("split\nsplit\nfirst\nsecond\nthird\n"))
    interview(path)
    given = Detector.load(path).given
    assert [given[number] for number in (largest, max(sizes) + 2, max(sizes) + 1)] == ["first", "second", "third"]


def test_the_terminal_does_not_overwrite_a_label_that_was_given_meanwhile(office, monkeypatch, capsys):
    def answers():
        with Detector.editing(path) as model:
            model.label(dict.fromkeys(model.cluster_ids, "implant"))
        yield "n"

    path, typed = office / "office.vedette", answers()
    monkeypatch.setattr("builtins.input", lambda _: next(typed))
    interview(path)
    assert "has been labelled implant meanwhile" in capsys.readouterr().err
    assert set(Detector.load(path).given.values()) == {"implant"}
