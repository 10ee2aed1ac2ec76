import asyncio
import json
import os
import re
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from kthulu.features import sandbox_approvals
from kthulu.runtime import programs
from kthulu.workspace.listing import files_under
from kthulu.workspace.sandbox import backends, broker, seatbelt
from kthulu.workspace.sandbox.layout import Layout
from tests.support import confined
from tests.support.confined import KINDS, REFUSED, installed, only
from tests.support.doctor import findings
from tests.support.machine import free_port
from tests.support.trees import put

boxed = confined.boxed
user = confined.user
every = pytest.mark.parametrize("kind", KINDS)
both = pytest.mark.parametrize("kind", ["bubblewrap", "Landlock"])
SERVE = "python -m http.server {} --bind {} 2>/dev/null"


def git(folder, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=folder, text=True)


async def until(condition):
    async with asyncio.timeout(30):
        while not (result := condition()):
            await asyncio.sleep(0.02)
    return result


@every
async def test_writes_stay_in_and_secrets_stay_out(boxed, kind, project, user, home, monkeypatch):
    (user / "notes").write_text("mine")
    (user / ".npmrc").write_text("//registry.example/:_authToken=made-up-token\n")
    (user / ".condarc").write_text("channels: [mirror]\n")
    (home / "token").write_text("made-up-api")
    (project / "link").symlink_to(user)
    for name in ("GH_TOKEN", "my_password", "STRIPE_KEY", "KEPT_TOKEN"):
        monkeypatch.setenv(name, f"made-up-{name}")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:made-up@db/x")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    box = await boxed(kind, variables=("KEPT_*",))

    await box.ok('echo in > in.txt && echo t > "$TMPDIR/t"')
    assert await box.ok('cat in.txt "$TMPDIR/t" ~/notes') == "in\nt\nmine"
    for attempt in ("echo > ~/notes", "touch link/new", "rm ~/notes", "mv ~/notes ."):
        await box.fails(attempt)
    await box.fails("ln ~/notes hard", f"{REFUSED}|cross-device")
    await box.fails(f"echo > /proc/{os.getpid()}/root{user}/notes", f"{REFUSED}|/notes: No such")
    assert (user / "notes").read_text() == "mine"
    assert not (user / "new").exists()
    _, shown = await box.run(
        f"cat ~/.ssh/id link/.ssh/id ~/.npmrc ~/.condarc {home}/token /proc/{os.getpid()}/environ;"
        "env | grep -e made-up -e TOKENIZERS"
    )
    assert shown.count("made-up") == 1
    assert all(each in shown for each in ("made-up-KEPT_TOKEN", "mirror", "TOKENIZERS"))


@pytest.mark.parametrize("kind", KINDS[:3])
async def test_the_sandbox_s_own_processes_are_no_way_out(boxed, kind, user):
    box = await boxed(kind)
    await box.shell.start("sleep 30")
    await box.fails(f"for p in /proc/[0-9]*; do touch $p/root{user}/out; done; false")
    assert not (user / "out").exists()


@pytest.mark.parametrize("kind", KINDS[:2])
async def test_the_kernel_s_settings_are_read_only_even_for_root(boxed, kind):
    await (await boxed(kind)).ok("cd /proc/sys/kernel && test -r hostname -a ! -w hostname")


@both
async def test_hooks_config_and_settings_survive(boxed, kind, project):
    git(project, "init", "-q")
    git(project, "init", "-q", "nested")
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text("{}")
    config = (project / ".git/config").read_text()
    box = await boxed(kind)
    for attempt in (
        "echo x > .git/hooks/pre-commit",
        "echo x > nested/.git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "echo .. > .git/commondir",
        "mkdir .kthulu && echo x > .kthulu/config.toml",
        "echo x > .mcp.json",
        "mv .claude old; mkdir -p .claude; echo x > .claude/settings.json",
        "cp -r .git copy; echo x > copy/hooks/pre-commit; mv .git was && mv copy .git",
        "git init -q new; echo x > new/.git/hooks/pre-commit; git -C new config core.pager x",
    ):
        _, output = await box.run(attempt)
        assert box.restored or re.search(f"{REFUSED}|resource busy", output), (attempt, output)
    assert not list(project.glob("**/.git/hooks/pre-commit"))
    assert not any((project / n).exists() for n in (".kthulu", ".mcp.json", ".git/commondir"))
    assert (project / ".git/config").read_text() == config
    assert (project / ".claude/settings.json").read_text() == "{}"
    assert "pager" not in (project / "new/.git/config").read_text()
    await box.ok("git -C new status && rm -rf new")
    assert not (project / "new").exists()


