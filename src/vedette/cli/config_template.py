"""The commented `vedette.toml` that `init` writes: every option of the services, with its help."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from vedette.cli.config import SERVICES, Keys, Parameter

_WIDTH = 110
_HEAD = """\
# Vedette's options. A key is an option's long name, and a command reads them with --config FILE.
# The command line wins over this file. A relative path starts from this file's folder.
# Keep it private: the URLs of receivers are passwords.
# After a change, run `vedette init {folder}`: it checks the file, and renews the units.
"""
_TAIL = """\
# A table holds options for one command alone. Tables must come last:
# [incidents]
# limit = 20
"""
_HELP = {  # where the command's own is about its command line
    "model": "The model. With `learn`, the sensor makes it.",
    "notify": "Send alerts by e-mail, chat or push, to Apprise URLs. Here and in webhook and syslog, an entry can be "
    'a table: {url="URL", min-severity="high", format="short", notices=["digest"], name="phone"}.',
    "port": "The console's port, on 127.0.0.1.",
}


def config_text(folder: Path, commands: Mapping[str, Keys], values: Mapping[str, object]) -> str:
    """`values` come first. The other options follow as comments, with their defaults."""
    keys: Keys = {}
    for name in SERVICES:
        keys |= {key: parameter for key, parameter in commands[name].items() if key not in keys}
    blocks = [_HEAD.format(folder=folder)]
    for key in dict.fromkeys([*values, *keys]):
        parameter = keys[key]
        said = f"{_HELP.get(key, parameter.help or '').replace(' Repeatable.', '')} "
        if choices := parameter.type_descriptor.choices:
            said += f"One of {', '.join(map(str, choices))}."
        line = tomlkit.dumps({key: values[key] if key in values else _example(parameter)})
        blocks.append(
            "".join(f"# {part}\n" for part in textwrap.wrap(said, _WIDTH)) + "# " * (key not in values) + line
        )
    return "\n".join([*blocks, _TAIL])


def _example(parameter: Parameter) -> object:
    default, shown = parameter.default, parameter.show_default
    if default is not None:
        return default if isinstance(default, int | float) else str(default)
    example = shown if isinstance(shown, str) and " " not in shown else parameter.metavar or "TEXT"
    return [example] if parameter.multiple else example
