"""Keeping the secrets in a URL out of what is logged and stored. Any part of one may be a secret, even its host."""

import hashlib
import re
from urllib.parse import quote, unquote

from vedette.text import printable

MAX_CHARACTERS = 160
_MIN_SECRET = 3  # characters; a shorter part is hidden only where it stands alone
_SEPARATOR = r"[?&][a-z]{1,10}=|[/:@?&=#,]"  # a parameter's name is no secret
_TOKEN = r"\w+://\S+|[\w+/=%-]{32,}"  # such as a secret that has been encoded


def redacted(text: str, *urls: str) -> str:
    """The start of a service's or a library's words, on one line, without any part of these URLs."""
    parts = {part for url in urls for part in re.split(_SEPARATOR, url.partition("://")[2] or url)}
    forms = {form for part in parts for form in (part, unquote(part), quote(unquote(part), safe="")) if form.strip()}
    patterns = [
        re.escape(form) if len(form) > _MIN_SECRET else rf"(?<!\w){re.escape(form)}(?!\w)"
        for form in sorted(forms, key=len, reverse=True)
    ]
    text = printable(" ".join(re.sub("|".join([_TOKEN, *patterns]), "…", text, flags=re.IGNORECASE).split()))
    return text.rstrip(".") if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}…"


def fingerprint(address: str) -> str:
    """Enough to tell a few receivers apart, and too little to find a password by."""
    return hashlib.sha256(address.encode(errors="replace")).hexdigest()[:4]