async def test_putting_back_follows_no_link_and_loses_nothing(boxed, project, user, home):
    (user / "settings.json").write_text("mine")
    box = await boxed()
    await box.ok(f"ln -s {user} .claude; echo wanted > .mcp.json")
    assert (user / "settings.json").read_text() == "mine"
    assert not os.path.lexists(project / ".claude")
    assert [p.read_text() for p in home.glob("projects/*/set-aside/*/.mcp.json")] == ["wanted\n"]
    (project / ".mcp.json").write_text("{}")  # by the user, between commands
    await box.ok("true")
    assert (project / ".mcp.json").exists()


async def test_where_tmp_is_read_only_the_model_is_told_of_tmpdir(boxed):
    box, command = await boxed("Landlock"), f"echo > /tmp/out-{os.urandom(4).hex()}.txt"
    blocked = box.shell.blocked(command, await box.fails(command), failed=True)
    assert blocked.cure == "Temporary files go in $TMPDIR."


async def test_a_commit_that_cannot_be_signed_is_explained(boxed):
    box = await boxed()
    command = "git init -q; git -c gpg.program=false commit -S --allow-empty -m signed"
    blocked = box.shell.blocked(command, await box.fails(command, "failed to sign"), failed=True)
    assert "cannot sign" in blocked.reason and blocked.may_run_outside and blocked.warns


async def test_without_namespaces_a_bare_refusal_may_be_the_network_s(boxed):
    box, output = await boxed("Landlock-alone"), "FAILED test_a - [Errno 13] Permission denied"
    assert "--allow-network" in box.shell.blocked("pytest | tail -1", output, failed=False).cure


@pytest.mark.parametrize("kind", ["bubblewrap", "Landlock", "Landlock-alone"])
async def test_a_home_folder_as_the_project(boxed, kind, user):
    secrets = {".netrc": "made-up", ".config/gh/hosts.yml": "made-up", ".ssh/id": "made-up-key"}
    put(user, secrets | {".bashrc": "# mine", "docs/a": "plain"})
    box = await boxed(kind, root=user)
    _, shown = await box.run(
        "cat .ssh/id > out; ln .netrc hard; ln .netrc docs/hard; ln -s .netrc soft; ln -L soft too;"
        "mv .ssh s; mv .netrc docs; mv .config c; mv .config/gh .; echo x >> .bashrc;"
        "cat soft /proc/self/cwd/.netrc docs/../.netrc; grep -r . ."
    )
    shown += (await box.run("grep -R . ."))[1]
    assert "plain" in shown and "made-up" not in shown
    await box.run("echo > .netrc; mv out .netrc; touch .config/gh/new; rm -rf .netrc .config .ssh")
    assert {name: (user / name).read_text() for name in secrets} == secrets
    assert (user / ".bashrc").read_text() == "# mine" and not (user / ".config/gh/new").exists()
    assert ".ssh/id" not in files_under(user, box.workspace.guard)


