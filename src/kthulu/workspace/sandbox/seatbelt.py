"""The Seatbelt profile for a layout, on macOS. Its text is tested; it has not been run."""

import os
import re
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from kthulu.config.home import private_folder
from kthulu.workspace.sandbox.layout import Layout

PROGRAM = "/usr/bin/sandbox-exec"
FOLDER_VARIABLE = "DIRHELPER_USER_DIR_SUFFIX"
"""It names a subfolder of the user's temporary and cache folders, which macOS then gives out."""
_USER_TEMPORARY, _USER_CACHE = 65537, 65538  # for confstr; Python has no names for them
# No Launch Services or Apple events: either would act outside the sandbox.
_SERVICES = (
    *("system.opendirectoryd.libinfo", "system.opendirectoryd.membership", "logd", "fonts"),
    *("bsd.dirhelper", "FSEvents", "system.notification_center", "system.logger"),
    *("PowerManagement.control", "SystemConfiguration.configd"),  # uv panics without the last
)
# These fetch what a certificate names, which is a way out, so they come only with some network.
_SERVICES_FOR_TLS = ("trustd.agent", "ocspd", "SecurityServer")
_SERVICES_FOR_NETWORK = ("networkd", "SystemConfiguration.DNSConfiguration", "dnssd.service")
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read user-preference-read pseudo-tty)
(allow ipc-posix-sem ipc-posix-shm iokit-get-properties file-ioctl file-read*)
(allow sysctl-write (sysctl-name "kern.grade_cputype")) ; Java's query counts as a write
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow signal process-info* (target same-sandbox))
(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|dtracehelper|fd/[0-9]+|ttys[0-9]+)$"))
(allow system-socket (socket-domain AF_UNIX))"""


def private_folders(name: str) -> list[Path]:
    """Make the folders for `FOLDER_VARIABLE`. Apple's mktemp, Java and Swift ignore $TMPDIR."""
    parents = filter(None, map(os.confstr, (_USER_TEMPORARY, _USER_CACHE)))
    return [private_folder(Path(parent, name)).resolve() for parent in parents]


def command(
    layout: Layout, other_ports: Collection[int], private: Collection[Path] = ()
) -> list[str]:
    """Return the sandbox-exec command. Paths are parameters, so none is read as profile text."""
    paths: dict[Path, str] = {}

    def name(path: Path) -> str:
        return f'(param "{paths.setdefault(path, f"P{len(paths)}")}")'

    own = (*layout.writable, layout.temporary, *private)
    rules = [(p, "allow file-read*") for p in layout.readable]
    rules += [(p, "allow file-read* file-write*") for p in own]
    rules += [(p, "deny file-write*") for p in layout.protected]
    rules += [(p, "deny file-read-data file-write*") for p in layout.hidden]
    rules.sort(key=lambda rule: len(rule[0].parts))  # the last rule that matches decides
    lines = [_BASE]
    for path, rule in rules:
        # A rule for one operation outranks any for its family, so a grant names both.
        rule = rule.replace("allow file-read*", "allow file-read* file-read-data")
        lines.append(f"({rule} (subpath {name(path)}))")
    above = (p for path in (*layout.protected, *layout.hidden) for p in path.parents)
    for folder in dict.fromkeys(p for p in above if any(map(p.is_relative_to, layout.writable))):
        lines.append(f"(deny file-write-unlink (literal {name(folder)}))")  # or renamed away
    for folder in (layout.temporary, *private):
        lines.append(f"(deny file-write-unlink (literal {name(folder)}))")
    services = [*_SERVICES, *(_SERVICES_FOR_TLS if layout.network or layout.tls else ())]
    for path in own:
        lines.append(f"(allow network-bind network-outbound (subpath {name(path)}))")
    if layout.network:
        services += _SERVICES_FOR_NETWORK
        lines.append("(allow system-socket)")
        lines.append('(allow network-bind network-inbound (local ip "*:*"))')
        lines.append('(allow network-outbound (remote ip "*:*"))')
        lines.append('(allow network-outbound (literal "/private/var/run/mDNSResponder"))')
    else:
        lines.append('(allow network-bind network-inbound (local ip "localhost:*"))')
        lines.append('(allow network-outbound (remote ip "localhost:*"))')
        for port in sorted(set(other_ports) - set(layout.ports)):
            lines.append(f'(deny network-outbound (remote ip "localhost:{port}"))')
    lines += (f'(allow mach-lookup (global-name "com.apple.{each}"))' for each in services)
    parameters = (f"-D{key}={path}" for path, key in paths.items())
    return [PROGRAM, "-p", "\n".join(lines), *parameters, "--"]


def listening() -> set[int]:
    """Return the listening ports. macOS has one loopback, so they are denied one by one."""
    with suppress(OSError, subprocess.TimeoutExpired):
        netstat = ["/usr/sbin/netstat", "-an", "-p", "tcp"]
        table = subprocess.run(netstat, capture_output=True, text=True, timeout=10).stdout
        return {int(port) for port in re.findall(r"\.(\d+)\s+\*\.\*\s+LISTEN", table)}
    return set()
