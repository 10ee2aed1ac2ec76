import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kthulu import KthuluError, events
from kthulu.config.rules import parse_rule
from kthulu.config.settings import PermissionSettings, Settings
from kthulu.protocol.messages import ToolCall
from kthulu.protocol.tool import Action
from kthulu.services.permissions.policy import Policy
from kthulu.workspace.guard import Guard
from kthulu.workspace.read_only import expand_glob, only_reads
from kthulu.workspace.shell_syntax import parse
from tests.support import confined
from tests.support.confined import answering
from tests.support.server import call, calls

user = confined.user


@pytest.fixture
def judge(project, tmp_path):
    """Of a command, or of `(tool, arguments, effect, path)`."""

    def verdict(subject, confined=True, **rules):
        guard = Guard(project, (), tmp_path / "output")
        settings = PermissionSettings(**{kind: tuple(each) for kind, each in rules.items()})
        guard.configure(Settings(permissions=settings))
        if isinstance(subject, str):
            effect = "read" if only_reads(parse(subject), guard) else "execute"
            made, action = ToolCall("Bash", {}), Action(effect, "", None, command=subject)
        else:
            name, arguments, effect, *paths = subject
            made = ToolCall(name, arguments)
            action = Action(effect, "", None, tuple(project / each for each in paths))
        return Policy(settings, guard).judge(made, action, confined=confined)

    return verdict


def wrong(judge, answer, commands, **rules):
    return [each for each in commands if judge(each, **rules).answer != answer]


@pytest.mark.parametrize("rule", ["Bash(rm:*)", "Bash(rm *)", " bash ( rm  * ) "])
def test_a_deny_rule_finds_its_command_anywhere(judge, rule):
    denied = [
        *("rm", "rm k", "a && rm k", "a; rm k", "a | rm k", "a\nrm k", "a & rm k", "(rm k)"),
        *("{ rm k; }", "echo $(rm k)", "echo `rm k`", 'echo "$(rm k)"', "cat <(rm k)", "! rm k"),
        *("x=$(rm k)", "A=1 rm k", "/bin/rm k", "\\rm k", "'rm' k", 'r""m k', "r\\\nm k"),
        *("ls\n\\rm k", "rm > out k", "if a; then rm k; fi", "for f in *; do rm $f; done"),
        *("f() { rm k; }; f", "sudo -u me rm k", "env A=1 rm k", "timeout 5 rm k", "command rm k"),
        *("ls | xargs -n1 rm", "find . -exec rm {} +", "bash -c 'rm k'", "eval rm k", "time rm k"),
        *("sh -lc \"bash -c 'rm k'\"", "bash <<E\nrm k\nE", "bash <<< 'rm k'", "echo rm k | sh"),
        *("cat <<E\n`rm k`\nE", "cat <<E\n$(rm k)\nE", "echo ${x:-`rm k`}", "X=rm; $X k"),
        *("$'\\x72m' k", "{rm,k}", "/bin/r? k", "trap 'rm k' EXIT", "uv run rm k", "rm k; fi ("),
        *("echo `echo \\`rm k\\``", "case a in a) rm k;; esac", "cat <<E | rm k\nx\nE"),
    ]
    assert not wrong(judge, "deny", denied, deny=[rule], allow=["Bash"])
    fine = [
        *("rmdir k", "echo rm k", "git commit -m 'rm k'", "grep rm f", "ls # rm k", "npm rm x"),
        *("cat <<'E'\n`rm k`\nrm k\nE", "$HOME/bin/tool", "bash script.sh", "env A=$B make"),
        *("timeout $T make", "bash --version", "a \\\n  b", "[ -f k ] && ls", "export A=$B"),
    ]
    assert not wrong(judge, "allow", fine, deny=[rule], allow=["Bash"])


