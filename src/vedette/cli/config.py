"""`vedette.toml`: options in a file. Its keys, their types and their limits are those that the commands declare.

The top level holds the options of `watch` and `serve`, which every command that has such an option shares. A table
named after a command holds options for that command alone.
"""

import logging
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import BadParameter, Context, Option, Typer
from typer.core import TyperArgument, TyperOption
from typer.main import get_command

from vedette.errors import UsageError
from vedette.text import parse_size, parse_span, parse_time_of_day, unless_off

Parameter = TyperOption | TyperArgument
Keys = dict[str, Parameter]

MAX_BYTES = 100_000
SERVICES = ("watch", "serve")
SECRET_KEYS = ("notify", "webhook")
RECEIVER_KEYS = (*SECRET_KEYS, "syslog")
_QUERIES, _NOT_FOR_QUERIES = ("incidents", "search"), ("format", "output", "port")  # there they mean something else
_PARSERS: dict[str | None, Callable[[str], object]] = {  # by metavar
    "DURATION": parse_span,
    "SIZE": parse_size,
    "DURATION|off": unless_off(parse_span),
    "HH:MM|off": unless_off(parse_time_of_day),
}


@dataclass(frozen=True)
class ReceiverEntry:
    """One entry of RECEIVER_KEYS. What it leaves out is None. Each field is a key of its table in the file."""

    url: Annotated[str, Option()]
    min_severity: Annotated[str | None, Option(metavar="high|medium|low|none")] = None
    format: Annotated[str | None, Option(metavar="message|short|text|eve|ecs|csv")] = None
    notices: Annotated[str | None, Option(metavar="rise,silence,digest")] = None
    name: Annotated[str | None, Option()] = None


class Setting(NamedTuple):
    value: Any  # as the command takes it; for RECEIVER_KEYS, a list of `ReceiverEntry`
    where: tuple[str | int, ...]  # the keys and list indexes that lead to it in the file


def keys_of(command: Any) -> Keys:
    """What a file can set for a command: MODEL, and each option by its long name."""
    options = {max(p.opts, key=len).lstrip("-"): p for p in command.params if isinstance(p, TyperOption)}
    options.pop("config", None)
    return {p.name: p for p in command.params if isinstance(p, TyperArgument) and p.name == "model"} | options


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


@cache
def declared(function: Callable[..., object]) -> Any:
    """The command that Typer makes of a function's, or a dataclass's, annotations."""
    (app := Typer(add_completion=False)).command()(function)
    return get_command(app)


