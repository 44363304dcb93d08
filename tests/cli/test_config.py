"""`--config` and repeated options, through the commands' real declarations."""

import logging
from pathlib import Path
from typing import Annotated

import pytest
from typer import Context, Option
from typer.core import TyperOption
from typer.main import get_command

from vedette.cli import app
from vedette.cli.command import Command, receiver_entries
from vedette.cli.config import ReceiverEntry, declared, keys_of
from vedette.errors import UsageError


def leaves(group):
    for name, command in group.commands.items():
        yield from leaves(command) if hasattr(command, "commands") else [(name, command)]


GROUP = get_command(app)
COMMANDS = dict(leaves(GROUP))
OPTIONS = [
    pytest.param(name, option, id=f"{name} {option.opts[0]}")
    for name, command in COMMANDS.items()
    for option in command.params
    if isinstance(option, TyperOption) and not option.is_flag
]
WORDS = {"feedback": ["9ef979", "false"], "detect": ["conn.log"]}  # what must follow MODEL


def parsed(name, *words, group=GROUP):
    return dict(leaves(group))[name].make_context(
        name, list(map(str, words)), parent=Context(group, **group.context_settings)
    )


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "etc").mkdir()

    def write(text):
        (path := Path("etc/vedette.toml")).write_bytes(text if isinstance(text, bytes) else text.encode())
        path.chmod(0o600)
        return path

    return write


def two_values(option):
    kind = option.type_descriptor
    if kind.choices:
        return [str(getattr(choice, "value", choice)) for choice in kind.choices[:2]]
    if "|" in (option.metavar or "") and option.metavar.islower():
        return option.metavar.split("|")[:2]
    if kind.item_type is float:
        return ["0.25", "0.5"] if (option.min or 0) < 1 else ["3.0", "4.0"]
    values = {"DURATION": ["3d", "4d"], "SIZE": ["3GB", "4GB"], "HH:MM|off": ["07:30", "off"]}
    return values.get(option.metavar, ["3", "4"])


@pytest.mark.parametrize(("name", "option"), OPTIONS)
def test_a_repeated_option_is_kept_or_refused(name, option, monkeypatch):
    for parameter in COMMANDS[name].params:
        monkeypatch.setattr(parameter, "required", False)
    first, second = two_values(option)
    words = [option.opts[-1], first, f"{max(option.opts, key=len)}={second}"]
    if option.multiple:
        assert list(map(str, parsed(name, *words).params[option.name])) == [first, second]
    else:
        with pytest.raises(UsageError, match=f"{max(option.opts, key=len)} is given with 2 different values"):
            parsed(name, *words)


def test_repeats_that_lose_nothing_pass_and_opposite_flags_do_not():
    assert parsed("rules", "m", "--state", "a", "--json", "--state", "a", "--json").params["state"] == Path("a")
    with pytest.raises(UsageError, match="--learn is given with 2"):
        parsed("watch", "m", "--learn", "--no-learn")


def test_a_key_repeated_within_options_is_refused(vedette, tmp_path):
    table = Path(__file__).parents[1] / "golden/table.csv"
    train = ["train", table, "-o", tmp_path / "m", "--set", "max_iter=1", "--set", "max_iter=2"]
    assert "--set gives max_iter two different values" in vedette(*train, code=2).stderr
    assert "two columns for ts" in vedette("flows", table, "--columns", "ts=a,ts=b", code=2).stderr


def test_every_command_that_shares_a_state_takes_the_file():
    taking = {name for name, command in COMMANDS.items() if command.takes_config}
    assert taking >= {"watch", "serve", "search", "incidents", "feedback", "rules", "detect"}


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if command.takes_config])
def test_every_option_means_the_same_in_the_file_and_the_command_line_wins(name, config, tmp_path):
    keys = keys_of(COMMANDS[name])
    model = ["m.vedette"] if keys.pop("model", None) else []
    words, lines, typed = [*model, *WORDS.get(name, ())], [f"[{name}]"], [[], []]
    for key, option in keys.items():
        if option.is_flag:
            lines.append(f"{key} = true")
            typed[0].append(f"--{key}"), typed[1].append(f"--no-{key}")
            continue
        values = two_values(option)
        lines.append(f'{key} = "{values[0]}"')
        for given, value in zip(typed, values, strict=True):
            given += [f"--{key}", tmp_path / "etc" / value if option.type_descriptor.is_path else value]
    path = config("\n".join(lines))
    assert parsed(name, *words, "--config", path).params == parsed(name, *words, *typed[0]).params
    assert parsed(name, *words, "--config", path, *typed[1]).params == parsed(name, *words, *typed[1]).params


def test_the_top_level_is_shared_but_a_query_keeps_its_own_format_and_port(config, tmp_path, monkeypatch):
    text = '\ufeffModel = "m"\r\nstate = "~/s"\r\nformat = "EVE"\r\nport = 9\r\nhistory_size = 0\r\n'
    text += '[detect]\r\nformat = "csv"'
    monkeypatch.setenv("VEDETTE_CONFIG", str(config(text)))
    watch = parsed("watch").params
    assert (watch["model"], watch["state"]) == (tmp_path / "etc/m", Path.home() / "s")
    assert (watch["alert_format"], watch["history_size"]) == ("eve", "0")
    assert parsed("serve").params["port"] == 9 and parsed("detect", "-").params["alert_format"] == "csv"
    assert (
        parsed("incidents").params["alert_format"] == "text" and parsed("incidents").params["state"] == watch["state"]
    )
    assert not parsed("search").params["port"]