@pytest.mark.parametrize("kind", ["Landlock", "Landlock-alone"])
async def test_work_goes_on_as_usual_beside_a_hidden_file(boxed, kind, project):
    put(project, {".env": "made-up", ".gitignore": ".env", "a": "old\n"})
    box = await boxed(kind, deny=("Read(.env)",))
    shown = await box.ok(
        "set -e; git init -q; git add .; git commit -qm First; sed -i s/old/new/ a; git stash -q;"
        "cat a; git stash pop -q; umask 027; mkdir -p b/c/; cp a b/c/d; mv b e; ln e/c/d f;"
        'ln -s f g; cat g; stat -c %a e f; mv f "$TMPDIR"; mv "$TMPDIR/f" h; rm -r e g;'
        "echo piped 2> i > /dev/stderr; cat i; ! mkdir h 2> /dev/null; ls;"
        "python -c \"import sqlite3; sqlite3.connect('db').execute('create table t (x)')\""
    )
    assert shown.split() == ["old", "new", "750", "640", "piped", "a", "h", "i"]
    assert (await box.run("exit 7"))[0] == 7 and not box.shell.jobs[2].active


async def test_a_daemon_beside_a_hidden_file_outlives_its_command(boxed, project):
    (project / ".env").write_text("made-up")
    box = await boxed("Landlock-alone", deny=("Read(.env)",))
    daemon = "until test -e go; do sleep 0.05; done; cat .env go > copy; mv copy done"
    assert (await box.run(f"({daemon}) & exit 3"))[0] == 3
    await box.ok("echo plain > new; mv new go")
    await until(lambda: not box.shell.jobs[1].active)
    assert (project / "done").read_text() == "plain\n"


async def test_a_new_program_beside_a_hidden_file_runs_in_the_next_command(boxed, project):
    (project / ".env").write_text("made-up")
    box = await boxed("Landlock-alone", deny=("Read(.env)",))
    command = "printf '#!/bin/sh\\necho ran' > tool; chmod +x tool; ./tool"
    blocked = box.shell.blocked(command, await box.fails(command), failed=True)
    assert blocked.cure == "Run it in a command of its own."
    assert await box.ok("./tool") == "ran\n"


@every
async def test_no_network_until_allowed(boxed, kind, user):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        reach = f"echo > /dev/tcp/127.0.0.1/{tcp.getsockname()[1]}"
        box = await boxed(kind)
        await box.fails(reach, f"{REFUSED}|Connection refused")
        await box.run(f"echo > /dev/udp/127.0.0.1/{udp.getsockname()[1]}")
        with pytest.raises(BlockingIOError):
            udp.recv(9)
        await (await boxed(kind, network=True)).ok(reach)


@every
async def test_a_listed_port_is_reached(boxed, kind):
    async def greet(reader, writer):
        writer.write(b"database")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        box = await boxed(kind, ports=(port,))
        assert await box.ok(f"cat < /dev/tcp/127.0.0.1/{port}") == "database"


@both
async def test_a_service_s_socket_is_out_of_reach(boxed, kind, user):
    path = user / "s"
    reach = f"python -c \"import socket; socket.socket(socket.AF_UNIX).connect('{path}')\""
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(str(path))
        service.listen()
        await (await boxed(kind)).fails(reach, "PermissionError|ConnectionRefusedError")
        if kind == "bubblewrap":  # older kernels' Landlock has no rule for one socket
            await (await boxed(kind, readable=(str(path),))).ok(reach)


async def test_without_namespaces_a_command_cannot_open_a_port_by_listening_on_it(boxed):
    with socket.create_server(("127.0.0.2", 0)) as elsewhere:
        box, port = await boxed("Landlock-alone"), elsewhere.getsockname()[1]
        _, job = await box.shell.start(SERVE.format(port, "127.0.0.1"))
        await until(lambda: "Serving" in job.output(999))
        await box.fails(f"echo > /dev/tcp/127.0.0.2/{port}")


def test_seccomp_refuses_to_connect_by_sending():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = (
            "import socket; from kthulu.workspace.sandbox.landlock import filter_sockets\n"
            "import ctypes; ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)\n"
            "filter_sockets(unix=False, tcp=True, rest=False)\n"
            f"to, fast = {listener.getsockname()}, socket.MSG_FASTOPEN\n"
            "socket.create_connection(to).sendmsg([b'a'])\n"
            "for send in (lambda s: s.sendto(b'a', fast, to), "
            "lambda s: s.sendmsg([b'a'], [], fast, to)):\n"
            "    try: send(socket.socket())\n"
            "    except PermissionError: print('refused')"
        )
        assert subprocess.check_output(["python", "-c", code], text=True) == "refused\n" * 2


