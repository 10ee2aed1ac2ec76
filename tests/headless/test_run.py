import json
import subprocess

import pexpect
import pytest

from tests.support.machine import KTHULU
from tests.support.server import call, calls, refuse, say


@pytest.fixture(autouse=True)
def _address(server, monkeypatch, home):
    monkeypatch.setenv("KTHULU_BASE_URL", server.url)


def test_stdout_holds_only_the_answer_as_harmless_text(kthulu, server):
    server.will(calls(("Glob", {"pattern": "*"}), text="Looking."), "All \x1b[2Jdone.")
    done = kthulu("-p", "go", "--verbose")
    assert (done.returncode, done.stdout) == (0, "All \\x1b[2Jdone.\n")
    assert "Glob *" in done.stderr


def test_json_is_the_last_line_of_stream_json(kthulu, server):
    server.will(call("Glob", pattern="*"))
    lines = kthulu("-p", "go", "--output-format", "stream-json").stdout.splitlines()
    *before, last = map(json.loads, lines)
    assert {"token", "tool_call", "tool_result", "turn_complete"} <= {e["type"] for e in before}
    assert (last["type"], last["result"], last["num_turns"]) == ("result", "Done.", 2)
    assert json.loads(kthulu("-p", "go", "--output-format", "json").stdout).keys() == last.keys()


def test_an_answer_that_was_cut_off_and_continued_is_whole(kthulu, server):
    server.will(say("First half,", finish="length"), "second half.")
    assert kthulu("-p", "go").stdout == "First half,\nsecond half.\n"


def test_a_slash_command_runs_without_the_model(kthulu, server, project):
    server.will(call("Write", file_path="a.txt", content="a"))
    kthulu("-y", "-p", "go")
    assert kthulu("-c", "-p", "/undo").returncode == 0
    assert not (project / "a.txt").exists() and len(server.requests) == 2


def test_piped_text_joins_the_prompt(kthulu, server):
    kthulu("-p", "Review", stdin="\ufeffone\r\ntwo\r\n")
    assert server.requests[0]["messages"][-1]["content"].endswith("Review\n\none\ntwo")


def test_an_open_silent_stdin_does_not_hang(project):
    pipe = subprocess.PIPE
    with subprocess.Popen([KTHULU, "-p", "go"], cwd=project, stdin=pipe, stdout=pipe) as process:
        assert (process.wait(60), process.stdout.read()) == (0, b"Done.\n")


@pytest.mark.parametrize("producer", ["sleep 4; echo late", "echo early; sleep 4; echo late"])
def test_a_slow_pipe_is_waited_for(project, server, producer):
    line = f"({producer}) | {KTHULU} -p go"
    subprocess.run(line, shell=True, cwd=project, check=True, capture_output=True)
    assert server.requests[0]["messages"][-1]["content"].endswith("late")


def test_text_that_comes_after_the_wait_is_a_failure(project, server):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    server.will(lambda _: process.stdin.write(b"late") and "Done.")
    with subprocess.Popen([KTHULU, "-p", "go"], cwd=project, bufsize=0, **pipes) as process:
        assert process.wait(60) == 2 and b"too late" in process.stderr.read()


@pytest.mark.parametrize("prompt", ["- one\n- two", "--verbose is broken", "--size=1 fails"])
def test_a_prompt_may_start_with_a_dash(kthulu, server, prompt):
    kthulu("-p", prompt, "--max-turns", "2")
    assert server.requests[0]["messages"][-1]["content"].endswith(f"\n{prompt}")


