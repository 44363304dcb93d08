"""The map, the bar and what every page shares, in a real browser."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

from playwright.sync_api import expect

from tests.console.browsing import name_attack, press, refusal


def overlap(one, other):
    spans = (("x", "width"), ("y", "height"))
    return all(one[at] < other[at] + other[size] and other[at] < one[at] + one[size] for at, size in spans)


def test_a_tag_opens_its_incident_or_the_list_of_them(browse, console, scan):
    spare = min(console.view().summaries.keys() - console.store.by_cluster().keys())
    console.store.save([replace(scan, id="a" * 12, cluster=spare)])
    page = browse(console, "/map")
    tag = page.locator(f".map a[href$='/{spare}/incidents'] .pin")
    tag.click()
    expect(page).to_have_url(f"{page.root}/incidents/{'a' * 12}")
    page.go_back()
    console.store.save([replace(scan, id="b" * 12, cluster=spare)])
    expect(tag).to_have_text("2")
    tag.click()
    expect(page.locator("[data-row]")).to_have_count(2)


def test_no_two_clusters_have_the_same_caption_and_an_attack_shows_its_name(browse, console):
    page = browse(console, "/clusters/3")
    name_attack(page, "implant")
    press(page, "Escape")
    captions = [" ".join(text.split()) for text in page.locator(".map a:has(.mark)").all_text_contents()]
    assert len(set(captions)) == len(captions) == len(console.view().summaries)
    assert Counter(word for caption in captions for word in caption.split())["https"] <= 5
    assert sum(caption.startswith("#") for caption in captions) < len(captions) / 10
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 740})
        expect(page.locator(".map a.attack").get_by_text("implant")).to_be_visible()


def test_the_bar_holds_long_counts_at_any_width(browse, console, scan):
    console.store.save([replace(scan, id=f"{number:012x}") for number in range(1000)])
    page = browse(console, "/health")
    expect(page.locator("#tabs .count").first).to_have_text("999+")
    for width in (320, 360, 700, 1001, 1261):
        page.set_viewport_size({"width": width, "height": 740})
        tabs, counts = (
            [part.bounding_box() for part in page.locator(name).all()] for name in ("#tabs a", "#tabs .count")
        )
        assert len(tabs) == 8 and all(0 <= tab["x"] <= width - tab["width"] and tab["height"] < 60 for tab in tabs)
        assert page.locator("#tabs a").evaluate_all("tabs => tabs.every(tab => tab.clientWidth >= 24)")
        assert all(count["height"] < 20 for count in counts) and not any(
            overlap(*two) for two in combinations(counts, 2)
        )
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_keys_are_listed_and_back_retraces_them(browse, console):
    page = browse(console, "/map")
    page.keyboard.press("j")
    press(page, "Enter")
    page.keyboard.press("?")
    expect(page.locator("#keys")).to_contain_text("XSplit")
    page.keyboard.press("n")
    page.keyboard.press("Escape")
    press(page, "4")
    page.go_back()
    expect(page.locator(".eyebrow .verdict")).to_have_text("unlabelled")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Your network")


def test_a_live_update_keeps_what_is_ticked_and_a_refusal_by_the_server_keeps_the_page(browse, console, scan):
    page = browse(console, "/map")
    press(page, "3")  # in place, so the list's own script and styles have to be fetched
    page.keyboard.type("jx")
    ticked = page.locator("main input[value]:checked")
    name = ticked.get_attribute("value")
    console.store.save([replace(scan, id="a" * 12, start=scan.start + 86400)])
    expect(page.locator(f"#row-{'a' * 12}")).to_be_visible()
    expect(ticked).to_have_value(name)

    press(page, "2")
    page.locator(".answer-normal [name=size]").evaluate("field => field.value = '1'.repeat(20000)")
    page.keyboard.press("n")
    expect(refusal(page)).to_contain_text("Too Large")
    press(page, "s")


def test_the_list_goes_on_from_the_row_that_was_open_and_a_verdict_keeps_an_unsaved_note(browse, console):
    page = browse(console, "/incidents")
    page.keyboard.type("jj")
    row = page.locator(":focus").get_attribute("href")
    press(page, "Enter")
    page.locator("#note").fill("half a thought")
    page.keyboard.press("Escape")
    press(page, "f")
    expect(page.locator("#note")).to_have_value("half a thought")
    press(page, "Escape")
    expect(page.locator(":focus")).to_have_attribute("href", row)