def test_the_systems_file_is_only_for_a_command_with_no_other_state_to_look_at(config, tmp_path, monkeypatch):
    monkeypatch.setattr("vedette.cli.command.SYSTEM_CONFIG", config('model = "m"\nstate = "s"\nallow = "a"'))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for words in (["incidents", "9ef979"], ["search"], ["rules"], ["feedback", "9ef979", "false"]):
        assert parsed(*words).params["state"] == tmp_path / "etc/s"
    for words in (["watch", "m"], ["detect", "m", "-"], ["serve", "m"], ["feedback", "m.vedette", "9ef979", "false"]):
        assert parsed(*words).params["state"] is None
    assert parsed("notify", "--test", "--notify", "a://1").params["state"] is None
    (tmp_path / "vedette").mkdir()
    assert parsed("incidents").params["state"] is None


def test_model_may_be_left_out_before_other_arguments(config, tmp_path):
    path, ours = config('model = "m"'), tmp_path / "etc/m"
    Path("other").write_bytes((Path(__file__).parents[1] / "golden/table-icln.vedette").read_bytes())
    Path("conn.log").write_text("#separator")
    for first, model in (([], ours), (["other"], Path("other")), (["new.vedette"], Path("new.vedette"))):
        feedback = parsed("feedback", "--config", path, *first, "9ef979", "3fa21b", "false").params
        assert (feedback["model"], list(feedback["incidents"])) == (model, ["9ef979", "3fa21b"])
        detect = parsed("detect", *first, "conn.log", "-", "--config", path).params
        assert (detect["model"], list(detect["source"])) == (model, ["conn.log", "-"])
    assert parsed("watch", "new", "--config", path).params["model"] == Path("new")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('# a\n\nstate = "s"\nintreface = "eth0"', "line 4: unknown key 'intreface'; did you mean 'interface'?"),
        ('threats = [\n"a",\n"b"]\n\nkeep = 0\n', "line 5: keep: "),
        ('threats = [\n  "a",\n  true,\n]', "line 3: threats must be a number or a text"),
        ('filter = """\nkeep = 1\n"""\nkeep = "many"', "line 4: keep: "),
        ('learn = "no"', "line 1: learn must be true or false"),
        ('format = "json"', "line 1: format: "),
        ('state = ""', "line 1: state must be"),
        ('state = "~nobody-at-all/s"', "line 1: state: "),
        ('state = ["a", "b"]', "line 1: state takes one value"),
        ('\nhistory-age = "a week"', "line 2: history-age: 'a week' is not a length of time"),
        ('history-age = "1d"\nhistory_age = "2d"', "line 2: history-age is given twice"),
        ("limit = 3", "line 1: unknown key 'limit'; it belongs under [incidents]"),
        ("[serve]\nport = 1\nkeep = 9", "line 3: unknown key 'keep'; it is not for serve, so move it above"),
        ('[incidents]\nseverity = ["high", "grave"]', "line 2: severity: "),
        ("\n[wacth]\nkeep = 1", "line 2: unknown key 'wacth'; did you mean 'watch'?"),
        ("keep = 1\nkeep = 2\n", "not valid TOML: Cannot overwrite a value (at line 2"),
        (b'\nstate = "caf\xe9"', "line 2: not UTF-8"),
        pytest.param("#" * 100_001, "at most 100,000 bytes", id="too long"),
    ],
)
def test_a_mistake_is_refused_with_its_line_by_any_command(text, message, config):
    with pytest.raises(UsageError) as refusal:
        parsed("search", "--config", config(text))
    assert str(refusal.value).startswith("etc/vedette.toml") and message in str(refusal.value)


@pytest.fixture
def notifying():
    """The commands, with a `watch` that has nothing but receivers."""

    def watch(state: Path | None = None, notify: Annotated[list[str] | None, Option()] = None): ...

    group = get_command(app)
    group.commands["watch"] = Command("watch", params=list(declared(watch).params))
    return lambda *words: parsed("watch", *words, group=group)


def test_receivers_are_urls_or_tables(notifying, config, caplog):
    expected = [ReceiverEntry("a://1"), ReceiverEntry("b://2", "high", "eve")]
    inline = 'notify = [\n"a://1",\n{url = "b://2", min_severity = "High", format = "eve"},\n]'
    tables = '[[notify]]\nurl = "a://1"\n[[notify]]\nurl = "b://2"\nmin-severity = "high"\nformat = "eve"'
    for text in (inline, tables):
        assert receiver_entries(notifying("--config", config(text)), "notify") == expected
    assert receiver_entries(notifying("--config", config(tables), "--notify", "c://3"), "notify") == [
        ReceiverEntry("c://3")
    ]
    for text, line in ((inline, 3), (tables, 6)):
        with pytest.raises(UsageError, match=f"line {line}: unknown key 'fromat'; did you mean 'format'"):
            notifying("--config", config(text.replace("format", "fromat")))
    with pytest.raises(UsageError, match="line 1: this receiver has no url"):
        notifying("--config", config('[[notify]]\nformat = "eve"'))
    assert not caplog.records
    (path := config(tables)).chmod(0o644)
    with caplog.at_level(logging.WARNING):
        notifying("--config", path)
    assert "everyone can read it" in caplog.text and "a://1" not in caplog.text


def test_a_value_that_only_the_command_can_judge_has_its_line_too(vedette, config):
    path = config('model = "m"\nstate = "s"\nfollow = "conn.log"\ntimezone = "Mars/Olympus"')
    assert "etc/vedette.toml, line 4: " in vedette("watch", "--config", path, code=2).stderr
    assert "missing.toml: No such file" in vedette("incidents", "--config", "missing.toml", code=1).stderr


def test_a_command_that_is_prepared_alone_still_checks_the_tables_of_the_others(vedette, config):
    path = config("[serve]\nprot = 1\n")
    assert "line 2: unknown key 'prot'; did you mean 'port'?" in vedette("search", "--config", path, code=2).stderr
