"""Keeping receivers' URLs, which hold tokens and passwords, out of `ps` and of usage errors."""

import os
import re
import sys

from vedette.cli.config import SECRET_KEYS
from vedette.errors import UsageError

_OPTIONS = [f"--{key}" for key in SECRET_KEYS]


def hide_secrets() -> None:
    """Call this first: until then, every user can read the command line."""
    words = sys.orig_argv
    shown, stray = list(words), None
    for at, word in enumerate(words[1:], 1):
        option, equals, _ = word.partition("=")
        if words[at - 1] in _OPTIONS:
            shown[at] = "URL"
        elif equals and option in _OPTIONS:
            shown[at] = f"{option}=URL"
        elif shown[at - 1] != words[at - 1] and re.match(r"\w+://", word):
            stray = UsageError("give each URL an option of its own, as in --notify URL --notify URL")
    if stray:
        raise stray
    if shown != words:
        os.environ["SPT_NOENV"] = "1"  # the title is shorter than what it replaces, so it needs no more room
        import setproctitle

        name = setproctitle.getthreadtitle()
        setproctitle.setproctitle(" ".join(shown).encode(errors="replace").decode())
        setproctitle.setthreadtitle(name)  # which `killall` and the journal go by
