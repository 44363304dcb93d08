"""Labelling in a real browser: with other people at work, at speed, and after a split."""

import re
import shlex

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.console.browsing import name_attack, press, refusal
from vedette import Detector, read
from vedette.console.state import ConsoleState
from vedette.files import locked
from vedette.scoring.summaries import questions
from vedette.store.store import Store


def given(console):
    return Detector.load(console.model_path).given


def asked(page):
    return int(page.locator(".eyebrow b").inner_text().removeprefix("Cluster "))


def order(console):
    return [summary["id"] for summary in questions(list(console.view().every_summary.values()))]


def label(console, labels):
    with Detector.editing(console.model_path) as model:
        model.label(labels)


def another_tab(page, path):
    tab = page.context.new_page()
    tab.goto(page.root + path)
    return tab


def test_an_answer_to_a_page_that_is_out_of_date_is_refused_and_the_page_shows_why(browse, console, vedette):
    page = browse(console, "/label")
    first, other = asked(page), another_tab(page, "/label")
    name_attack(page, "implant")
    other.keyboard.press("n")
    expect(refusal(other)).to_contain_text(f"cluster {first} has been labelled implant since")
    expect(other.locator(".eyebrow .verdict")).to_have_text("implant")

    second = asked(page)
    vedette("label", console.model_path, f"{second}=flood")
    page.keyboard.press("n")
    expect(refusal(page)).to_contain_text("has been labelled flood since")
    assert given(console) == {first: "implant", second: "flood"}
    press(page, "n")  # now that it has been seen, it may be overruled
    assert given(console)[second] == "normal"

    for tab in (page, other):
        tab.goto(page.root + "/label/2")
    press(other, "x")
    page.keyboard.press("n")
    expect(refusal(page)).to_contain_text("has been split")
    expect(page.locator(".headline")).to_have_text(other.locator(".headline").inner_text())
    assert 2 not in given(console)


def test_each_tab_undoes_its_own_answers_and_passes_over_one_that_is_refused(browse, console):
    first, second, third, *_, last = order(console)
    page = browse(console, "/label")
    for key in "nnn12":  # and away to the map and back
        press(page, key)
    press(another_tab(page, f"/label/{last}"), "n")
    press(page, "u")
    assert given(console).keys() == {first, second, last} and asked(page) == third

    label(console, {second: "scan"})
    page.keyboard.press("u")
    expect(refusal(page)).to_contain_text(f"cluster {second} has been changed since")
    press(page, "u")
    assert given(console) == {second: "scan", last: "normal"}
    expect(page.locator(".actions [data-key=u]")).to_be_disabled()


def test_a_refused_name_leaves_the_page_its_keys_and_the_name(browse, console):
    page = browse(console, "/label/2")
    page.keyboard.press("a")
    for name in ("unknown", "Split", "undo", "normal"):
        page.keyboard.type(name + "\n")  # over the last one, which is selected
        expect(refusal(page)).to_contain_text(f"'{name}' cannot name an attack")
        expect(page.locator(":focus")).to_have_value(name)
    assert not given(console) and asked(page) == 2
    page.keyboard.press("Escape")
    press(page, "n")
    assert given(console) == {2: "normal"}

    assert page.goto(page.root + "/clusters/999").status == 404
    press(page, "4")
    expect(page.locator("h1")).to_have_text("Health")


def test_a_name_that_is_typed_while_the_next_question_loads_is_its_label(browse, console):
    first, second, third, fourth, *_ = order(console)
    page = browse(console, "/map")
    page.keyboard.type("2atunnel sux\n")  # each of its letters but three is a shortcut
    expect(page.locator(".toast")).to_contain_text("is labelled tunnel sux")
    with locked(console.model_path):  # so the answer has to wait
        page.keyboard.type("nn")  # the second is for a question that nobody has seen
        page.keyboard.type("aunx")
        page.keyboard.press("Backspace")
    expect(page.get_by_placeholder("Name the attack")).to_have_value("un")
    page.keyboard.type("seen")
    press(page, "Enter")
    assert given(console) == {first: "tunnel sux", second: "normal", third: "unseen"} and asked(page) == fourth


def test_a_name_with_nowhere_to_go_does_not_act_as_shortcuts(browse, console):
    *others, before_last, last = order(console)
    label(console, dict.fromkeys(others, "normal"))
    page = browse(console, f"/label/{before_last}")
    label(console, {before_last: "implant"})
    with locked(console.model_path):
        page.keyboard.type("nabot")
    expect(refusal(page)).to_be_visible()
    page.keyboard.type("net\n")
    press(page, "s")
    with locked(console.model_path):
        page.keyboard.type("natu")
    expect(page.get_by_text("Every cluster has a label")).to_be_visible()
    page.keyboard.type("nnel uu\n")
    press(page, "1")
    assert [given(console)[cluster] for cluster in (before_last, last)] == ["implant", "normal"]