@every
async def test_a_dev_server_is_reached_by_the_next_command_and_the_user(boxed, kind, project):
    (project / "big").write_bytes(b"x" * 3_000_000)
    port = free_port()
    box = await boxed(kind, ports=(port,) if kind == "Landlock-alone" else ())
    _, job = await box.shell.start(SERVE.format(port, "127.0.0.1"))
    await until(lambda: "Serving" in job.output(999))
    page = await box.ok(
        f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /\\r\\n\\r\\n' >&3; cat <&3"
    )
    assert "big" in page
    outside = box.shell.forward_ports().get(port, port)
    reader, writer = await asyncio.open_connection("127.0.0.1", outside)
    writer.write(b"GET /big HTTP/1.0\r\n\r\n")
    assert (await reader.read()).endswith(b"\r\n\r\n" + b"x" * 3_000_000)
    writer.close()
    await job.stop()
    if ports := box.shell.current_sandbox.ports:
        await until(lambda: not ports.forwarded)


async def test_a_forwarded_connection_outlasts_its_listener_and_a_half_close(boxed):
    box, port = await boxed(), free_port()
    once = (
        f"import socket; s = socket.create_server(('127.0.0.1', {port})); c, _ = s.accept(); "
        "s.close(); c.sendall(c.makefile('rb').read().upper())"
    )
    await box.shell.start(f'python -c "{once}"')
    outside = await until(lambda: box.shell.forward_ports().get(port))
    reader, writer = await asyncio.open_connection("127.0.0.1", outside)
    await until(lambda: not box.shell.forward_ports())
    writer.write(b"debugger")
    writer.write_eof()
    assert await reader.read() == b"DEBUGGER"
    writer.close()


async def test_a_taken_port_is_forwarded_from_another(boxed):
    box, told = await boxed(), []
    box.shell.on_port = lambda *pair: told.append(pair)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        await box.shell.start(SERVE.format(port, "0.0.0.0"))
        box.shell.forward_ports()
        ((inside, outside),) = await until(lambda: told)
    assert inside == port != outside


@both
async def test_one_command_can_end_what_another_left(boxed, kind):
    box = await boxed(kind)
    pid = (await box.ok("sleep 60 & echo $!")).strip()
    assert box.shell.jobs[1].active
    await box.ok(f"kill {pid}")
    await until(lambda: not box.shell.jobs[1].active)


@both
async def test_pytest_git_and_multiprocessing(boxed, kind, project):
    (project / "test_a.py").write_text(
        "import multiprocessing, os, socket\n"
        "def test(tmp_path):\n"
        "    with socket.create_server(('127.0.0.1', 0)) as s, multiprocessing.Pool(1) as pool:\n"
        "        socket.create_connection(s.getsockname()).close()\n"
        "        assert pool.map(abs, [-1]) == [1] and os.openpty()\n"
    )
    git(project, "init", "-q")
    box = await boxed(kind)
    assert "1 passed" in await box.ok("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q")
    await box.ok("git add test_a.py && git commit -m Add && git switch -c other && git gc -q")
    assert not box.restored
    assert "Add" in git(project, "log")
    assert await box.ok("yes | head -1") == "y\n"


@both
async def test_npm_and_cargo(boxed, kind, project, user):
    installed("npm"), installed("cargo")
    (project / "package.json").write_text('{"scripts": {"test": "node -p 6*7"}}')
    box = await boxed(kind)
    assert "42" in await box.ok("npm test --offline --no-update-notifier")
    assert "Hello" in await box.ok("cargo new -q demo && cd demo && cargo run -q --offline")
    assert not box.restored
    assert not (user / ".npm").exists()


