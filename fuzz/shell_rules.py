"""Command lines and rules, parsed and judged. Nothing here is ever run."""

import atexit
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from kthulu.config.rules import parse_rule, wildcard
from kthulu.config.settings import PermissionSettings
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services.permissions.policy import Policy
from kthulu.workspace.guard import Guard
from kthulu.workspace.read_only import only_reads
from kthulu.workspace.shell_syntax import parse

SEEDS = [
    b"npm test -- --watch=false 2>&1 | tail -n 20",
    b"cd src && CI=1 timeout 60 npm run build > out.txt; git -C . status",
    b"for f in src/*.py; do sed -n '1,5p' \"$f\"; done # all of them",
    b"cat <<'E' | sh -c \"echo $(ls) `pwd`\"\nrm k\nE",
    b"if [ -f .env ]; then find . -name '*.o' -exec rm {} +; else echo ${A:-b} $((1+2)); fi",
    b"case $1 in a|b) uv run pytest;; *) f() { tee a.lock <(ls); };; esac",
    b"Bash(git * --force:*)",
    b"Edit(./src/**/[a-c]?.py)",
    b"a*b\\*c*\nab*c",
]
_PIECES = [*"\n ;&|()<>{}[]'\"`\\$#!*=~", "&&", "||", "$(", "${", "<<E", "<<<", ";;", "../"]
_PIECES += (" -c ", " sh ", " ls ", " cd ", " rm k ", " time ", " if ", "\nE\n")
_BEFORE = (
    *("A=1", "A=$(ls)", "2>&1", "</dev/null", "time", "time -p", "command", "exec", "nohup"),
    *("sudo -u me", "env -i A=1", "timeout 5", "nice -n 5", "xargs -n1", "uv run", "builtin"),
)
_AROUND = (
    *("ls && @", "ls || @", "ls; @", "ls | @", "ls |& @", "ls & @", "ls\n@", "ls # a\n@", "@\nls"),
    *("( @\n)", "{ @\n}", "{ @\n} > out", "! { @\n}"),
    *("time { @\n}", "coproc { @\n}", "time ( @\n)"),
    *("if @\nthen ls; fi", "if ls; then @\nfi", "while @\ndo ls; done", "until ls; do @\ndone"),
    *("for f in a; do @\ndone", "case a in a) @\n;; esac", "f() { @\n}; f", "function f { @\n}; f"),
    *("ls $( @\n)", 'ls "$( @\n)"', "A=$( @\n)", "export A=$( @\n)", "A=(a $( @\n))"),
    *("ls <( @\n)", "ls > >( @\n)", 'ls > "$( @\n)"', "ls ${A:-$( @\n)}", "ls ${A#$( @\n)}"),
    *("ls ${A/b/$( @\n)}", "ls $((1 + $( @\n)))", "[[ a =~ $( @\n) ]]", "[ -n $( @\n) ]"),
    *("cat <<E?\n$( @\n)\nE?", "cat <<-E?\n\t$( @\n)\n\tE?"),
    *("cat <<E?\na\nE?\n@", "cat <<< $( @\n)"),
    *("sh <<'E?'\n@\nE?", "bash -c %", "sh -ec %", "eval %", "trap % EXIT", "bash <<< %"),
    *("sudo sh -c %", "find . -exec sh -c % \\;", "echo % | sh", "flock f -c %", "ls ^"),
)
_root = Path(tempfile.mkdtemp()).resolve()
atexit.register(shutil.rmtree, _root)
(_root / "src").mkdir()
for _name in (".env", "a.lock", "src/a.py"):
    (_root / _name).touch()
_guard = Guard(_root, (), _root / "output")


def check(data):
    text = data.decode(errors="replace").replace("\0", "")  # the Bash tool refuses a NUL
    _wildcards_match_as_a_regular_expression_would(text)
    if re.search(r"(?<![\w*])/|~|\.\.|HOME|[=:]/|-\w/|\bcd\b(?! src)|pushd|-C(?! \. )", text):
        text = re.sub(r"[*?\[]", "", text)  # globs are expanded: keep them to our own folder
    _any_rule_is_refused_or_usable(text)
    _denied_stays_denied(text, data)
    _allowed_only_when_understood(text)


def mutate(data, chance):
    at = chance.randrange(len(data) + 1)
    return data[:at] + chance.choice(_PIECES).encode() + data[at + chance.randrange(3) :]


def _judge(command, **rules):
    effect = "read" if only_reads(parse(command), _guard) else "execute"
    action = Action(effect, "", None, command=command)
    return Policy(PermissionSettings(**rules), _guard).judge(ToolCall("Bash", {}), action)


def _denied(command):
    rules = {"deny": ("Bash(rm k *)", "Edit(*.lock)"), "ask": ("Read(.env)",), "allow": ("Bash",)}
    return _judge(command, **rules).answer == "deny"


def _denied_stays_denied(text, data):
    """The first bytes also choose how `rm k` is wrapped: `@` as it is, `%` quoted, `^` in ticks."""
    assert _denied(f"rm k\n{text}")
    assert _denied(f"{text}\nrm k") or "<<" in text or text.endswith("\\")
    command = " ".join([*(_BEFORE[n % len(_BEFORE)] for n in data[4:5]), "rm k"])
    for depth, choice in enumerate(data[:4]):
        ticked = "`{}`".format(re.sub(r"[`\\$]", r"\\\g<0>", command))
        forms = {"@": command, "%": shlex.quote(command), "^": ticked, "?": str(depth)}
        command = _AROUND[choice % len(_AROUND)].translate(str.maketrans(forms))
        assert _denied(command), command


def _allowed_only_when_understood(text):
    allow = ("Bash(npm test *)", "Bash(cd *)", "Edit(out.txt)")
    verdict = _judge(text, allow=allow)
    assert parse(text).sure or verdict.answer != "allow"
    assert _judge(f"make\n{text}", allow=allow).answer != "allow"
    if verdict.always:  # the answer "always" must spare the same question
        assert _judge(text, allow=allow + verdict.always).answer == "allow", verdict.always


def _any_rule_is_refused_or_usable(text):
    try:
        rule = parse_rule(text)
    except ValueError:
        return
    assert parse_rule(rule.text) == rule
    _judge("git push > src/a.py", ask=(text,), allow=(text,))


def _wildcards_match_as_a_regular_expression_would(text):
    pattern, _, subject = text[:24].partition("\n")
    pieces = re.findall(r"\\\*|\*+|.", pattern, re.DOTALL)
    expression = "".join(".*" if each[0] == "*" else re.escape(each[-1]) for each in pieces)
    assert wildcard(pattern, subject) == bool(re.fullmatch(expression, subject, re.DOTALL))
