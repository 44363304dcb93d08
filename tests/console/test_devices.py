"""Devices, a device, a destination and Search, on a simulated company's day that went through the real pipeline."""

import io
import json
import re
import shutil
import time
from html import unescape

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from tests.console.browsing import MARKUP, press, refusal
from tests.sensor.test_history import DAY, HOUR, NONE, command, found, write
from tests.traffic import connections
from vedette import Detector, read
from vedette.account import Account
from vedette.connections import STATES
from vedette.console import role_words, search_pages, traffic
from vedette.console.device_map import map_devices
from vedette.console.links import STATE_MEANINGS, Links
from vedette.console.state import ConsoleState
from vedette.detectors.roles import Role, assign_roles, describe_roles
from vedette.features.home import PRIVATE
from vedette.sensor.incremental import resumed
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder
from vedette.store import role_names
from vedette.store.history_writer import HistoryWriter
from vedette.store.store import Health, Store
from vedette.text import size

COMPANY = Company(12, seed=100)
# Text that looks like an address, outside any link, field or sample of code.
UNLINKED = r"""names => {
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), found = [];
  while (walker.nextNode()) {
    const { data, parentElement } = walker.currentNode;
    if (parentElement.closest("a, pre, code, option, svg, h1:not(:has(a)), textarea")) continue;
    if (/\b\d+\.\d+\.\d+\.\d+\b/.test(data) || names.some((name) => data.includes(name))) found.push(data.trim());
  }
  return found;
}"""


@pytest.fixture(scope="module")
def day():
    return COMPANY.day(1, attacks=["beacon-1m", "dns-tunnel-10s", "port-scan"])


@pytest.fixture(scope="module")
def _company(tmp_path_factory, day):
    folder = tmp_path_factory.mktemp("company")
    write_zeek_folder(COMPANY.day(0).records, folder / "monday")
    write_zeek_folder(day.records, folder / "tuesday")
    model = Detector.train(read(folder / "monday"))
    model.save(folder / "office.vedette")
    with resumed(folder / "state", model, read(folder / "tuesday")) as run:
        list(run.steps())
    return folder


@pytest.fixture
def company(_company, tmp_path, monkeypatch):
    monkeypatch.setattr(traffic, "SEARCH_SECONDS", 60)
    folder = shutil.copytree(_company, tmp_path / "company", ignore=shutil.ignore_patterns("monday", "tuesday"))
    with Store(folder / "state") as store:
        yield ConsoleState(folder / "office.vedette", store, folder / "allow.toml")


def incident(console, verdict):
    return next(record.incident for record in console.store.incidents() if record.incident.verdict == verdict)


def figures(page):
    return dict(text.split("\n")[:2] for text in page.locator(".figure").all_inner_texts())


def column(page, table, place):
    return [text.strip() for text in page.locator(f"{table} tbody td:nth-child({place})").all_inner_texts()]


def find(page, text):
    page.keyboard.press("g")
    page.keyboard.insert_text(text)
    press(page, "Enter")


def words(response):
    return " ".join(unescape(re.sub("<[^>]*>", " ", response.text)).split())


def test_from_the_list_to_a_device_its_destination_and_their_connections(company, browse):
    beacon, rows = incident(company, "beacon"), found(company.store)
    (address,), (device,), domain = beacon.sources, beacon.devices, ".".join(beacon.domains[0].split(".")[-2:])
    page = browse(company, "/devices")
    listed = page.locator("#device-list tr", has_text=device).locator("td").all_inner_texts()
    with page.expect_navigation():
        page.locator("#device-list").get_by_role("link", name=device, exact=True).click()
    made, taken = rows.filter(src_ip=address), rows.filter(dst_ip=address)
    shown = figures(page)
    assert (shown["Outgoing connections"], shown["Incoming connections"]) == (f"{len(made):,}", f"{len(taken):,}")
    assert shown["Sent"] == size(made["src_bytes"].sum() + taken["dst_bytes"].sum())
    assert listed[4:7] == [shown[name] for name in ("Outgoing connections", "Sent", "Received")]
    bars = page.locator(".timeline").first.locator("[data-tip]").evaluate_all("all => all.map(it => it.ariaLabel)")
    assert sum(int(n.replace(",", "")) for n in re.findall(r"([\d,]+) outgoing", " ".join(bars))) == len(made)
    assert page.locator("#peers .names a").count() > 1
    expect(page.locator(f"#row-{beacon.id}")).to_be_visible()

    calls = rows.filter(pl.col("dst_name").str.ends_with(domain))
    assert column(page, "#rare", 1)[0].startswith(f"{domain} only this device".replace("only", "Only"))
    with page.expect_navigation():
        page.locator("#rare").get_by_role("link", name=domain).click()
    shown = figures(page)
    assert (shown["Used by"], shown["Connections to it"]) == ("1", f"{len(calls):,}")
    assert shown["Sent to it"] == size(calls["src_bytes"].sum())
    expect(page.locator("#known")).to_contain_text("On no popularity list")

    page.keyboard.press("a")
    press(page, "f")
    assert company.store.get(beacon.id).status == "false"
    expect(page.locator("h1")).to_have_text(domain)

    press(page, "c")
    times = column(page, "#found", 1)
    press(page, "]")
    expected = calls["ts"].sort(descending=True).head(200).dt.strftime("%Y-%m-%d %H:%M:%S")
    assert times + column(page, "#found", 1) == expected.to_list()