def test_where_the_grammar_and_bash_disagree_a_command_is_still_found(judge):
    hidden = [
        *("! { @; }", "! if a; then @; fi", "! ! @", "time if a; then @; fi", "ls >\n@"),
        *("cat <<E\n$a\n $(@)\nE", "cat <<E\n E\n'\nE\n@\n#'", "! { 2>&1 </dev/null @; }"),
        *("time { if a; then sh -c '@'; fi; }", "! { bash <<< '@'; }"),
        *("A=$ @", "<$ @", "ls <$\n@", "export A=$\n@"),
        *('ls `ls "\\$(@)"`', 'ls "$(time case a in a) @;; esac)"'),
    ]
    hidden = [each.replace("@", "git push") for each in hidden]
    assert not wrong(judge, "deny", hidden, deny=["Bash(git push *)"], allow=["Bash"])
    assert not wrong(judge, "ask", hidden, allow=["Bash(cat *)", "Bash(ls *)", "Edit"])
    understood = [
        *("cat <<E\nE", "cat <<-E\n\ta\n\tE", "cat <<E | wc\n$a \\$(b)\nE\n", "ls \\\n -l"),
        *("git commit -m \"$(cat <<'E'\nFix `a`\nE\n)\"", "echo if { done", "ls 'a\nb' # c\nls"),
    ]
    assert [each for each in understood if not parse(each).sure] == []


def test_options_before_a_verb(judge):
    pushes = ["git push", "git  push -f", "git -C a push", "git -c a=b --no-pager push"]
    assert not wrong(judge, "deny", pushes, deny=["Bash(git push:*)"])
    assert judge("git log push", deny=["Bash(git push:*)"]).answer == "allow"


def test_every_part_must_be_allowed(judge):
    rules = {"allow": ["Bash(npm test *)", "Bash(make)", "Bash(npm run lint:*)", "Edit(out/**)"]}
    allowed = [
        *("npm test", "npm test -- -k 'a b'", "cd src && npm test 2>&1 | tail -5", "CI=1 make"),
        *("timeout 9 make", "npm run lint:fix", "make > out/log", "make >/dev/null"),
    ]
    assert not wrong(judge, "allow", allowed, **rules)
    asked = [
        *("npm tests", "make all", "make; touch x", "npm test $(touch x)", "make > log"),
        *("PATH=. make", "PATH=.; make", "export PATH=.; make", "./make", "sudo make"),
        *("'npm test'", "make\n\\touch x", "make && cat /etc/passwd", "make > out/../x"),
        *("make > /dev/null all", "for PATH in .; do make; done", "npm test `touch x`"),
    ]
    assert not wrong(judge, "ask", asked, **rules)


def test_the_repository_s_history_is_not_deleted(judge, project):
    (project / ".git/objects").mkdir(parents=True)
    denied = ["rm -rf .git", "a; rm -r ./.git/", "rm -rf * .*", "rm -r .git/*", f"rm -r {project}"]
    assert not wrong(judge, "deny", denied, allow=["Bash"])
    fine = ["rm -rf *", "rm .git/index.lock", "cd clone && rm -rf .git", "rm ''"]
    assert not wrong(judge, "allow", fine, allow=["Bash"])


def test_deny_then_ask_then_allow(judge):
    rule = ["Bash(ls *)"]
    assert judge("ls", deny=rule, ask=rule, allow=rule).answer == "deny"
    assert judge("ls", ask=rule, allow=rule).answer == "ask"
    assert not judge("ls", ask=rule).always


def test_commands_that_only_look_are_free(judge, project):
    (project / "link").symlink_to("/etc")
    (project / "-delete").touch()
    free = [
        *("ls -la", "git status && git diff HEAD~1 | head", "grep -rn '/api/' . 2>/dev/null"),
        *("find . -name '*.py'", "sed -n 1,20p a", "cd src; wc -l *.py", "git branch -a", "pwd"),
        *("git -C src log --oneline", "rg 'a$' src", 'echo "a b"', "sort a | uniq -c"),
    ]
    assert not wrong(judge, "allow", free)
    asked = [
        *("ls > f", "ls >& f", "find . -delete", "find *", "sed -i s/a/b/ f", "sed -n 'w f' a"),
        *("sort -o f a", "sort --out=f a", "uniq a b", "git branch new", "git diff --output=f"),
        *("git -c core.pager=x log", "rg --pre x a", "cat /etc/passwd", "cat link/passwd", "cd"),
        *("cat ../*", "cat ~/.ssh/id", "cat $F", "cat {/etc/passwd,a}", "cat < /etc/passwd"),
        *("cd .. && ls", "ls $(touch x)", "./ls", "PAGER=x git log", "git stash", "env"),
        *("cat < /dev/tcp/localhost/1", "printf -v PATH .", "grep -f/etc/passwd a", "ls\n\\rm a"),
    ]
    assert not wrong(judge, "ask", asked)


