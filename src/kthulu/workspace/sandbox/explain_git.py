"""Explains a git command that went on past a protected file, and so is left half done."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kthulu.config.project import repo_root
from kthulu.workspace.guard import Guard
from kthulu.workspace.protected import git_folders, protected_in

_STOPPED = r": (?:Device or resource busy|Read-only file system|Operation not permitted)"
_UNSIGNED = r"(?m)^error: (gpg failed to sign|Couldn't load public key|Couldn't get agent socket)"
_CONFIG = "git's config is read-only, because it can name programs that run later"


class Blocked(Struct, frozen=True):
    reason: str
    cure: str
    may_run_outside: bool = True
    """This is False for a deny rule, or when the sandbox is probably not the cause."""
    follow_up: str = ""
    """This command does what was left undone, where the first cannot be run again."""
    warns: bool = False
    """The user should be warned of the state that the command left."""
    misleads: bool = False
    """The output is wrong, even where the command succeeded."""

    @property
    def note(self) -> str:
        return f"[Sandbox: {self.reason}. Do not work around it. {self.cure}]"


def explain_git_failure(guard: Guard, command: str, output: str, *, failed: bool) -> Blocked | None:
    top = repo_root(guard.root)
    if names := files_not_replaced(guard, output):
        reason = (
            f"git could not change {', '.join(names)}, which commands may not write, because it "
            "controls what git or an agent runs"
        )
        if failed:
            cure = (
                "Git stopped part-way: `git status` shows the files that it had written. Do not "
                "commit them. The user can take them back with undo, and run this command."
            )
            return Blocked(reason, cure, warns=True)
        if "unable to unlink old" not in output:
            cure = "The rest is done. The file stays, untracked: do not commit it."
            return Blocked(reason, f"{cure} The user can delete it.", False, warns=True)
        follow_up = shlex.join(["git", "restore", "--", *(f":/{name}" for name in names)])
        cure = "The rest is done, and git shows the old version as a change: do not commit that."
        return Blocked(
            reason, f"{cure} The user can run `{follow_up}`.", follow_up=follow_up, warns=True
        )
    if re.search(_UNSIGNED, output):
        cure = "Nothing was made. The user can run the command outside."
        return Blocked("git cannot sign, because the keys are hidden", cure, warns=True)
    if not re.search(rf"could not (write|lock) config file \S*\.git/\S*config{_STOPPED}", output):
        return None
    if found := re.search(r"(?i)branch '(\S+)' set up to track '(\S+)'", output):
        follow_up = shlex.join(["git", "branch", f"--set-upstream-to={found[2]}", found[1]])
        cure = f"Branch {found[1]} is there to work on, but does not track {found[2]}."
    elif "Branch is renamed" in output:
        if not (follow_up := _rename_section_command(top, command)):
            return Blocked(_CONFIG, "The branch is renamed, and needs nothing more.", False)
        cure = "The branch is renamed, but has lost its upstream."
    elif "Deleted branch" in output:
        return Blocked(_CONFIG, "The branch is deleted, and needs nothing more.", False)
    else:
        cure = "`git -c KEY=VALUE …` sets a value for one command. The user can run this one."
        return Blocked(_CONFIG, cure)
    return Blocked(
        _CONFIG, f"{cure} The user can run `{follow_up}`.", follow_up=follow_up, warns=True
    )


def files_not_replaced(guard: Guard, output: str) -> list[str]:
    """Return the protected files that git says it could not write, from the repository's root."""
    names = re.findall(rf"unable to unlink (?:old )?'([^'\n]+)'{_STOPPED}", output)
    top, protected = repo_root(guard.root), protected_in(guard.root) if names else []
    return [n for n in dict.fromkeys(names) if any(map((top / n).is_relative_to, protected))]


def _rename_section_command(top: Path, command: str) -> str:
    """Return the command that moves a renamed branch's config. Its reflog has the old name."""
    found = re.search(r"branch\s+(?:-[mM]|--move)\s+(?:[\w./-]+ +)?([\w./-]+)", command)
    for git in git_folders(top)[-1:]:
        with suppress(OSError, IndexError):
            log = git / "logs/refs/heads" / (found[1] if found else "")
            text = log.read_text("utf-8", "replace") if log.is_file() else ""
            old, new = re.findall(r"renamed refs/heads/(\S+) to refs/heads/(\S+)", text)[-1]
            if f'[branch "{old}"]' in (git / "config").read_text("utf-8", "replace"):
                sections = (f"branch.{old}", f"branch.{new}")
                return shlex.join(["git", "config", "--rename-section", *sections])
    return ""
