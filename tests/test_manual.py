"""The manual's commands run, and print what it shows. Its options, keys and links exist."""

import gzip
import re
import shlex
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from vedette.cli import app
from vedette.connections import LOOKUP_SCHEMA
from vedette.detectors.registry import kinds
from vedette.incidents.allow import AllowList
from vedette.incidents.incident import BEHAVIOURS

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_NOT_DECLARED = {"--cap-add", "--conn-only", "--no-learn"}  # Podman's, a benchmark's, and one that the parser adds
_NOT_RUN = {"datasets", "reproduce"}  # a download, and minutes of training; tests/papers has both

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class Block(NamedTuple):
    language: str
    text: str


def blocks(page: Path) -> list[Block]:
    return [Block(*found) for found in _FENCE.findall(page.read_text())]


def commands(block: Block) -> Iterator[list[str]]:
    """The arguments of each line that starts with `vedette`."""
    for line in block.text.replace("\\\n", " ").splitlines() if block.language == "sh" else ():
        if line.strip().startswith("vedette "):
            yield shlex.split(line, comments=True)[1:]


def run_page(name: str) -> list[str]:
    """Run a page's commands in this process, and give what each printed."""
    printed = []
    for arguments in (each for block in blocks(ROOT / "docs" / name) for each in commands(block)):
        if arguments[0] not in _NOT_RUN:
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, (arguments, result.output)
            printed.append(result.output)
    return printed


@pytest.fixture(scope="module")
def readme(vedette, tmp_path_factory):
    """The folder in which the README's commands have run, and each shown output beside the real one."""
    folder, outputs, printed = tmp_path_factory.mktemp("readme"), [], ""
    for block in blocks(ROOT / "README.md"):
        for arguments in commands(block):
            done = vedette(*arguments, cwd=folder)
            printed = done.stdout + done.stderr
        if block.language == "text":
            outputs.append((block.text, printed))
    return folder, outputs


@pytest.fixture
def demo(readme, tmp_path, monkeypatch):
    """Work in a copy of the demo's folder."""
    monkeypatch.chdir(shutil.copytree(readme[0] / "demo", tmp_path / "demo"))


def test_the_readme_shows_what_its_commands_print(readme):
    _, outputs = readme
    assert len(outputs) == 2
    for shown, printed in outputs:
        pattern = "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + r"\n" for line in shown.splitlines())
        assert re.fullmatch(pattern, printed), f"README.md shows\n{shown}\nbut the command prints\n{printed}"


def test_hunting(demo):
    _, as_json = run_page("hunt.md")
    assert "Beacon" in Path("findings.html").read_text()
    page = (ROOT / "docs/hunt.md").read_text()
    assert [key for key in set(re.findall(r'^    "(\w+)":', as_json, re.MULTILINE)) if f"`{key}`" not in page] == []


def test_triage_and_verdicts(demo):
    *_, shown, found = run_page("incidents.md")
    assert "Port scan" in shown and "10.0.0.15" in found
    *_, listed, removed = run_page("rules.md")
    assert "scan from" in listed and "Removed" in removed
    (entries,) = (block.text for block in blocks(ROOT / "docs/rules.md") if block.language == "toml")
    Path("allow.toml").write_text(entries)
    assert len(AllowList.load(Path("allow.toml")).entries) == 2


def test_training_and_captures(demo):
    assert "1 labelled by you" in run_page("training.md")[-1]
    run_page("captures.md")
    assert Path("both.parquet").exists()


def test_experiments(demo, data):
    for name in ("KDDTrain+.txt", "KDDTest+.txt"):
        with gzip.open(data / "nsl-kdd" / f"{name}.gz", "rt") as lines:
            Path(name).write_text("".join(islice(lines, 1500)))
    _, figures, compared = run_page("research.md")
    page = (ROOT / "docs/research.md").read_text()
    assert [key for key in re.findall(r'^  "(\w+)":', figures, re.MULTILINE) if f"`{key}`" not in page] == []
    assert "RandomForestClassifier" in compared
    (truth,) = (block.text for block in blocks(ROOT / "docs/research.md") if block.language == "csv")
    Path("truth.csv").write_text(truth)
    assert CliRunner().invoke(app, ["flows", "tuesday.pcap", "--truth", "truth.csv"]).stdout.count(",scan,") >= 1000


def test_python(demo, capsys):
    for block in blocks(ROOT / "docs/python.md"):
        exec(block.text, {})
    assert capsys.readouterr().out.count("Port scan") == 2 and Path("map.png").exists()


def test_every_behaviour_and_lookup_column_is_explained():
    headings = "".join(re.findall("^## .*", (ROOT / "docs/incidents.md").read_text(), re.MULTILINE))
    verdicts = {kind.verdict for kind in kinds().values()} - {"labelled-channel"}  # that is shown as its label
    assert [verdict for verdict in verdicts if f"`{verdict}`" not in headings] == []
    assert [name for name in BEHAVIOURS if f"`{name}`" not in headings + (ROOT / "docs/rules.md").read_text()] == []
    assert [name for name in LOOKUP_SCHEMA if f"`{name}`" not in (ROOT / "docs/names.md").read_text()] == []


def options(command) -> set[str]:
    own = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return own.union({"--help"}, *map(options, getattr(command, "commands", {}).values()))


@every_page
def test_options_exist(page):
    root = get_command(app)
    for name, *arguments in (each for block in blocks(page) for each in commands(block)):
        assert {each for each in arguments if re.fullmatch(r"--?[a-z-]+", each)} <= options(root.commands[name])
    prose = _FENCE.sub("", page.read_text())
    named = {word for code in re.findall(r"`([^`]+)`", prose) for word in code.split() if re.match("--[a-z]", word)}
    assert named - _NOT_DECLARED <= options(root)


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], path


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
