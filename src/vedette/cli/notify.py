"""`vedette notify`, and the options that say where alerts go, which `watch` and `detect` share."""

import datetime as dt
import inspect
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option, Typer

from vedette.alerts.alert import NOTICES, Notice
from vedette.cli import display
from vedette.cli.command import receiver_entries
from vedette.cli.config import RECEIVER_KEYS, ReceiverEntry, chosen
from vedette.cli.options import AlertFormat, Format, State
from vedette.errors import UsageError
from vedette.incidents.incident import SEVERITIES
from vedette.incidents.wording import TIME
from vedette.store.outbox import Outbox, Wanted
from vedette.store.store import Store, default_state
from vedette.text import counted, parse_span, parse_time_of_day, printable, unless_off

if TYPE_CHECKING:
    from vedette.names.owners import Owners
    from vedette.sensor.notices import Schedule
    from vedette.sensor.receivers import Receiver

_VARIABLES = {"notify": "VEDETTE_NOTIFY", "webhook": "VEDETTE_WEBHOOK"}
_LEVELS = {name: level for level, name in SEVERITIES.items()} | {"none": 0}
_FORMATS = "|".join(("message", "short", *Format))
_SETTINGS = [field.name.replace("_", "-") for field in fields(ReceiverEntry)[1:]]
_LAST_SETTING = re.compile(r"(?:^|\s+)([\w-]+)=([^\s&]*)\s*$")
_NOTIFY_HELP = (
    "Send alerts by e-mail, chat or push, to an Apprise URL. Repeatable. Here and in --webhook and --syslog, "
    f"a receiver's own settings can follow: 'URL min-severity=high format={_FORMATS} notices={','.join(NOTICES)}|none "
    "name=phone'."
)
_RECEIVER_OPTIONS = {
    "notify": Annotated[list[str] | None, Option(metavar="URL", envvar=_VARIABLES["notify"], help=_NOTIFY_HELP)],
    "webhook": Annotated[
        list[str] | None, Option(metavar="URL", envvar=_VARIABLES["webhook"], help="POST each alert here. Repeatable.")
    ],
    "syslog": Annotated[
        list[str] | None,
        Option(metavar="ADDRESS", help="Send alerts to /dev/log, HOST:PORT or tcp://HOST:PORT. Repeatable."),
    ],
    "min_severity": Annotated[
        str | None,
        Option(
            metavar="|".join(_LEVELS),
            help="The minimum severity to send. Without receivers, the minimum that `watch` prints.",
            show_default="low",
        ),
    ],
    "digest": Annotated[
        str | None, Option(metavar="HH:MM|off", help="The local time of the daily digest.", show_default="08:00")
    ],
    "silence": Annotated[
        str | None,
        Option(metavar="DURATION|off", help="Send a notice once a source is silent for so long.", show_default="90m"),
    ],
}

commands = Typer()


@dataclass(frozen=True)
class Alerting:
    entries: list[tuple[str, ReceiverEntry]]  # each with its option's name
    min_severity: str | None
    digest: str | None
    silence: str | None
    is_typed: bool  # some of it is from the command line, not a file or a variable that other commands share

    @property
    def wanted_in_output(self) -> Wanted:
        """Beside other receivers, the output is the whole record."""
        return Wanted(_level(None if self.entries else self.min_severity))

    def receivers(self, form: str, owners: "Owners | None" = None) -> list["Receiver"]:
        """`form` is for the webhooks and syslogs that name none."""
        made, names = [], Counter[str]()
        for at, (option, entry) in enumerate(self.entries):
            try:
                receiver = _receiver(option, replace(entry, min_severity=entry.min_severity or self.min_severity), form)
            except UsageError as error:  # which must not quote the URL, and so says which one it is
                number = sum(other == option for other, _ in self.entries[: at + 1])
                raise UsageError(f"--{option} number {number}: {str(error).removeprefix(f'--{option}: ')}") from None
            names[receiver.name] += 1
            receiver.name += f" {count}" if (count := names[receiver.name]) > 1 else ""
            receiver.owners = owners
            made.append(receiver)
        return made

    def schedule(self) -> "Schedule":
        from vedette.sensor.notices import Schedule

        schedule = Schedule()
        if self.digest is not None:
            schedule = schedule._replace(digest=unless_off(parse_time_of_day)(self.digest))
        if self.silence is not None:
            schedule = schedule._replace(silence=unless_off(parse_span)(self.silence))
        return schedule


