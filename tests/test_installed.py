"""A wheel and a git URL each hold the whole product, and run the demo away from the checkout.

pip installs them into a folder, and the dependencies are those of this environment.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from vedette import __version__

ROOT = Path(__file__).parents[1]


def wheel(folder, _):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True)
    (built,) = folder.glob("*.whl")  # built from the source archive, so that is whole too
    return built


def git_url(folder, program):
    """Of a repository with the files as they are now, so that one that git ignores is missed here too."""
    git = [
        program("git"),
        f"--git-dir={folder / 'vedette.git'}",
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@invalid",
    ]
    subprocess.run([*git, "init", "--quiet", "--bare"], check=True)
    for step in ("add .gitignore LICENSE README.md pyproject.toml src", "commit --quiet --message=Test"):
        subprocess.run([*git, f"--work-tree={ROOT}", *step.split()], cwd=ROOT, check=True)
    return f"git+{(folder / 'vedette.git').as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def site(request, program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    options = [
        "--quiet",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-compile",
        "--target",
        folder / "site",
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, request.param(folder, program)], check=True)
    return folder / "site"


def files(package):
    return {path.relative_to(package) for path in package.rglob("*.*") if "__pycache__" not in path.parts}


def test_every_file_of_the_package_is_installed(site):
    assert files(site / "vedette") == files(ROOT / "src/vedette")
    assert {".html", ".css", ".js", ".svg", ".typed"} <= {path.suffix for path in files(site / "vedette")}


def test_the_demo_runs_outside_the_checkout(site, tmp_path):
    def run(*command, **variables):
        environment = os.environ | {"PYTHONPATH": str(site)} | variables
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    script = site / "bin/vedette"
    assert run(sys.executable, "-c", "import vedette; print(vedette.__file__)").startswith(str(site))
    assert run(sys.executable, "-m", "vedette", "--version") == f"vedette {__version__}\n"
    completed = run(script, _VEDETTE_COMPLETE="complete_bash", COMP_WORDS="vedette de", COMP_CWORD="1")
    assert completed.split() == ["demo", "detect"]
    shown = run(script, "demo")
    assert "Port scan: " in shown and "is incident" in shown and "was missed" not in shown
