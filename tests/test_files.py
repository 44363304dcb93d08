import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.conftest import missing
from vedette.errors import UsageError
from vedette.files import locked, write_atomically
from vedette.text import parse_span, printable


def test_a_replaced_file_keeps_its_owner_its_mode_and_its_links(tmp_path):
    path, link = tmp_path / "allow.toml", tmp_path / "link"
    path.write_text("old")
    path.chmod(0o640)
    link.symlink_to(path)
    owner = os.geteuid() or 1234
    os.chown(path, owner, -1)
    with write_atomically(link) as stream:
        stream.write(b"new")
    assert (path.read_text(), path.stat().st_uid, path.stat().st_mode & 0o777) == ("new", owner, 0o640)
    assert link.is_symlink()


def test_a_new_file_is_private_and_an_old_one_keeps_its_mode_whatever_the_umask(tmp_path):
    (old := tmp_path / "old").touch()
    old.chmod(0o666)
    for path in (old, new := tmp_path / "new"):
        with write_atomically(path) as stream:
            stream.write(b"text")
    assert (old.stat().st_mode & 0o777, new.stat().st_mode & 0o777) == (0o666, 0o600)


@pytest.mark.parametrize("groups", [[], [4321]], ids=["outside the group", "in the group"])
@pytest.mark.parametrize("acl", ["", "u:777:r"])
@pytest.mark.parametrize("content", ["new", "longer than the old"])
def test_a_replaced_file_keeps_its_group_and_acl(program, groups, acl, content, tmp_path):
    if os.geteuid():
        missing("root, to be another user")
    (path := tmp_path / "flows.csv").write_text("the old one")
    path.chmod(0o640), os.chown(path, 1234, 4321), os.chown(tmp_path, 1234, 1234)
    subprocess.run([program("setfacl"), "-dm", "u:888:r", tmp_path], check=True)
    if acl:
        subprocess.run(["setfacl", "-m", acl, path], check=True)
    before = subprocess.check_output(["getfacl", "-np", path])
    script = f"""import os, vedette.files
os.chroot("."), os.setgroups({groups}), os.setgid(1234), os.setuid(1234)
with vedette.files.write_atomically("/flows.csv") as stream: stream.write(b"{content}")"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert subprocess.check_output(["getfacl", "-np", path]) == before
    assert path.read_text() == content and list(tmp_path.iterdir()) == [path]


def test_control_characters_are_spelled_out():
    assert printable("é\x1b[2J\n\u202e") == "é\\x1b[2J\\n\\u202e"


def test_spans():
    assert [parse_span(text) for text in ("90", "1.5m", " 2H", "7d")] == [90, 90, 7200, 604800]
    with pytest.raises(UsageError, match="soon"):
        parse_span("soon")


def test_a_lock_makes_others_wait_and_leaves_no_file(tmp_path):
    def write():
        with locked(tmp_path / "model"):
            return True

    with ThreadPoolExecutor(1) as pool:
        with locked(tmp_path / "model"):
            second = pool.submit(write)
            assert not wait([second], timeout=0.1).done
        assert second.result(timeout=10)
    assert not list(tmp_path.iterdir())