def test_path_rules_hold_for_commands(judge, project):
    (project / "sub").mkdir()
    (project / "sub/.env").write_text("made-up")
    (project / "alias").symlink_to("sub/.env")
    (project / "a.py").touch()
    subprocess.run("git init -q && git add .", shell=True, cwd=project, check=True)
    rules = {"deny": ["Read(.env)", "Edit(/docs/**)"], "allow": ["Bash"]}
    denied = [
        *("cat sub/.env", "cd sub && head .e*", "cat alias", "cp sub/.env x", "wc < sub/.env"),
        *("git show :sub/.env", "git log -p", "grep -r x . > f", "echo > docs/a", "rm -r docs/a"),
    ]
    assert not wrong(judge, "deny", denied, **rules)
    fine = ["cat docs/a", "echo .env >> .gitignore", "git diff -- a.py", "git log", "grep -r x ."]
    assert not wrong(judge, "allow", fine, **rules)
    assert judge("grep -r x .", confined=False, **rules).answer == "deny"


@pytest.mark.parametrize(
    ("rule", "subject", "covered"),
    [
        ("Edit(src/**)", ("Write", {}, "write", "src/a/b"), True),
        ("Write(./src/*.py)", ("Edit", {}, "write", "src/a.py"), True),
        ("Edit(/a.py)", ("Edit", {}, "write", "src/a.py"), False),
        ("Edit(*.lock)", ("Edit", {}, "write", "src/a.lock"), True),
        ("Edit(~/x/**)", ("Edit", {}, "write", "../user/x/a"), False),
        ("Edit(//**/a.py)", ("Edit", {}, "write", "a.py"), True),
        ("Edit", ("Write", {}, "write", "a"), True),
        ("Write", ("Edit", {}, "write", "a"), False),
        ("Edit(a)", ("Read", {}, "read", "a"), False),
        ("Read(secrets/)", ("Grep", {}, "read", "secrets/a"), True),
        ("WebFetch(domain:*.example)", ("Fetch", {"url": "http://A.example:1/"}, "network"), True),
        ("WebFetch(domain:a.example)", ("Fetch", {"url": "//a.example@b/"}, "network"), False),
        ("mcp__db", ("mcp__db__query", {}, "execute"), True),
        ("mcp__db__*", ("mcp__dbx__query", {}, "execute"), False),
        ("Task(Explore)", ("Agent", {"subagent_type": "explore"}, "execute"), True),
    ],
)
def test_what_a_rule_covers(judge, rule, subject, covered):
    assert (judge(subject, deny=[rule]).answer == "deny") == covered


@pytest.mark.parametrize(
    ("command", "always"),
    [
        ("cd a && npm run build -- -w | tail; pytest -x", ("npm run build *", "pytest *")),
        ("python -m pytest -q", ("python -m pytest *",)),
        ("python -c 'print(1)'", ("python -c 'print(1)'",)),
        ("rm *.pyc", ("rm \\*.pyc",)),
        ("git push origin main", ("git push origin main",)),
    ],
)
def test_always_is_narrow_and_then_holds(judge, command, always):
    rules = judge(command).always
    assert rules == tuple(f"Bash({each})" for each in always)
    assert judge(command, allow=rules).answer == "allow"
    assert judge("rm important.pyc", allow=rules).answer == "ask"


