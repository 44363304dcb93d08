"""What every command does with its arguments: refuse a repeated option that would be lost, and take `--config`."""

import os
import re
from contextlib import nullcontext
from copy import copy
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option, Typer
from typer.core import TyperArgument, TyperCommand, TyperOption
from typer.main import get_group

from vedette.cli.config import RECEIVER_KEYS, ConfigFile, Keys, ReceiverEntry, Setting, declared, keys_of
from vedette.deploy import SYSTEM_CONFIG
from vedette.errors import UsageError, VedetteError
from vedette.files import CONTAINER_START
from vedette.store.store import default_state

_CONFIGURED_BY = {"state", "notify"}  # a command that has one of these options takes --config
_JUDGING = ("watch", "detect")  # they change a state, so they never take a file unasked
_VARIABLE = "VEDETTE_CONFIG"
_RECEIVERS = "vedette.receivers"


def _config_option(
    config: Annotated[
        Path | None,
        Option(metavar="FILE", envvar=_VARIABLE, help="Take MODEL and options from this vedette.toml."),
    ] = None,
) -> None: ...


def receiver_entries(ctx: Context, key: str) -> list[ReceiverEntry]:
    """The receivers of one of RECEIVER_KEYS, or else those in the file, where each can have settings of its own."""
    return ctx.meta.get(f"{_RECEIVERS}.{key}") or [ReceiverEntry(url) for url in ctx.params.get(key) or ()]


def configurable(ctx: Any) -> dict[str, Keys]:
    """The keys of each command that takes `--config`. `ctx.obj` makes an application that has every command."""
    commands = get_group(ctx.obj()).commands.items()
    return {name: keys_of(one) for name, one in commands if isinstance(one, Command) and one.takes_config}


def command_names(app: Typer) -> list[str]:
    return [command.name or getattr(command.callback, "__name__", "") for command in app.registered_commands]


def adopt(app: Typer) -> None:
    """Make every command of `app` a `Command`, however deep it is."""
    for command in app.registered_commands:
        command.cls = Command
    for group in app.registered_groups:
        assert group.typer_instance
        adopt(group.typer_instance)


class Command(TyperCommand):
    def __init__(self, name: str | None, **details: Any) -> None:
        super().__init__(name, **details)
        self._file: ConfigFile | None = None
        self._from_file: dict[str, Setting] = {}
        self.takes_config = name != "init" and bool(_CONFIGURED_BY & keys_of(self).keys())
        if self.takes_config:
            option = copy(declared(_config_option).params[0])
            option.expose_value = False
            self.params.append(option)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Arguments as their metavars spell them. Typer would write `{INPUT...}...`."""
        return ["[OPTIONS]", *(each.metavar or "" for each in self.params if isinstance(each, TyperArgument))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Without an argument's Python type after its name, as in `INPUT... <list[str]>`."""
        for argument in (each for each in self.params if isinstance(each, TyperArgument)):
            vars(argument)["display_type_rich"] = lambda ctx: ""
        super().format_options(ctx, formatter)

    def make_parser(self, ctx: Any) -> Any:
        """With `--no-FLAG` for each flag that a file can set."""
        parser = super().make_parser(ctx)
        for key, flag in keys_of(self).items() if self.takes_config else ():
            if isinstance(flag, TyperOption) and flag.is_flag and not flag.secondary_opts:
                action = "append_const" if flag.multiple else "store_const"
                parser.add_option(obj=flag, opts=[f"--no-{key}"], dest=flag.name, action=action, const=False)
        return parser

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # the shell is completing a word
            return super().parse_args(ctx, args)
        given, words = self._given(ctx, args)
        for key, option in ((max(p.opts, key=len), p) for p in self.params if isinstance(p, TyperOption)):
            if not (option.multiple or option.count) and len(values := set(given.get(option.name, ()))) > 1:
                raise UsageError(f"{key} is given with {len(values)} different values, and takes only one")
        path = self.takes_config and given.get("config", [os.environ.get(_VARIABLE)])[0]
        if "help" not in given and (path := path or self._system_config(given, words)):
            args = self._configure(ctx, Path(path), given, words) + args
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with self._file.blaming(self._from_file) if self._file else nullcontext():
            return super().invoke(ctx)

    def _given(self, ctx: Context, args: list[str]) -> tuple[dict[str, list[Any]], list[str]]:
        """Every value that each option has on the command line, and the words that belong to no option."""
        collecting = copy(self)
        collecting.params = [copy(option) for option in self.params if isinstance(option, TyperOption)]
        for option in collecting.params:
            option.multiple = True
        given, words, _ = collecting.make_parser(ctx).parse_args(list(args))
        return given, words

    def _configure(self, ctx: Any, path: Path, given: dict[str, list[Any]], words: list[str]) -> list[str]:
        """Make the file's values the defaults. Gives MODEL as a first word, unless the command line has one."""
        self._file, keys = ConfigFile(path, configurable(ctx), ctx), keys_of(self)
        settings = self._file.settings(self.name or "")
        self._from_file = {
            key: setting
            for key, setting in settings.items()
            if keys[key].name not in given and keys[key].value_from_envvar(ctx) is None
        }
        values = {keys[key].name: setting.value for key, setting in self._from_file.items()}
        for key in values.keys() & RECEIVER_KEYS:
            entries = ctx.meta[f"{_RECEIVERS}.{key}"] = values[key]
            values[key] = [entry.url for entry in entries]
        model, ctx.default_map = values.pop("model", None), values
        return [] if not model or self._names_model(words, model) else [str(model)]

    def _names_model(self, words: list[str], configured: Path | None = None) -> bool:
        arguments = [parameter.name for parameter in self.params if isinstance(parameter, TyperArgument)]
        return bool(words) and "model" in arguments and (len(arguments) == 1 or _is_model(Path(words[0]), configured))

    def _system_config(self, given: dict[str, list[Any]], words: list[str]) -> Path | None:
        """The file of `sudo vedette init`, for a command that looks at a state and has no other to look at.

        So what an alert or the manual says to type works as it is.
        """
        is_pointed = given.keys() & {"state", *RECEIVER_KEYS} or self._names_model(words)
        if not self.takes_config or self.name in _JUDGING or is_pointed:
            return None
        if not os.path.exists(SYSTEM_CONFIG) or default_state().exists():  # noqa: PTH110 (it never raises)
            return None
        if not os.access(SYSTEM_CONFIG, os.R_OK):
            raise VedetteError(
                f"only root can read {SYSTEM_CONFIG}, which names the sensor's state; use sudo, or --state"
            )
        return SYSTEM_CONFIG


def _is_model(path: Path, configured: Path | None) -> bool:
    if path.suffix == ".vedette" or path.absolute() == configured:
        return True
    if not path.is_file():  # a pipe must not be read
        return False
    with path.open("rb") as stream:
        return bool(re.match(CONTAINER_START, stream.read(64)))
