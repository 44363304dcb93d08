"""Steps that the tests in a real browser share."""

OFFLINE = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def press(page, key):
    """Press a key, and wait for the page that it leads to."""
    with page.expect_navigation():
        page.keyboard.press(key)


def name_attack(page, name):
    page.keyboard.type("a" + name)
    press(page, "Enter")


def refusal(page):
    return page.locator(".toast[role=alert]")