@given(st.lists(st.sampled_from([*"'\"`\\$(){}[]<>|&;#*=~ \n\té", "ls", "sh", "<<", "cd", "-c"])))
def test_any_text_gets_a_verdict(judge, pieces):
    rules = {"deny": ["Bash(rm *)", "Read(.env)"], "allow": ["Bash(ls *)"]}
    verdict = judge("".join(pieces) or "x", **rules)
    assert all(parse_rule(each) for each in verdict.always)
    assert judge("rm k\n" + "".join(pieces), **rules).answer == "deny"


def test_deep_and_long_commands(judge):
    for command in (
        "$(" * 3000 + "rm k" + ")" * 3000,
        "a && " * 3000 + "rm k",
        "eval " * 99 + "rm",
    ):
        assert judge(command, deny=["Bash(rm *)"]).answer == "deny"


def test_wrappers_and_globs_cannot_multiply_the_work(judge, project):
    for name in (".git", "a", "b", "c"):
        (project / name).mkdir()
    assert judge("watch " * 12 + "rm -r .git", allow=["Bash"]).answer == "deny"
    assert judge("watch " * 40 + "rm k", allow=["Bash"]).answer == "allow"
    assert expand_glob("*/../" * 30 + "x", project)
    assert sorted(expand_glob("./[ab]/../.g*", project)) == ["./a/../.git", "./b/../.git"]


async def test_always_is_remembered_for_the_project(opened, server, project):
    server.will(call("Bash", command="touch a"), call("Bash", command="touch b"))
    async with opened(yes=False, interactive=True) as session:
        asked = answering(session, "always")
        await session.submit("go")
    assert [each.always for each in asked] == ["Bash(touch *)"]
    server.will(call("Bash", command="touch c"), "Done.", call("Bash", command="touch d"))
    async with opened(yes=False) as session:
        await session.submit("go")
        assert "Bash(touch *)" in await session.command("/permissions")
        assert "touch" not in await session.command("/permissions forget Bash(touch *)")
        await session.submit("go")
        with pytest.raises(KthuluError, match="not a rule"):
            await session.command("/permissions allow Bash(oops")
    assert sorted(path.name for path in project.iterdir()) == ["a", "b", "c"]


async def test_a_read_rule_holds_for_every_tool_even_untrusted(opened, server, project):
    (project / ".claude").mkdir()
    rules = {"permissions": {"deny": ["Read(./secrets/**)"]}}
    (project / ".claude/settings.local.json").write_text(json.dumps(rules))
    (project / "secrets").mkdir()
    (project / "secrets/hush").write_text("key made-up")
    (project / "plain").write_text("key plain")
    (project / "alias").symlink_to("secrets/hush")
    server.will(
        calls(
            ("Glob", {"pattern": "**"}),
            ("Grep", {"pattern": "key"}),
            ("Bash", {"command": "grep -r key ."}),
            ("Read", {"file_path": "alias"}),
            ("Read", {"file_path": "secrets"}),
            ("Edit", {"file_path": "secrets/hush", "old_string": "key made", "new_string": ""}),
        )
    )
    async with opened() as session:
        await session.submit("go")
    results = server.results()
    assert all("plain" in each and "hush" not in each for each in results[:3])
    assert all("Read(./secrets/**)" in each for each in results[3:])
    assert "made-up" not in "".join(results)


async def test_plan_mode_looks_and_changes_nothing(opened, server, project, configure):
    configure('permissions.allow = ["Bash", "Edit"]')
    (project / "a").write_text("seen")
    server.will(calls(*(("Bash", {"command": c}) for c in ("cat a", "cat a > b", "sed -i d a"))))
    async with opened(mode="plan") as session:
        await session.submit("go")
    first, *others = server.results()
    assert first == "seen" and all("plan mode" in each for each in others)
    assert [path.read_text() for path in project.iterdir()] == ["seen"]


@pytest.mark.parametrize("forgetting", [events.Rewind(1), events.Summary("Earlier work.")])
async def test_plan_mode_is_told_again_when_the_note_is_gone(opened, server, forgetting):
    async with opened(mode="plan") as session:
        await session.submit("one")
        session.emit(forgetting)
        await session.submit("two")
        await session.submit("three")
    assert json.dumps(server.requests[-1]).count("Plan mode is on") == 1