def test_an_inside_server_is_known_by_its_dns_name(company, connect):
    inside = found(company.store).filter(pl.col("dst_ip").str.starts_with("10."), dst_port=445).drop_nulls("dst_name")
    client, (address, name) = connect(company), inside.select("dst_ip", "dst_name").row(0)
    assert f"leads inside , to {address}" in words(client.get("/destination", params={"name": name.upper()}))
    assert f"Reached as {name}" in words(client.get("/device", params={"name": address}))
    assert re.findall("data-row>([^<]*)<", client.get("/devices", params={"q": name}).text) == [address]


def test_the_box_takes_what_is_pasted_on_any_page_and_gives_the_keys_back(company, browse):
    tunnel, scan = incident(company, "dns-tunnel"), incident(company, "scan")
    page = browse(company, "/health")
    find(page, f"hxxps://x.{tunnel.domains[0].replace('.', '[.]')}/a")
    expect(page.locator("h1")).to_have_text(tunnel.domains[0])
    asked = found(company.store, "lookups", domain=tunnel.domains[0])
    assert figures(page)["DNS lookups"] == f"{len(asked):,}"
    expect(page.locator("#find-text")).to_have_value("")
    find(page, f"high {scan.id} scan {scan.sources[0]}")
    assert page.url.endswith(f"/incidents/{scan.id}")
    find(page, f"{tunnel.domains[0]} absent.example 203.0.113.250 {scan.targets[0]}")
    expect(page.locator("h1")).to_have_text("2 of 4 seen here")
    page.keyboard.press("/")
    page.keyboard.type("no such thing\n")
    expect(refusal(page)).to_contain_text("holds no address")
    expect(page.locator("#find-text")).to_have_value("no such thing")


def test_a_slow_search_goes_on_by_itself_and_states_explain_themselves(company, browse, monkeypatch):
    monkeypatch.setattr(traffic, "SEARCH_SECONDS", 0)
    monkeypatch.setattr(search_pages, "PAGE", 1000)
    host = incident(company, "scan").sources[0]
    wanted = found(company.store, host=host, port=53)
    assert wanted["ts"].dt.hour().n_unique() > 4
    page = browse(company, "/search")
    assert "data-unfinished" in page.goto(f"{page.root}/search?host={host}&port=53").text()
    expect(page.locator("#found-end")).to_contain_text("There are no older ones")
    assert column(page, "#found", 1) == wanted["ts"].reverse().dt.strftime("%Y-%m-%d %H:%M:%S").to_list()
    state = page.locator(".explained").first
    meaning = "it => getComputedStyle(it, '::after').content"
    assert state.evaluate(meaning) == "none"
    state.focus()
    assert STATE_MEANINGS[wanted["state"][-1]].long in state.evaluate(meaning)
    assert set(STATE_MEANINGS) == set(STATES)


def test_no_two_roles_are_suggested_the_same_name():
    said = ["9 devices that serve https", "2 devices that serve printing", "1 device that serves https, ssh"]
    roles = [Role(number, int(words[0]), words, []) for number, words in enumerate(said, 1)]
    assert role_words.captions(roles) == {1: "Web servers A", 2: "Printers", 3: "Web server B"}


