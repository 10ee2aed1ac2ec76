"""Reads a command's output for signs that the sandbox stopped it, and says how to go on."""

import os
import re
import shlex
from pathlib import Path

from msgspec import Struct

from kthulu.config.project import repo_root
from kthulu.workspace import git_commands
from kthulu.workspace.guard import Guard
from kthulu.workspace.protected import protected_in
from kthulu.workspace.sandbox import git_config
from kthulu.workspace.sandbox.ports import listening_here
from kthulu.workspace.sandbox.sandbox import Sandbox

_PROTECTED = r"(?<![\w.])(\.git/(?:hooks|config)|\.kthulu|\.mcp\.json|\.claude/settings[.\w]*)"
_READ_ONLY = r"(?i:read-only file system)|EROFS|\.(git|kthulu|claude|mcp)\b.*resource busy"
_REFUSED = r"(?i:permission denied|operation not permitted)|EACCES|EPERM"
_ABSENT = rf"No such file|ENOENT|not found|{_REFUSED}"
_NO_NETWORK = (
    r"(?i:network is unreachable|(could not|couldn't|unable to|failed to) resolve (host|address)"
    r"|failure in name resolution|failure resolving|name or service not known|dns error"
    r"|nodename nor servname|dial (tcp|udp)|failed to establish a new connection)"
    r"|EAI_AGAIN|ENOTFOUND|ENETUNREACH|UnknownHostException"
)
_NO_ANSWER = r"(?i:connection refused|(failed to|couldn't|could not) connect)|ECONNREFUSED"
_SERVICE = (
    r"docker\.sock|Docker daemon|/run/\S*(sock|PGSQL)|connect to (\w+ )?bus|no new privileges"
)
_STOPPED = r": (?:Device or resource busy|Read-only file system|Operation not permitted)"
_UNSIGNED = r"(?m)^error: (gpg failed to sign|Couldn't load public key|Couldn't get agent socket)"
_CONFIG = "git's config is read-only, because it can name programs that run later"


class Blocked(Struct, frozen=True):
    reason: str
    cure: str
    may_run_outside: bool = True
    """This is False for a deny rule, or when the sandbox is probably not the cause."""
    warns: bool = False
    """The user should be warned of the state that the command left."""
    misleads: bool = False
    """The output is wrong, even where the command succeeded."""
    sibling: Path | None = None
    """The command could not write this path, which is elsewhere in the project's repository."""
    cured: bool = False
    """The cause is gone, so the command only needs to run again."""

    @property
    def note(self) -> str:
        return f"[Sandbox: {self.reason}. Do not work around it. {self.cure}]"


