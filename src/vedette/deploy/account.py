"""The services' account, and what it may read and write."""

import grp
import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vedette.deploy.site import SERVICE_PATH, Need, Site
from vedette.errors import UsageError, VedetteError

DEFAULT_USER = "vedette"


def default_user() -> str:
    return pwd.getpwuid(os.geteuid()).pw_name if os.geteuid() else DEFAULT_USER


def ensure_account(name: str, home: Path) -> bool:
    """Make a system account unless there is one of that name, and tell whether it did."""
    if not re.fullmatch(r"\w[\w.@-]*", name):
        raise UsageError(f"{name!r} is not the name of an account")
    if os.geteuid() and name != default_user():
        raise UsageError(f"only root can prepare services for the account {name}; use sudo")
    try:
        pwd.getpwnam(name)
    except KeyError:
        options = ["--system", "--user-group", "--no-create-home", "--shell=/usr/sbin/nologin", f"--home-dir={home}"]
        command = [shutil.which("useradd", path=SERVICE_PATH) or "useradd", *options, "--", name]
        if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
            raise VedetteError(
                f"cannot make the account {name} ({done.stderr.strip()}); --user takes another"
            ) from None
        return True
    return False


def hand_over(path: Path, user: str) -> None:
    if not os.geteuid():
        entry = pwd.getpwnam(user)
        os.chown(path, entry.pw_uid, entry.pw_gid, follow_symlinks=False)


def useful_groups(site: Site) -> list[str]:
    """The groups, such as adm or zeek, that give the account something that it needs. Never root's."""
    names, groups = {group.gr_gid: group.gr_name for group in grp.getgrall() if group.gr_gid}, list[str]()
    for need in site.needs:
        while (blocked := obstacles(site, need, groups)) and blocked[0].exists():
            name = names.get(blocked[0].stat().st_gid)
            if not name or blocked[0] in obstacles(site, need, [*groups, name]):
                break
            groups.append(name)
    return groups


def obstacles(site: Site, need: Need, groups: list[str]) -> list[Path]:
    """The folders on the way, and the path itself, that refuse the account. Links are followed."""
    blocked = []
    for target in dict.fromkeys((need.path, need.path.resolve())):
        for path in (*reversed(target.parents), target):
            is_replaced = any(path in mount.parents for mount in site.mounts)
            if not is_replaced and not _allows(path, need.mode if path == target else os.X_OK, site.user, groups):
                blocked.append(path.resolve())
    return list(dict.fromkeys(blocked))


def _allows(path: Path, mode: int, user: str, groups: list[str]) -> bool:
    """By this one file's mode and ACL, whatever the folders above it allow. One that is not there yet passes."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    try:
        with _as_user(user, groups):
            return os.access(f"/proc/self/fd/{descriptor}", mode, effective_ids=True)
    finally:
        os.close(descriptor)


@contextmanager
def _as_user(user: str, groups: list[str]) -> Iterator[None]:
    if os.geteuid():  # then it is that user already
        yield
        return
    entry, own_group, own_groups = pwd.getpwnam(user), os.getegid(), os.getgroups()
    os.setgroups(os.getgrouplist(user, entry.pw_gid) + [grp.getgrnam(name).gr_gid for name in groups])
    os.setegid(entry.pw_gid)
    os.seteuid(entry.pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(own_group)
        os.setgroups(own_groups)