@pytest.mark.parametrize(
    ("caption", "lines"),
    [
        ("Domain controllers B", ["Domain", "controllers B"]),
        ("Directory servers AA", ["Directory", "servers AA"]),
        ("Printers", ["Printers"]),
        ("Accounting laptops on the second floor", ["Accounting", "laptops on…"]),
    ],
)
def test_a_role_is_captioned_whole_on_the_map_or_shows_that_it_is_cut(caption, lines):
    assert role_words.map_lines(caption) == lines


def test_naming_a_role_and_a_stale_tab(company, browse, connect):
    page = browse(company, "/devices")
    form = {name: page.locator(f"#roles input[name={name}]").first.input_value() for name in ("role", "shown")}
    page.get_by_label("Name of role 1", exact=True).fill("  Front   <b>desk ")
    press(page, "Enter")
    expect(page.locator("#device-list")).to_contain_text("Front <b>desk")
    expect(page.locator("#device-map")).to_contain_text("<b>desk")
    stale = connect(company).post("/devices", data=form | {"name": "Other"})
    assert stale.status_code == 409
    assert "meanwhile been named Front <b>desk" in words(stale)
    page.get_by_label("Name of role 2", exact=True).fill("front <B>desk")
    page.keyboard.press("Enter")
    expect(refusal(page)).to_contain_text("already called")
    page.get_by_label("Name of role 2", exact=True).fill("Phones")
    press(page, "Enter")
    press(page, "u")
    assert [entry.name for entry in role_names.stored(company.store)] == ["Front <b>desk"]


def test_names_outlive_retraining_and_updating(company, connect, _company):
    def named():
        roles = company.inventory.roles(company.view().model).all
        matched = role_names.matched(role_names.stored(company.store), roles)
        return {matched[role.id].name: set(role.devices) for role in roles if role.id in matched}

    roles, names = company.inventory.roles(company.view().model).all, []
    for name, deed in (("Desks", "log in"), ("Resolver", "serve dns")):
        names = role_names.renamed(names, roles, next(role for role in roles if role.behaviour.startswith(deed)), name)
    role_names.save(company.store, names)
    before = named()
    for how in (["--update", company.model_path], []):
        command("train", _company / "tuesday", *how, "-o", other := company.model_path.with_name(f"{len(how)}.vedette"))
        other.replace(company.model_path)
        after = named()
        assert after["Resolver"] == before["Resolver"]
        assert len(after["Desks"] & before["Desks"]) > len(before["Desks"]) / 2
    assert 'value="Desks"' in connect(company).get("/devices").text


def test_a_name_follows_its_devices_and_never_passes_to_a_crowd():
    def role(number, deed, *ranges):
        devices = [f"pc{n}" for some in ranges for n in some]
        return Role(number, len(devices), f"{len(devices)} devices that {deed}", devices)

    def names_of(*roles):
        return {number: entry.name for number, entry in role_names.matched(names, list(roles)).items()}

    old = [role(1, "browse", range(100)), role(2, "manage machines by rdp", range(100, 103))]
    names = role_names.renamed(role_names.renamed([], old, old[0], "Desks"), old, old[1], "Admins")
    assert names_of(role(2, "log in", range(90)), role(1, "manage machines by ssh", range(100, 104))) == {
        2: "Desks", 1: "Admins"
    }  # fmt: skip
    assert names_of(role(1, "browse", range(103))) == {1: "Desks"}
    assert names_of(role(1, "browse", range(30)), role(2, "browse", range(30, 100))) == {2: "Desks"}
    assert names_of(role(1, "manage machines by rdp", range(200, 203))) == {1: "Admins"}  # all have been replaced
    merged = [role(1, "browse", range(103))]
    names = role_names.renamed(names, merged, merged[0], "")
    assert names_of(*old) == {2: "Admins"}


