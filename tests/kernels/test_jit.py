import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vedette
from vedette.kernels import addresses
from vedette.kernels.jit import kernel

SCRIPT = """
import logging, numpy
logging.basicConfig(level="INFO")
from vedette.kernels.addresses import host_ids
print(host_ids(numpy.ones((1, 2), "uint64"))[0])
"""


def run(source, cache):
    environment = os.environ | {"PYTHONPATH": str(source), "XDG_CACHE_HOME": str(cache)}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True, check=True)
    return done.stdout, "Compiling" in done.stderr


def test_a_changed_helper_in_another_file_is_compiled_again(tmp_path):
    package = shutil.copytree(Path(vedette.__file__).parent, tmp_path / "vedette")
    before, compiled = run(tmp_path, tmp_path / "cache")
    assert compiled
    assert run(tmp_path, tmp_path / "cache") == (before, False)
    (package / "files.py").write_text((package / "files.py").read_text() + "# no kernel sees this\n")
    assert run(tmp_path, tmp_path / "cache") == (before, False)
    table = package / "kernels" / "table.py"
    table.write_text(table.read_text().replace("uint64(31)", "uint64(29)"))
    assert run(tmp_path, tmp_path / "cache")[0] != before
    assert not list(package.rglob("*.nbi"))


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Declare and run a kernel as a new process would, and return whether it had to be compiled."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    parsed = np.ones((1, 2), np.uint64)

    def compiles():
        host_ids, ids = kernel(addresses._host_ids.py_func), np.zeros(1, np.uint64)
        host_ids(*parsed.T, ids)
        assert ids == addresses.host_ids(parsed)
        return not host_ids.stats.cache_hits

    return compiles


DAMAGE = {
    "empty": lambda whole: b"",
    "truncated": lambda whole: whole[: len(whole) // 2],
    "garbage": lambda whole: b"garbage" * 999,
    "one bit": lambda whole: whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_replaced(compiles, tmp_path, damage):
    assert compiles()
    (path,) = tmp_path.glob("vedette/kernels/*/*")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_read_only_cache_is_used_as_far_as_it_goes(compiles, tmp_path, monkeypatch):
    def read_only(*_):  # permissions would not stop root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    assert compiles()
    (path,) = tmp_path.glob("vedette/kernels/*/*")
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", read_only)
        assert not compiles()
        path.write_bytes(b"")
        assert [compiles(), compiles()] == [True, True]


def test_kernels_run_when_the_cache_folder_cannot_be_made(compiles, tmp_path):
    (tmp_path / "vedette").touch()
    assert [compiles(), compiles()] == [True, True]