@pytest.mark.parametrize("pages", ["/label", "/clusters"])
def test_a_split_asks_about_each_half(browse, console, pages):
    whole = max(console.view().summaries.values(), key=lambda summary: summary["size"])["id"]
    half = max(console.view().summaries) + 1
    page = browse(console, f"{pages}/{whole}")
    press(page, "x")
    press(page, "x")
    for expected in (whole, half + 1, half):
        assert asked(page) == expected
        press(page, "n")
    assert given(console).keys() == {whole, half, half + 1}
    press(page, "u")
    press(page, "u")
    expect(page.locator(".eyebrow")).to_contain_text(f"cluster {half} is next")


@pytest.mark.parametrize("network", ["auto", "som"])
def test_each_half_shows_its_own_hosts_and_only_the_labelled_one_is_reported(browse, monday, tmp_path, network):
    """What each half holds is taken from scoring every row, which uses neither the sample nor the channels."""
    path, rows = tmp_path / "model.vedette", monday.head(4000)
    Detector.train(rows, network=network).save(path)
    console = ConsoleState(path, Store(tmp_path / "state"))
    page = browse(console, "/map")
    alone = [summary for summary in console.view().summaries.values() if summary["size"] >= 20]
    for summary in sorted(alone, key=lambda summary: (len(summary["top_sources"]), summary["id"]))[:: len(alone) - 1]:
        page.goto(f"{page.root}/clusters/{summary['id']}")
        press(page, "x")
        halves = (console.view().summaries[number] for number in (summary["id"], max(console.view().summaries)))
        small, large = (half["id"] for half in sorted(halves, key=lambda half: half["size"]))
        label(console, {small: "implant"})
        scored = Detector.load(path).score(rows)
        assert scored.filter(cluster=small)["flagged"].all()
        assert scored.filter(cluster=large)["flagged"].mean() < 0.02
        for half in (small, large):
            page.goto(f"{page.root}/clusters/{half}")
            listed = page.locator("section:has(h2:text('Top sources')) li").all_inner_texts()
            own = scored.filter(pl.col("cluster") == half)["src_ip"]
            assert listed and all(text.split()[0] in own for text in listed)
            assert sum(int(text.split()[1].replace(",", "")) for text in listed) <= 1.2 * len(own)


@pytest.fixture(scope="module")
def _infected(data):
    return Detector.train(read(data / "scenarios" / "iot23-34-1.conn.log.labeled"), label_budget=0)


@pytest.fixture
def infected(_infected, tmp_path):
    """The console of a real device that is controlled from 185.244.25.235, on port 6667."""
    _infected.save(tmp_path / "infected.vedette")
    return ConsoleState(tmp_path / "infected.vedette", Store(tmp_path / "state"))


def command_channel(console):
    summaries = questions(list(console.view().every_summary.values()))
    return [summary["id"] for summary in summaries if "185.244.25.235 on port 6667" in summary["description"]]


def test_the_rest_of_a_command_channel_takes_one_key(browse, infected):
    first, *rest = command_channel(infected)
    page = browse(infected, f"/label/{first}")
    name_attack(page, "mirai")
    assert len(rest) >= 11
    expect(page.locator(".offer summary")).to_contain_text(f"{len(rest)} more clusters")
    press(page, "r")
    assert given(infected) == dict.fromkeys([first, *rest], "mirai") and not command_channel(infected)
    expect(page.locator(".offer")).to_have_count(0)
    press(page, "u")
    assert given(infected) == {first: "mirai"}

    page.goto(f"{page.root}/label/{rest[0]}")  # an offer that was passed over comes again
    expect(page.locator(".offer summary")).to_contain_text("including this one")
    label(infected, {rest[1]: "normal"})
    page.keyboard.press("r")
    expect(refusal(page)).to_contain_text("have changed since")
    expect(page.locator(".offer summary")).to_contain_text(f"{len(rest) - 1} more clusters")
    assert given(infected) == {first: "mirai", rest[1]: "normal"}


def test_the_terminal_offers_the_rest_too(infected, vedette):
    path, (first, *rest) = infected.model_path, command_channel(infected)
    assert order(infected)[0] == first
    assert f"{len(rest)} more clusters go from" in vedette("label", path, input="r\nmirai\nr\nq\n").stdout
    assert given(infected) == dict.fromkeys([first, *rest], "mirai")

    label(infected, dict.fromkeys(rest, "undo"))
    offer = re.search(r"vedette label .*", vedette("label", path, f"{first}=irc bot").stderr)[0]
    assert shlex.split(offer)[2:] == [str(path), *(f"{cluster}=irc bot" for cluster in sorted(rest))]