def test_the_map_of_two_thousand_devices_keeps_roles_together():
    chance = np.random.default_rng(0)
    kinds = {
        "internal kerberos": 1500,
        "outbound https": 480,
        "serves printing": 17,
        "internal rdp": 2,
        "serves dns": 1,
    }
    rows = [(f"{kind} {n}", kind, 9) for kind, count in kinds.items() for n in range(count)]
    rows += [
        (device, f"outbound {use}", 1)
        for device, *_ in rows
        for use in ("ntp", "sip", "vpn", "imap")
        if chance.random() < 0.5
    ]
    activity = pl.DataFrame(rows, ["device", "activity", "peers"], orient="row")
    roles = describe_roles(assign_roles(activity), activity)
    marks = map_devices(roles, activity).marks
    assert sorted(device for mark in marks for device in mark.devices) == sorted(set(activity["device"]))
    assert len({tuple(mark.place) for mark in marks}) == len(marks) < 70
    assert all(set(mark.devices) <= set(roles[mark.role - 1].devices) for mark in marks)
    for mark in (mark for mark in marks if roles[mark.role - 1].size > 100):
        apart = {other.role: np.inf for other in marks}
        for other in (other for other in marks if other is not mark):
            apart[other.role] = min(apart[other.role], round(np.hypot(*np.subtract(mark.place, other.place)), 1))
        assert apart[mark.role] == min(apart.values())


def test_the_list_sorts_filters_and_pages(console, client):
    count, chance = 230, np.random.default_rng(0)
    addresses, sent = [f"10.9.{n // 100}.{n % 100 + 1}" for n in range(count)], chance.permutation(count) + 1
    write(
        console.store,
        connections(range(count), src_ip=addresses, src_name=[f"pc-{n}" for n in range(count)], src_bytes=sent),
    )
    console.traffic.catch_up()

    def listed(**query):
        return re.findall(r"data-row>([^<]*)<", client.get("/devices", params=query).text)

    by_bytes = [f"pc-{n}" for n in np.argsort(-sent)]
    assert [name for page in (1, 2, 3) for name in listed(q="PC-", sort="sent", page=page)] == by_bytes
    assert listed(q="pc-", sort="-sent") == by_bytes[::-1][:100]
    assert listed(q="10.9.1.0/24", sort="address") == [f"pc-{n}" for n in range(100, 200)]
    assert listed(q="10.9.2.", role="none", sort="-address", page=99) == [f"pc-{n}" for n in range(229, 199, -1)]
    assert listed(q="10.9.0.1") == ["pc-0"]
    roles = console.inventory.roles(console.view().model)
    assert sorted(listed(role=1)) == roles.all[0].devices
    assert listed(mark=1) == roles.map.marks[0].devices
    assert "No device matches" in client.get("/devices?q=[&mark=x&sort=x&role=x").text


@pytest.mark.parametrize("kind", ["connections", "lookups"])
def test_the_export_is_what_the_command_prints(company, connect, kind):
    client, flags = connect(company), ["--lookups"] * (kind == "lookups")
    own = incident(company, "dns-tunnel" if flags else "scan")
    for query in ({"host": own.sources[0], "since": "2025-03-04 09:00"}, {"incident": own.id}, {"port": 4}):
        options = [part for name, value in query.items() for part in (f"--{name}", value)]
        printed = command("search", "--state", company.store.folder, "--format", "csv", *options, *flags).stdout
        assert client.get("/search.csv", params=query | {"kind": kind}).text == printed
    exports = (client.get("/search.csv", params={"incident": own.id, "kind": each}) for each in ("", "lookups"))
    assert sum(len(pl.read_csv(io.BytesIO(export.content))) for export in exports) == own.connections
    assert client.get("/search", params={"incident": own.id}).text.count("<tr>") == 101


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("host=10.0.0.999", "is not an address"), ("port=65536", "is not a port"), ("since=soon", "is not a time"),
        ("since=1h&until=2h", "From must be earlier"), ("domain=a+b", "is not a domain"), ("page=2", "not a page"),
        ("incident=zz", "holds no incident"),
    ],
)  # fmt: skip
def test_a_wrong_search_names_its_cause(console, client, query, cause):
    write(console.store, connections([0]))
    response = client.get(f"/search?{query}")
    assert response.status_code == 400
    assert cause in words(response)