class ConfigFile:
    """A file that has been checked as a whole, so that a mistake shows in whichever command is run first."""

    def __init__(self, path: Path, commands: Mapping[str, Keys], ctx: Context, text: str | None = None) -> None:
        """`text` is that of a file which is yet to be written."""
        self.path, self._commands, self._ctx = path, commands, ctx
        self._text, mode = _read(path) if text is None else (text, 0)
        self._is_draft = text is not None
        try:
            document = tomllib.loads(self._text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{path}: not valid TOML: {error}") from None
        self._shared_keys = {key: p for name in reversed(SERVICES) for key, p in commands[name].items()}
        # `notify` is both a command and an option: only a table without `url` is the command's.
        tables = {k: v for k, v in document.items() if k in commands and isinstance(v, dict) and "url" not in v}
        self._shared = self._table({k: v for k, v in document.items() if k not in tables}, self._shared_keys, ())
        self._own = {name: self._table(table, commands[name], (name,)) for name, table in tables.items()}
        has_secrets = any(key in table for table in (self._shared, *self._own.values()) for key in SECRET_KEYS)
        if has_secrets and mode & stat.S_IROTH:
            logging.getLogger("vedette").warning("%s holds receivers' URLs, and everyone can read it: chmod o-r.", path)

    def settings(self, command: str) -> dict[str, Setting]:
        keys, skipped = self._commands[command], _NOT_FOR_QUERIES if command in _QUERIES else ()
        shared = {key: setting for key, setting in self._shared.items() if key in keys and key not in skipped}
        return shared | self._own.get(command, {})

    @contextmanager
    def blaming(self, settings: Mapping[str, Setting]) -> Iterator[None]:
        """An error that quotes the value of one of these, or else names its option, is given that one's line."""
        try:
            yield
        except UsageError as error:
            said = str(error)
            quoted = [one for one in settings.values() if any(repr(value) in said for value in listed(one.value))]
            named = [settings[key] for key in re.findall(r"--([\w-]+)", said) if key in settings]
            if not (quoted or named):
                raise
            raise self._error((quoted or named)[0].where, said) from error

    def place(self, where: tuple[str | int, ...]) -> str:
        """The file and line of a key. TOML parsers keep no lines, so ever longer starts of the file are parsed."""
        lines, parsed = self._text.split("\n"), 0
        for end, line in enumerate(lines, 1):
            if parsed == end - 1 and line.strip()[:1] in ("", "#"):
                parsed = end
                continue
            for closing in ("", "]"):  # the second finds an entry within a list of several lines
                try:
                    start = tomllib.loads("\n".join([*lines[:end], closing]))
                except tomllib.TOMLDecodeError:
                    continue
                if _holds(start, where):
                    return f"{self.path}, line {end if closing else parsed + 1}"
                parsed = parsed if closing else end
                break
        return str(self.path)

    def _table(self, table: dict[str, Any], keys: Keys, within: tuple[str | int, ...]) -> dict[str, Setting]:
        settings: dict[str, Setting] = {}
        for written, value in table.items():
            key, where = written.strip().lower().replace("_", "-"), (*within, written)
            if key not in keys:
                raise self._error(where, f"unknown key {written!r}{''.join(self._advice(key, keys, within))}")
            if key in settings:
                raise self._error(where, f"{key} is given twice")
            settings[key] = Setting(self._value(key, keys[key], value, where), where)
        return settings

    def _advice(self, key: str, keys: Keys, within: tuple[str | int, ...]) -> Iterator[str]:
        if within and key in self._shared_keys:
            yield f"; it is not for {within[0]}, so move it above the first [table]"
        elif not within and (owners := [f"[{name}]" for name, own in self._commands.items() if key in own]):
            yield f"; it belongs under {' or '.join(owners)}"
        elif near := get_close_matches(key, [*keys, *(() if within else self._commands)], n=1):
            yield f"; did you mean {near[0]!r}?"

    def _value(self, key: str, parameter: Parameter, value: Any, where: tuple[str | int, ...]) -> Any:
        if not isinstance(value, list):
            items = [(value, where)]
        elif parameter.multiple or len(value) == 1:
            items = [(item, (*where, at)) for at, item in enumerate(value)]
        else:
            raise self._error(where, f"{key} takes one value, not a list")
        if key in RECEIVER_KEYS:
            return [self._receiver(key, *item) for item in items]
        values = [self._scalar(key, parameter, *item) for item in items]
        return values if parameter.multiple else values[0]

    def _receiver(self, option: str, entry: Any, where: tuple[str | int, ...]) -> ReceiverEntry:
        keys = keys_of(declared(ReceiverEntry))
        if not isinstance(entry, dict):
            return ReceiverEntry(self._scalar(option, keys["url"], entry, where))
        if isinstance(kinds := entry.get("notices"), list):
            entry = entry | {"notices": ",".join(map(str, kinds)) or "none"}
        if "url" not in (settings := self._table(entry, keys, where)):
            raise self._error(where, "this receiver has no url")
        return ReceiverEntry(**{keys[key].name: setting.value for key, setting in settings.items()})

    def _scalar(self, key: str, parameter: Parameter, value: Any, where: tuple[str | int, ...]) -> Any:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            if not isinstance(value, bool):
                raise self._error(where, f"{key} must be true or false, without quotes")
            return value
        if isinstance(value, bool | dict | list) or not (text := str(value).strip()) or "\0" in text:
            raise self._error(where, f"{key} must be a number or a text that is not empty ({parameter.metavar or key})")
        try:
            if parameter.type_descriptor.is_path:
                return Path(os.path.normpath(self.path.absolute().parent / Path(text).expanduser()))
            if "|" in (parameter.metavar or ""):
                text = chosen(text, parameter.metavar or "")
            _PARSERS.get(parameter.metavar, str)(text)
            checked = parameter.process_value(self._ctx, [text] if parameter.multiple else text)
        except (BadParameter, UsageError, RuntimeError) as error:  # the last is from an unknown ~user
            raise self._error(where, f"{key}: {error}") from None
        return checked[0] if parameter.multiple else checked

    def _error(self, where: tuple[str | int, ...], problem: str) -> UsageError:
        return UsageError(problem if self._is_draft else f"{self.place(where)}: {problem}")


def _read(path: Path) -> tuple[str, int]:
    with path.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path}: a configuration file has at most {MAX_BYTES:,} bytes")
    try:
        return content.decode("utf-8-sig"), path.stat().st_mode
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}, line {line}: not UTF-8 text, which TOML must be") from None


def chosen(text: str, metavar: str) -> str:
    """One of the words in a metavar such as `high|medium|low`. One like `local|ADDRESS` takes anything."""
    if not metavar.islower():
        return text
    if text.lower() not in metavar.split("|"):
        raise UsageError(f"{text!r} is not one of {metavar.replace('|', ', ')}")
    return text.lower()


def _holds(document: Any, where: tuple[str | int, ...]) -> bool:
    try:
        for step in where:
            document = document[step]
    except LookupError:
        return False
    return True