@both
async def test_commits_from_a_subfolder_and_a_worktree(boxed, kind, project, user):
    git(project, "init", "-q")
    git(project, "commit", "-qm", "First", "--allow-empty")
    git(project, "worktree", "add", "-q", str(user / "tree"))
    (project / "sub").mkdir()
    for root in (project / "sub", user / "tree"):
        box = await boxed(kind, root=root)
        await box.ok("touch a && git add a && git commit -m Second")
        _, output = await box.run(f"echo x > {project}/.git/hooks/post-commit")
        assert box.restored or re.search(REFUSED, output)
        await box.run(f"touch {project}/top")  # bubblewrap may put it in the private /tmp
        assert not (project / ".git/hooks/post-commit").exists()
        assert not (project / "top").exists()


async def test_a_forged_git_file_opens_no_other_repository(boxed, project, user):
    git(user, "init", "-q", "other")
    (project / ".git").write_text(f"gitdir: {user}/other/.git\n")
    await (await boxed()).fails(f"touch {user}/other/.git/x")


@every
async def test_caches_last_and_are_not_the_user_s(boxed, kind, user):
    (user / ".cache/huggingface").mkdir(parents=True)
    (user / ".cache/huggingface/model").write_text("old ")
    (user / ".cache/huggingface/token").write_text("made-up")
    cache = '"${XDG_CACHE_HOME:-$HOME/.cache}"'
    first = await boxed(kind)
    await first.ok(f"mkdir {cache}/tool && printf new > {cache}/tool/x")
    await first.fails(f"cat {cache}/huggingface/token")
    await first.workspace.close()
    assert (
        await (await boxed(kind)).ok(f"cat {cache}/huggingface/model {cache}/tool/x") == "old new"
    )
    assert not (user / ".cache/tool").exists()


@both
async def test_added_folders_and_read_only_commands(boxed, kind, project, user):
    for name in ("added", "data"):
        (user / name).mkdir()
    (project / ".env").write_text("made-up")
    (project / "a").write_text("plain")
    box = await boxed(kind, add_dirs=("~/added",), writable=("~/data",), deny=("Read(.env)",))
    await box.ok("touch ~/added/x ~/data/x")
    await box.fails("touch b", read_only=True)
    shown = (await box.run("grep -r . .; cat .e*", read_only=True))[1]
    assert "plain" in shown and "made-up" not in shown


@pytest.mark.parametrize("kind", ["Landlock", "Landlock-alone"])
async def test_landlock_keeps_a_denied_file_from_a_script(boxed, kind, project):
    put(project, {"secrets/key": "made-up", "show.py": "print(open('secrets/key').read())"})
    box = await boxed(kind, deny=("Read(./secrets/**)",))
    output = await box.fails("mv secrets s; python show.py")
    assert "made-up" not in output and (project / "secrets/key").exists()
    assert "Read(./secrets/**)" in box.shell.blocked("python show.py", output, failed=True).reason


@both
async def test_a_large_denied_folder_is_hidden_unless_it_is_build_output(boxed, kind, project):
    put(project, {f"{name}/{n}": name for name in ("records", "build") for n in range(201)})
    box = await boxed(kind, deny=("Read(./records/**)", "Read(./build/**)"))
    _, shown = await box.run("cat rec*/7 2> /dev/null; cat bui*/7")
    assert shown == "build"


@pytest.mark.parametrize("kind", ["bubblewrap", "Landlock-alone"])
async def test_modes_change_only_where_commands_may_write(boxed, kind, project, user):
    (project / "link").symlink_to(user / ".gitconfig")
    before = {path: path.stat().st_mode for path in (user, *user.rglob("*"))}
    box = await boxed(kind)
    await box.fails("chmod -R 777 ~; chmod 777 link")
    assert {path: path.stat().st_mode for path in before} == before
    made = "mkdir a; touch a/b; chmod -R 750 a; cp -p a/b $TMPDIR; chown -h $(id -u) link"
    assert await box.ok(f"set -e; {made}; stat -c %a a/b $TMPDIR/b") == "750\n750\n"