def test_pages_say_what_is_missing(console, client):
    def all_say(text):
        paths = ("/devices", "/device?name=10.0.0.2", "/destination?name=a.example", "/search", "/indicators?names=a.b")
        return all(text in words(client.get(path).raise_for_status()) for path in paths)

    assert all_say("There is no history yet No sensor is running")
    console.store.report(Health(time.time(), "interface eth0", running=True))
    assert all_say("The sensor is running")
    write(console.store, size=0)
    assert all_say("The history is turned off")
    console.store.report(Health(0, "interface eth0", running=True))
    past = 1_700_006_400
    write(console.store, connections(np.arange(4000) * 6, past), connections([4000 * DAY], past), size=10**9)
    console.traffic.catch_up()
    assert all_say("from 2023-11-15 00:00 to 2023-11-15 07:00 UTC. No sensor is running")
    assert "Charts leave out 1 row" in words(client.get("/device?name=10.0.0.2"))
    assert "holds no connection of this device" in words(client.get("/device?name=absent"))
    assert "Its input had no domain names" in words(client.get("/search?domain=a.example"))
    assert "holds no lookups" in words(client.get("/search?kind=lookups"))
    console.traffic.catch_up = lambda _: None
    write(console.store, connections(np.arange(4001) + 7 * HOUR, past))
    assert "figures lack 50% of it" in words(client.get("/devices"))


def test_a_sentence_is_cut_at_its_addresses_and_names():
    text = "Ann's pc (pc-1, pc-10) to 10.0.0.5:22, fd00::1 and 8.8.8.0/24 10:30:00 v1.2.3.4; x.a.com, a.com. ba.com"
    links = Links(lambda path, **_: path, PRIVATE)
    pieces = list(links.pieces(text, ["a.com"], ["Ann's pc", "pc-1"]))
    assert "".join(piece for piece, _ in pieces) == text
    assert {piece: page for piece, page in pieces if page} == {
        **dict.fromkeys(("Ann's pc", "pc-1", "10.0.0.5", "fd00::1"), "/device"),
        **dict.fromkeys(("x.a.com", "a.com"), "/destination"),
        "8.8.8.0/24": "/search",
    }


def test_hostile_names_stay_text_and_have_pages(console, browse):
    names = [
        MARKUP,
        "../../undo/1",
        "a/b?c=d#e&f",
        "=cmd|' /c calc'!a1",
        "javascript:alert(1)",
        "x\u202e\x1b[31m",
        "1.2",
    ]
    addresses = [f"10.9.0.{n}" for n in range(1, len(names) + 1)]
    rows = connections(range(len(names)), src_ip=addresses, src_name=names, dst_ip="203.0.113.7", dst_name=names)
    lookups = rows.select("ts", "src_ip", "dst_ip", "src_name", query="dst_name", qtype="dst_name", rcode="dst_name")
    writer = HistoryWriter(console.store, Account())
    writer.add(rows, lookups.with_columns(answers=pl.concat_list("query")), NONE)
    writer.commit()
    console.traffic.catch_up()
    page = browse(console, "/search")
    links = page.locator("#found .muted a").evaluate_all("all => all.map(it => it.href)")
    assert len(links) == 2 * len(names)
    for link in [
        *links,
        *(page.root + path for path in ("/devices", "/search?kind=lookups", "/destination?name=203.0.113.7")),
    ]:
        assert page.goto(link).ok
        assert not page.locator("main img, main b:text-is('bold'), a[href^='javascript']").count()
        assert not re.search("[\u202e\x1b]", page.locator("main").inner_text())
        assert link not in links or {"1"} <= set(figures(page).values()), link
    exported = pl.read_csv(io.BytesIO(page.request.get(f"{page.root}/search.csv").body()), infer_schema=False)
    assert "'=cmd|' /c calc'!a1" in exported["src_name"]
    assert not re.search("[\u202e\x1b]", exported.write_csv())


def test_every_address_and_name_on_every_page_is_a_link_and_fits_a_phone(company, browse):
    records = [record.incident for record in company.store.incidents()]
    names = [name for one in records for name in one.devices + one.domains]
    details = [f"/incidents/{one.id}" for one in records]
    own = ["/devices", "/search", "/search?kind=lookups", f"/device?name={records[0].sources[0]}"]
    own += [f"/destination?name={incident(company, 'beacon').domains[0]}", f"/indicators?names={'+'.join(names)}"]
    page = browse(company, "/devices")
    page.set_viewport_size({"width": 360, "height": 700})
    unlinked = {}
    for path in (*own, "/", "/incidents", *details, "/rules", "/label", "/map", "/health"):
        if page.goto(page.root + path).ok and (texts := page.evaluate(UNLINKED, names)):
            unlinked[path] = texts
        assert path not in own or page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not unlinked, json.dumps(unlinked, indent=1)