def sends_alerts(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's `alerting` parameter into the options for receivers; it is passed an `Alerting`."""
    signature, keyword = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
    parameters = [one for one in signature.parameters.values() if one.name != "alerting"]
    parameters += [
        inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in _RECEIVER_OPTIONS.items()
    ]
    parameters.append(inspect.Parameter("ctx", keyword, annotation=Context))

    @wraps(command)
    def wrapper(ctx: Context, **values: Any) -> None:
        given = {name: values.pop(name) for name in _RECEIVER_OPTIONS}
        entries = [(key, entry) for key in RECEIVER_KEYS for entry in _with_settings(key, receiver_entries(ctx, key))]
        typed = any(getattr(ctx.get_parameter_source(name), "name", "") == "COMMANDLINE" for name in given)
        for variable in _VARIABLES.values():  # or the programs that this one starts would have them
            os.environ.pop(variable, None)
        _level(given["min_severity"])
        command(**values, alerting=Alerting(entries, given["min_severity"], given["digest"], given["silence"], typed))

    wrapper.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


@commands.command(epilog="Example: vedette notify --test --notify ntfys://ntfy.example/alerts")
@sends_alerts
def notify(
    alerting: Alerting,
    test: Annotated[bool, Option("--test", help="Send each receiver a test alert, and say what happened.")] = False,
    resend: Annotated[bool, Option("--resend", help="Have the sensor send the rejected alerts again.")] = False,
    discard: Annotated[bool, Option("--discard", help="Forget the rejected alerts; their incidents stay.")] = False,
    state: State = None,
    alert_format: AlertFormat = Format.text,
) -> None:
    """Show how the receivers are doing and what they rejected, or test them."""
    if test + resend + discard > 1:
        raise UsageError("give only one of --test, --resend and --discard")
    if test:
        return _test(alerting.receivers(alert_format))
    if alerting.is_typed:
        raise UsageError("receivers go with --test here; to send alerts, give them to `vedette watch` or `detect`")
    with Store(state or default_state()) as store:
        if not (resend or discard):
            return _show(store)
        count = Outbox(store).resend() if resend else Outbox(store).discard()
        fate = "will be sent again: now if the sensor is running, or else by its next run" if resend else "discarded"
        display.say(f"{counted(count, 'alert')} {fate}." if count else f"{store.folder} holds no rejected alerts.")
    return None


def check_receivers(entries: dict[str, list[ReceiverEntry]], form: str) -> None:
    """Refuse what `watch` would refuse. Nothing is sent."""
    pairs = [(key, entry) for key, own in entries.items() for entry in _with_settings(key, own)]
    Alerting(pairs, None, None, None, is_typed=False).receivers(form)


def _test(receivers: list["Receiver"]) -> None:
    from vedette.sensor.notices import notice

    if not receivers:
        raise UsageError("there is no receiver to test; give --notify, --webhook, --syslog or --config")
    failed = False
    for receiver in receivers:
        least, notices = receiver.wanted
        levels = ", ".join(name for level, name in SEVERITIES.items() if level <= least) or "none"
        gets = f"Severities: {levels}. Notices: {', '.join(kind for kind in NOTICES if kind in notices) or 'none'}."
        try:
            receiver.send([notice("test", "test alert", ["This is only a test.", gets])])
            display.emit(printable(f"{receiver.name}: {receiver.taken}. {gets}"))
        except OSError as error:
            display.emit(printable(f"{receiver.name}: FAILED: {error.strerror or error}."))
            failed = True
        finally:
            receiver.rest()
    if failed:
        raise Exit(1)


def _show(store: Store) -> None:
    def at(seconds: float) -> str:
        return dt.datetime.fromtimestamp(seconds, dt.UTC).strftime(TIME)

    rejections, health = Outbox(store).rejections(), store.health()
    rejected = Counter(rejection.receiver for rejection in rejections)
    if not health or not health.receivers:
        display.say(f"No sensor has reported receivers to {store.folder}; --state says where to look.")
    for one in health.receivers if health else ():
        facts = [f"min-severity {one.min_severity}", f"{one.waiting:,} waiting", f"{rejected[one.name]:,} rejected"]
        facts += [f"last sent {at(one.last_sent)}" if one.last_sent else "nothing sent yet"]
        display.emit(printable(f"{one.name}: {', '.join(facts)}" + (f"; failing: {one.error}" if one.error else "")))
    if rejections:
        from vedette.alerts.messages import headline

        for receiver, time, reason, alert, again in rejections:
            what = alert.title if isinstance(alert, Notice) else headline(alert)
            display.emit(
                printable(f"{at(time)}  {what}  rejected by {receiver}: {reason}" + "  [to be resent]" * again)
            )
        display.say("To send them again: vedette notify --resend. To forget them: vedette notify --discard.")


def _receiver(option: str, entry: ReceiverEntry, default_format: str) -> "Receiver":
    from vedette.sensor.receivers import Syslog
    from vedette.sensor.services import Service, Webhook

    form = entry.format and chosen(entry.format, _FORMATS)
    if option == "syslog" and form in ("message", "short"):
        raise UsageError(f"syslog takes a line for programs, so its format is one of {', '.join(Format)}")
    receiver: Receiver = (
        Service(form, entry.url)
        if option == "notify"
        else (Webhook if option == "webhook" else Syslog)(form or default_format, entry.url)
    )
    notices = receiver.wanted.notices
    if entry.notices is not None:
        words = (chosen(word.strip(), "|".join((*NOTICES, "all", "none"))) for word in entry.notices.split(","))
        notices = frozenset(kind for word in words for kind in NOTICES if word in (kind, "all"))
    receiver.wanted, receiver.name = Wanted(_level(entry.min_severity), notices), entry.name or receiver.name
    return receiver


def _with_settings(option: str, entries: list[ReceiverEntry]) -> list[ReceiverEntry]:
    """Take the `key=value` words off the end of each URL. A variable's words come one by one."""
    parsed: list[ReceiverEntry] = []
    for entry in entries:
        url, settings = entry.url.strip(), dict[str, Any]()
        while match := _LAST_SETTING.search(url):
            if (key := match[1].lower().replace("_", "-")) not in _SETTINGS:
                raise UsageError(f"--{option}: a setting after the address is not one of {', '.join(_SETTINGS)}")
            if (name := key.replace("-", "_")) in settings or not match[2]:
                raise UsageError(f"--{option}: {key} takes one value")
            url, settings[name] = url[: match.start()], match[2]
        if url:
            parsed.append(replace(entry, url=url, **settings))
        elif settings and parsed:
            parsed[-1] = replace(parsed[-1], **settings)
        elif settings or option == "notify":  # the others have always taken "" for none
            raise UsageError(f"--{option} has no address")
    return parsed


def _level(name: str | None) -> int:
    return _LEVELS[chosen((name or "low").strip(), "|".join(_LEVELS))]