def test_a_failure_is_a_line_a_status_and_a_result(kthulu, server):
    server.otherwise = refuse(400, "bad template")
    done = kthulu("-p", "go", "--output-format", "json")
    assert done.returncode == 1 and json.loads(done.stdout)["is_error"]
    assert done.stderr.count("\n") == 1 and "bad template" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["-p"], "no prompt"),
        (["--nope"], "No such option"),
        (["-y", "undo"], "comes before its flags"),
        (["docter"], "kthulu doctor"),
        (["-p", "x", "--base-url", "ftp://x"], "ftp://x"),
        (["-p", "x", "--max-turns", "0"], "max_turns must be"),
        (["-p", "x", "-r", "nothing"], "No session matches"),
        (["boss", "x"], "No such command"),
    ],
)
def test_misuse_exits_with_2_and_says_why(kthulu, server, arguments, reason):
    done = kthulu(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert reason in done.stderr and not server.requests


def test_without_yes_nothing_changes_and_the_user_hears_why(kthulu, server, project):
    server.will(call("Write", file_path="a.txt", content="a"))
    server.will(call("Write", file_path="b.txt", content="b"))
    done = kthulu("-p", "go", "--output-format", "json")
    first, second, last = done.stderr.splitlines()
    assert json.loads(done.stdout)["refused"] == ["Write a.txt", "Write b.txt"]
    assert done.returncode == 1 and "need approval (Write a.txt, Write b.txt)" in last
    assert "Write a.txt" in first and "--yes" in first and "Write b.txt" in second
    assert not (project / "a.txt").exists()


def test_a_refused_command_alone_fails_no_run(kthulu, server):
    server.will(call("Bash", command="python3 --version"), "It needs Python 3.")
    done = kthulu("-p", "What does it need?")
    assert done.returncode == 0 and "1 step was not run" in done.stderr


def test_what_plan_mode_refuses_is_named_too(kthulu, server):
    server.will(call("Write", file_path="a.txt", content="a"))
    said = kthulu("-y", "--mode", "plan", "-p", "go").stderr
    assert "refused Write a.txt: plan mode allows only reading" in said and "--yes" not in said


def test_a_file_that_a_rule_keeps_from_the_model_is_a_refused_step(kthulu, server, home, project):
    (project / ".env").write_text("A=1\n")
    (home / "config.toml").write_text('[permissions]\ndeny = ["Read(.env)", "Edit(*.lock)"]\n')
    server.will(call("Read", file_path=".env"), call("Read", file_path="absent.txt"))
    server.will(call("Write", file_path="a.lock", content="a"))
    done = kthulu("-y", "-p", "go", "--output-format", "json")
    assert json.loads(done.stdout)["refused"] == ["Read .env", "Write a.lock"]
    assert "refused Read .env: The deny rule Read(.env)" in done.stderr


def test_a_sub_agents_refused_step_is_named_too(kthulu, server, home):
    (home / "config.toml").write_text('[permissions]\ndeny = ["Bash(rm *)"]\n')
    server.will(call("Agent", subagent_type="general", prompt="Tidy up"))
    server.will(call("Bash", command="rm -r build"))
    done = kthulu("-y", "-p", "go", "--output-format", "json")
    assert json.loads(done.stdout)["refused"] == ["general: Bash rm -r build"]
    server.will(call("Agent", subagent_type="explore", prompt="Look around"))
    server.will(call("Write", file_path="a.txt", content="a"))
    assert "refused explore: Write a.txt" in kthulu("-y", "-p", "go").stderr


def test_a_sub_agents_unapproved_command_is_named_and_not_the_agent(kthulu, server):
    server.will(call("Agent", subagent_type="general", prompt="Try"), call("Bash", command="make"))
    done = kthulu("-p", "go", "--output-format", "json")
    assert json.loads(done.stdout)["refused"] == ["general: Bash make"]
    assert "refused Agent" not in done.stderr and "1 step was not run" in done.stderr


def test_a_command_that_cannot_run_is_no_prompt(kthulu, server):
    for prompt, advice in (("/sessions parser", "without -p"), ("/dif", "/diff")):
        done = kthulu("-p", prompt)
        assert done.returncode == 2 and advice in done.stderr
    assert not server.requests
    kthulu("-p", "/tmp is full")
    assert server.requests[0]["messages"][-1]["content"].endswith("/tmp is full")


def test_a_refused_download_is_reported_once(kthulu, server, monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.delenv("KTHULU_BASE_URL")
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    (line,) = kthulu("-p", "go", "--model", "some/model").stderr.splitlines()
    assert "is not downloaded" in line


def test_at_a_terminal_it_asks(server, project):
    server.will(call("Write", file_path="a.txt", content="hello\n"))
    child = pexpect.spawn(KTHULU, ["-p", "go"], cwd=project, timeout=60)
    child.expect(r"\+hello.*\] ")
    child.sendline("Yes, please.")
    child.expect("Done")
    child.expect(pexpect.EOF)
    assert (project / "a.txt").read_text() == "hello\n"


def test_a_listed_session_can_be_resumed(kthulu, server):
    kthulu("-p", "Remember the milk")
    kthulu("-p", "Something else")
    listed = [json.loads(line) for line in kthulu("sessions", "--json").stdout.splitlines()]
    assert [each["prompt"] for each in listed] == ["Something else", "Remember the milk"]
    kthulu("-r", listed[1]["id"], "-p", "What?")
    assert "Remember the milk" in server.requests[-1]["messages"][1]["content"]