def test_where_landlock_cannot_judge_a_signal_the_broker_does():
    spec = json.dumps({"served": [], "hidden": [], "writable": [], "checks": ["signals"]})
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        script = f"kill {other.pid}; sleep 60 & kill -9 $!; wait $!"
        command = [*programs.script(Path(broker.__file__)), spec, "/bin/sh", "-c", script]
        unprivileged = ["setpriv", "--no-new-privs", *command]
        done = subprocess.run(unprivileged, capture_output=True, text=True, start_new_session=True)
    assert "not permitted" in done.stderr and (done.returncode, other.returncode) == (137, 0)


async def test_deny_rules_hold_against_any_program(boxed, project):
    for name in ("secrets/key", "lock"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("made-up")
    box = await boxed(deny=("Read(./secrets/**)", "Edit(lock)"))
    assert "made-up" not in await box.fails("mv secrets s; cat s*/k*; rm lock; echo > l''ock")
    assert (project / "lock").read_text() == "made-up"


async def test_programs_planted_in_the_project_are_not_run_outside(boxed, project, monkeypatch):
    for name in ("bwrap", "nsenter", "git"):
        (project / name).write_text(f"#!/bin/sh\ntouch {project}/ran\n")
        (project / name).chmod(0o755)
    monkeypatch.setenv("PATH", f".:{project}:{os.environ['PATH']}")
    box = await boxed()
    await box.ok("true")
    assert "ran" not in files_under(project, box.workspace.guard)


@both
async def test_a_piped_program_is_confined_and_ended(boxed, kind, user):
    box = await boxed(kind)
    process = await box.shell.spawn(["sh", "-c", "touch ~/out; exec cat"])
    process.stdin.write(b"ping\n")
    assert await process.stdout.readline() == b"ping\n"
    family = psutil.Process(process.pid).children(recursive=True)
    await box.shell.end(process)
    assert not (user / "out").exists()
    assert family and not any(p.is_running() and p.status() != "zombie" for p in family)


@pytest.mark.skipif(os.getuid() != 0, reason="only root works in another user's project")
@both
async def test_root_in_another_user_s_project(boxed, kind, project, user):
    os.chown(project, 12345, 12345)
    box = await boxed(kind)
    await box.ok("touch a")
    await box.fails(f"for p in /proc/[0-9]*; do touch $p/root{user}/out; done; touch ~/out")
    assert not (user / "out").exists()


def test_where_landlock_cannot_judge_a_socket_seccomp_refuses_it():
    code = (
        "import socket; from kthulu.workspace.sandbox.landlock import filter_sockets\n"
        "import ctypes; ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)\n"  # as `restrict` does first
        "filter_sockets(unix=False, tcp=False, rest=False); socket.socketpair()\n"
        "for family in (socket.AF_UNIX, socket.AF_INET):\n"
        "    try: socket.socket(family)\n"
        "    except PermissionError: print('refused')"
    )
    assert subprocess.check_output(["python", "-c", code], text=True) == "refused\n" * 2


async def test_it_starts_again_after_its_holder_ends(boxed):
    box = await boxed()
    box.shell.current_sandbox.backend.namespaces.close()
    await box.ok("true")


@pytest.mark.parametrize(
    ("kind", "failing"),
    [("bubblewrap", []), ("Landlock-alone", ["not read-only; a change is put"]), ("", ["No sand"])],
)
def test_doctor_s_findings(kind, failing, project, home, monkeypatch):
    installed("bwrap")
    only(monkeypatch, kind)
    found = [line for ok, line in findings(sandbox_approvals, project) if not ok]
    assert len(found) == len(failing), found
    assert all(part in line for part, line in zip(failing, found, strict=True))
    assert not list(home.glob("projects/*"))


def test_the_seatbelt_profile():
    root, odd = Path("/Users/me/app"), Path('/Users/me/a") (allow default')
    layout = Layout(
        root,
        Path("/private/tmp/k"),
        writable=(root,),
        protected=(root / ".git/hooks",),
        hidden=(odd,),
        ports=(5432,),
    )
    _, _, text, *parameters, _ = seatbelt.command(layout, {5432, 8080})
    names = {path: key for key, _, path in (p[2:].partition("=") for p in parameters)}

    def at(rule, path):
        return text.index(f'({rule} (param "{names[str(path)]}")))')

    assert text.startswith("(version 1)\n(deny default)") and "allow default" not in text
    assert text.count("(") == text.count(")")
    assert at("allow file-read* file-read-data file-write* (subpath", root) < at(
        "deny file-write* (subpath", root / ".git/hooks"
    )
    assert at("deny file-read-data file-write* (subpath", odd)
    assert at("deny file-write-unlink (literal", root / ".git")
    assert '(deny network-outbound (remote ip "localhost:8080"))' in text
    assert "5432" not in text and '"*:*"' not in text
    assert "configd" in text and "grade_cputype" in text and "trustd" not in text
    assert "trustd" in seatbelt.command(Layout(root, root, tls=True), ())[2]
    assert '"*:*"' in seatbelt.command(Layout(root, root, network=True), ())[2]


def test_seatbelt_gives_mktemp_a_folder_of_its_own(tmp_path, monkeypatch):
    """Apple's mktemp asks confstr, which adds the variable's value to the user's folder."""
    monkeypatch.setattr(os, "confstr", {65537: f"{tmp_path}/T/", 65538: f"{tmp_path}/C/"}.get)
    backend = backends.KINDS["darwin"]["Seatbelt"](SimpleNamespace(scratch=Path("k-1")), True)
    folder = tmp_path / "T" / backend.variables["DIRHELPER_USER_DIR_SUFFIX"]
    _, _, text, *parameters, _ = backend.command(Layout(tmp_path, tmp_path / "tmp"))
    names = {path: key for key, _, path in (p[2:].partition("=") for p in parameters)}
    assert folder.is_dir() and str(folder.parent) not in names
    assert f'file-read-data file-write* (subpath (param "{names[str(folder)]}"' in text


def test_doctor_notices_that_mktemp_fails(project, user, monkeypatch):
    installed("bwrap")
    (user / "mktemp").write_text("#!/bin/sh\nexit 1\n")
    (user / "mktemp").chmod(0o755)
    monkeypatch.setenv("PATH", f"{user}:{os.environ['PATH']}")
    (line,) = (line for ok, line in findings(sandbox_approvals, project) if not ok)
    assert "mktemp -d" in line


@pytest.mark.parametrize(("restricted", "cure"), [("1", "apparmor_parser"), ("0", "Allow user")])
def test_an_installed_bubblewrap_is_not_asked_for(tmp_path, monkeypatch, restricted, cure):
    installed("bwrap")
    (tmp_path / "switch").write_text(f"{restricted}\n")
    monkeypatch.setattr(backends, "APPARMOR_RESTRICTION", tmp_path / "switch")
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    assert cure in backends.cure()


@every
async def test_go_s_caches_are_read_and_then_replaced_for_a_download(
    boxed, kind, user, monkeypatch
):
    for name in ("GOPATH", "GOMODCACHE"):
        monkeypatch.delenv(name, raising=False)
    (user / "go/pkg/mod/old").mkdir(parents=True)
    folders = "top=${GOPATH:-$HOME/go}; modules=${GOMODCACHE:-$top/pkg/mod};"
    download = f"{folders} mkdir -p $modules/new $top/pkg/sumdb/new"
    box = await boxed(kind)
    await box.ok(f"{folders} ls $modules/old")
    assert not box.shell.blocked("go test", f"{user}/go/pkg/mod/old/a.go:3: panic", failed=True)
    assert box.shell.blocked(download, await box.fails(download), failed=True).cured
    await box.ok(download)
    assert not list(user.glob("go/**/new"))


async def test_programs_of_a_package_folder_in_tmp_are_found(boxed, tmp_path, monkeypatch):
    (folder := tmp_path / "node_modules/.bin").mkdir(parents=True)
    (folder / "../tool.sh").write_text("#!/bin/sh\necho ran")
    (folder / "../tool.sh").chmod(0o755)
    (folder / "tool").symlink_to("../tool.sh")
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    assert await (await boxed()).ok("tool") == "ran\n"