def blocked(
    sandbox: Sandbox, guard: Guard, command: str, output: str, *, failed: bool
) -> Blocked | None:
    assert sandbox.backend is not None
    if any(git_commands.git_calls(command)) or command == "git":
        masked = _masked(sandbox, guard, output)
        if could_not_write_config(output) and git_config.is_about_a_branch(output):
            return masked
        if found := _git_failure(guard, output) or masked:
            return found
    # `a; b` and `a | tail` hide a failure, but a long success only quotes such words.
    output = output if failed else output[-600:]
    mounts, offline = sandbox.backend.name == "bubblewrap", not sandbox.settings.network
    if re.search(f"{_ABSENT}|{_READ_ONLY}|unsupported file type", output):
        for word in set(re.findall(r"[^\s'\"‘’:`]{1,1024}", output)):
            path = guard.root / word
            if rule := guard.no_read.covering(path) or guard.no_edit.covering(path):
                return Blocked(f"the user's rule denies {rule.text}", "Do without it.", False)
    if re.search(_ABSENT, output):
        for path in sandbox.hidden:
            if _mentioned(path, f"{command}\n{output}"):
                cure = "The user can list it in sandbox.readable."
                return Blocked(f"{path} is hidden because it may hold credentials", cure)
    if re.search(f"{_READ_ONLY}|{_REFUSED}|resource busy|readonly database", output):
        for path in guard.uncopied:
            if path.name in f"{command}\n{output}" or (
                "readonly database" in output and re.search(r"db|sqlite", path.suffix)
            ):
                reason = f"{guard.show(path)} is read-only, because undo has no copy of it"
                limits = "largest_file_mib, most_new_mib or most_files"
                return Blocked(reason, f"The user can raise {limits} under [checkpoints].")
    if program := _new_program(sandbox, guard.root, command, output):
        reason = (
            f"a command cannot run {guard.show(program)} if it has just made that file, because "
            "the folder holds hidden files"
        )
        return Blocked(reason, "Run it in a command of its own.", cured=True)
    if offline and re.search(_NO_NETWORK, output):
        reason = "commands have no network"
        if not sandbox.backend.by_port:
            reason += ", except for HTTP and HTTPS through $HTTPS_PROXY"
        return Blocked(reason, "The user can give --allow-network.")
    if re.search(_SERVICE, output):
        cure = "The user can list a socket in sandbox.readable."
        return Blocked("commands cannot use sudo or this machine's services", cure)
    shared = sandbox.backend.namespaces is None
    reach = "reach only the servers that earlier commands started"
    if sandbox.backend.by_port:
        reach = "reach no server, not even their own"
    denied_port = shared and re.search(_REFUSED, output) and re.search("(?i)connect|urlop", output)
    if offline and (re.search(_NO_ANSWER, output) or denied_port):
        ports = set(map(int, re.findall(r"\b\d{2,5}\b", f"{command} {output}")))
        ours = sandbox.ports.forwarded.values() if sandbox.ports else ()
        theirs = ports & listening_here().difference(ours)
        reason = f"commands {reach}"
        cure = "The user can list a port in sandbox.ports" + ", or give --allow-network" * shared
        return Blocked(reason, f"{cure}.", bool(theirs) or shared)
    refused = not mounts and re.search(_REFUSED, output)  # 126 is a file that is not executable
    if re.search(_READ_ONLY, output) or (refused and "Exit code 126" not in output):
        if named := re.search(_PROTECTED, output):
            reason = f"{named[1]} is read-only, because it controls what git or an agent runs"
            return Blocked(reason, "Tell the user what to change there.")
        if sibling := _sibling(guard, output):
            cure = "Run it again, and the user is asked to open the whole repository."
            return Blocked(f"commands may not write {sibling} yet", cure, False, sibling=sibling)
        if cache := sandbox.caches.replace_named(_refusals(output)):
            cure = "Run it again: commands now have a cache of their own."
            return Blocked(f"{cache} is read-only", cure, False, cured=True)
        lines = (line for line in output.splitlines() if re.search(_REFUSED, line))
        if refused and any(re.search(r"(?<![\w./-])/tmp/[^/\s]+(?!\S)", each) for each in lines):
            return Blocked("/tmp is read-only", "Temporary files go in $TMPDIR.")
        reason = (
            "commands write only in the project and $TMPDIR, and never to git's hooks and config "
            "or the agent's settings"
        )
        cure = "The user can add a folder with /add-dir or --add-dir"
        if refused and shared and offline:  # a refused connection reads the same
            reason += f", and {reach}"
            cure += ", or give --allow-network"
        return Blocked(reason, f"{cure}.")
    return None


def _refusals(output: str) -> str:
    """Return the lines that report a refusal, with the few before each that may name its path."""
    lines = output.splitlines()
    found = (at for at, line in enumerate(lines) if re.search(f"{_READ_ONLY}|{_REFUSED}", line))
    return "\n".join(line for at in found for line in lines[max(at - 3, 0) : at + 1])


