"""A role in a defender's words, for as long as nobody has named it."""

import re
import textwrap
from collections import defaultdict
from string import ascii_uppercase

from vedette.detectors.roles import Role

_ACRONYMS = (
    "ftp ssh smtp dns dhcp tftp http pop3 rpc ntp imap snmp ldap https smb vpn mqtt nfs rdp stun sip vnc irc icmp"
)
_SERVICES = {name: name.upper() for name in _ACRONYMS.split()} | {
    "winrm": "WinRM", "kerberos": "Kerberos", "netbios": "NetBIOS", "telnet": "Telnet", "high-port": "high ports",
    "low-port": "other low ports", "database": "databases",
}  # fmt: skip
# What a server is called, by the first of these that it serves.
_SERVERS = {
    "kerberos": "Domain controller", "ldap": "Directory server", "dhcp": "DHCP server", "dns": "DNS server",
    "printing": "Printer", "smtp": "Mail server", "imap": "Mail server", "database": "Database server",
    "smb": "File server", "nfs": "File server", "https": "Web server", "http": "Web server", "ssh": "SSH server",
}  # fmt: skip


def deeds(role: Role) -> str:
    """As "manage machines by SSH; log in to the domain; browse the web", to follow "30 devices that"."""
    text = re.sub(r"browses?", r"\g<0> the web", role.description.partition(" that ")[2])
    return re.sub(r"[\w-]+", lambda word: _SERVICES.get(word[0], word[0]), text)


def captions(roles: list[Role]) -> dict[int, str]:
    """By id. Roles that would have the same one are lettered, the largest first."""
    alike = defaultdict(list)
    for role in roles:
        alike[_noun(role)].append(role)
    return {
        role.id: noun + "s" * (role.size != 1) + (f" {_letters(place)}" if len(some) > 1 else "")
        for noun, some in alike.items()
        for place, role in enumerate(some)
    }


def map_lines(caption: str) -> list[str]:
    """As much as a hexagon has room for. Only a name that was typed can be longer, and it then ends in an ellipsis."""
    return textwrap.wrap(caption, len("controllers A"), max_lines=2, placeholder="…")


def _letters(place: int) -> str:
    """A to Z, then AA."""
    return ascii_uppercase[place % 26] * (1 + place // 26)


def _noun(role: Role) -> str:
    """As "SSH admin" or "File server"."""
    parts = role.behaviour.split("; ")
    verb, _, rest = parts[0].replace("machines by ", "").partition(" ")
    services = rest.split(", ")
    first = _SERVICES.get(services[0], services[0])
    if verb == "manage":
        noun = f"{first} admin" if "browse" in parts else f"{first} manager"
    elif verb == "serve":
        noun = next((name for service, name in _SERVERS.items() if service in services), "Server")
    elif verb == "log":
        noun = "Domain PC" if "browse" in parts else "Domain member"
    else:
        noun = "Web user" if verb == "browse" else "Other device"
    return noun
