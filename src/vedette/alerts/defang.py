"""Text that no chat or mail program turns into a link, a mention or markup.

Escaping is not enough: every service has its own dialect, and all of them link bare domains and addresses. So the
characters that matter are bracketed as analysts do (`bad[.]example`), or replaced by ones that only look like them.
"""

import json
import re

from vedette.text import printable

_LOOKALIKES = str.maketrans({"@": "[at]", "<": "‹", "*": "∗", "`": "'", "~": "∼", "|": "¦", "#": "♯", "$": "＄"})
# Browsers take the first three for the dot in a host name (UTS 46), and some services the others for their own.
_EQUIVALENTS = str.maketrans("。．｡＠＃", "...@#")
# RFC 1918. These are the defender's own hosts, and must stay easy to copy and search for.
_PRIVATE = r"(?:10\.\d{1,3}|172\.(?:1[6-9]|2\d|3[01])|192\.168)\.\d{1,3}\.\d{1,3}"
_SEPARATORS = re.compile(
    rf"""(?P<kept>
        (?<![^\s(\[,]) {_PRIVATE} (?=[\s)\],;]|[.:](?:\s|$)|$)  # with no scheme, port or path
      | (?<![\w.:]) (?:\d{{4}}-\d\d-\d\dT)? \d\d:\d\d (?::\d\d(?:\.\d+)?)? Z? (?!\w|:\S|\.\w)  # a time
      | (?<![\w.]) T?\d+\.\d+ (?!\.?\w)  # a decimal number, or an ATT&CK id
    ) | [.:](?=\S)""",
    re.VERBOSE | re.ASCII,
)
_REPLACEMENTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<!-)>", "›"),  # "->" is ours
        (r"(?<![^\W_])_|_(?![^\W_])", "＿"),  # within a word it means nothing
        (r"&(?=\W?\w+;)", "＆"),  # an entity, which could spell any of the others
        (r"(?<![\w\]])/(?=\S)", "∕"),  # //host, and a bot's /command
        (r"\\(?=\\)", r"\\ "),  # \\host\share
        (r"\](?=\()", "] "),  # [text](target)
    )
]
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"(:?)')


def defang(line: str) -> str:
    line = printable(line).translate(_EQUIVALENTS).replace("...", "…")
    line = _SEPARATORS.sub(lambda match: match["kept"] or f"[{match[0]}]", line).translate(_LOOKALIKES)
    for pattern, replacement in _REPLACEMENTS:
        line = pattern.sub(replacement, line)
    return line


def defang_json(line: str) -> str:
    """The same JSON value, with the punctuation in its texts written as `\\u002e` and so on."""

    def escaped(match: re.Match[str]) -> str:
        if match[1]:  # a key, which is ours
            return match[0]
        units = json.loads(match[0]).encode("utf-16-be", "surrogatepass")
        codes = (int.from_bytes(units[at : at + 2]) for at in range(0, len(units), 2))
        plain = (chr(code) if re.fullmatch(r"[A-Za-z0-9 ,-]", chr(code)) else f"\\u{code:04x}" for code in codes)
        return f'"{"".join(plain)}"'

    return _JSON_STRING.sub(escaped, line)