def _new_program(sandbox: Sandbox, root: Path, command: str, output: str) -> Path | None:
    """Return a program in a brokered folder that the output says was refused."""
    if not sandbox.brokered:
        return None
    folders = [root / each for each in ("", *re.findall(r"\bcd ([\w./-]+)", command))]
    for word in re.findall(r"[\w.@+/-]+", _refusals(output)[-2000:]):
        for path in (Path(os.path.realpath(folder / word)) for folder in folders if "/" in word):
            is_program = os.path.isfile(path) and os.access(path, os.X_OK)
            if is_program and any(map(path.is_relative_to, sandbox.brokered)):
                return path
    return None


def _sibling(guard: Guard, output: str) -> Path | None:
    """Return a path elsewhere in the repository that the output says could not be written."""
    for line in output.splitlines():
        if re.search(f"{_READ_ONLY}|{_REFUSED}", line):
            # A shell or an interpreter names itself first, and the file last.
            words = re.findall(r"[^\s'\"‘’:`\0]*/[^\s'\"‘’:`\0]*", line[-1000:])[-1:]
            paths = (Path(os.path.realpath(guard.root / word)) for word in words)
            if found := next(filter(guard.is_sibling, paths), None):
                return found
    return None


def _git_failure(guard: Guard, output: str) -> Blocked | None:
    """Explain what git could not do. It meets a protected file only in a script or an alias."""
    if names := files_not_replaced(guard, output):
        reason = (
            f"git could not change {', '.join(names)}, which commands may not write, because it "
            "controls what git or an agent runs"
        )
        restore = shlex.join(["git", "restore", "--", *(f":/{name}" for name in names)])
        cure = (
            "Git may have stopped part-way: do not commit what `git status` now shows. The user "
            f"can run `{restore}`, or take it all back with undo."
        )
        return Blocked(reason, cure, False, warns=True)
    if re.search(_UNSIGNED, output):
        cure = "Nothing was made. The user can run the command outside."
        return Blocked("git cannot sign, because the keys are hidden", cure, warns=True)
    if could_not_write_config(output):
        cure = "`git -c KEY=VALUE …` sets a value for one command. The user can run this one."
        return Blocked(_CONFIG, cure)
    return None


def could_not_write_config(output: str) -> bool:
    return bool(re.search(rf"could not (write|lock) config file \S*config{_STOPPED}", output))


def files_not_replaced(guard: Guard, output: str) -> list[str]:
    """Return the protected files that git says it could not write, from the repository's root."""
    names = re.findall(rf"unable to unlink (?:old )?'([^'\n]+)'{_STOPPED}", output)
    top, protected = repo_root(guard.root), protected_in(guard.root) if names else []
    return [n for n in dict.fromkeys(names) if any(map((top / n).is_relative_to, protected))]


def _masked(sandbox: Sandbox, guard: Guard, output: str) -> Blocked | None:
    """Explain a denied file that git shows as changed and cannot store."""
    for path in sandbox.masked:
        name, rule = guard.show(path), guard.no_read.covering(path, folder=path.is_dir())
        said = r"(?m)(^ ?[MDT] +|(modified|deleted|typechange): +|(error|fatal): .*)"
        if rule and re.search(rf"{said}(?<![\w.-]){re.escape(name)}(?![\w.-])", output):
            return Blocked(
                f"the user's rule {rule.text} hides {name}, so git takes it for changed and "
                "cannot store it",
                f"If it is unchanged, git works in a call with no other program. Otherwise leave "
                f"it out, as in `git add -A -- . {shlex.quote(f':!{name}')}`, and commit without "
                "-a. The user can commit or ignore it, or narrow the rule.",
                False,
                misleads=True,
            )
    return None


def _mentioned(path: Path, text: str) -> bool:
    names = [str(path)]
    if path.is_relative_to(Path.home()):
        names += (f"{start}/{path.relative_to(Path.home())}" for start in ("~", "$HOME"))
    return any(re.search(rf"{re.escape(name)}(?![\w.-])", text) for name in names)
