import json
import shlex
import signal
import subprocess
import sys
import threading

import pytest

from kthulu.cli.eval import command
from kthulu.evaluation import agents
from kthulu.evaluation.results import EvalRun
from kthulu.protocol.errors import KthuluError, UsageError
from tests.support.machine import KTHULU, eventually
from tests.support.server import Answer, Server, call, refuse

FIX = call("Bash", command="echo 'echo $(($1 * 2))' > double.sh")


@pytest.fixture
def evaluate(capsys):
    def run(*arguments):
        command.main(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.fixture
def run(evaluate, tasks, server):
    def run(name, *options):
        evaluate(tasks.folder, "--name", name, "--base-url", server.url, *options)
        return EvalRun.load(name).results["double"]

    server.will("Warm.")
    return run


@pytest.fixture
def stall():
    over = threading.Event()
    yield Answer([lambda: over.wait(60)])
    over.set()


def test_two_settings_are_run_shown_and_compared(run, evaluate, tasks, server, home):
    server.will(FIX, "Fixed.", "Warm.", "It looks right.")
    solved = run("a", "--set", "models.qwen.temperature=0.25")
    assert server.requests[1]["temperature"] == 0.25
    assert solved.solved and solved.tokens_read > 0 and solved.tokens_written > 0
    assert run("b").failure == "no change"

    assert "+ 2" in (tasks.folder / "double/repo/double.sh").read_text()
    assert not [*home.glob("sessions/*"), *home.glob("projects/*")]
    story = evaluate("show", "a", "double")
    assert "Bash echo" in story and "+echo $(($1 * 2))" in story and "Verdict: solved" in story
    assert "1 of 1: 100% (95% interval 21% to 100%)" in evaluate("show", "a")
    assert json.loads(evaluate("show", "--json"))["results"]["double"]["failure"] == "no change"
    assert "Only a solved 1, and only b solved 0" in evaluate("compare", "a", "b")
    assert [line.split()[0] for line in evaluate("list").splitlines()] == ["0/1", "1/1"]
    with pytest.raises(UsageError, match="other options"):
        run("a")


def test_the_agent_cannot_read_the_check(run, tasks, server):
    server.will(call("Bash", command=f"cat {tasks.file} {tasks.file.parent}/repo/notes.txt"))
    run("a", "--set", f"sandbox.readable={tasks.folder}")
    assert "Twice." in server.results()[0] and "solution" not in server.results()[0]


def test_time_runs_out(run, server, stall):
    server.will(stall)
    assert run("a", "--seconds", 1).failure == "time limit"


def test_the_agent_is_told_how_long_it_has(run, server, monkeypatch):
    budgets, open_session = [], agents.open_session

    def opening(*arguments, settings, **options):
        budgets.append(settings.get("budget"))
        return open_session(*arguments, settings=settings, **options)

    monkeypatch.setattr(agents, "open_session", opening)
    server.will(FIX, "Fixed.")
    assert run("a", "--seconds", 77, "--set", "budget.tokens=900000").solved
    assert budgets[-1] == {"seconds": 77, "tokens": 900000}


def test_a_failing_server_is_not_held_against_the_agent(run, evaluate, server):
    server.will(*[refuse(500, "broken")] * 2, "Warm.", FIX)
    assert run("a", "--set", "server.retries=1").failure == "server error"
    shown = evaluate("show")
    assert "Left      1 of 1" in shown and "`kthulu eval show a double`" in shown
    assert "broken" in evaluate("show", "a", "double")
    assert "1 of 1: 100%" in evaluate("resume")


def test_an_interrupted_run_goes_on(tasks, server, stall, evaluate):
    tasks.add("second")
    server.will("Warm.", FIX, "Fixed.", stall, "Warm.", FIX)
    arguments = [KTHULU, "eval", tasks.folder, "--name", "a", "--base-url", server.url]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        eventually(lambda: stall not in server.script, 60)
        process.send_signal(signal.SIGINT)
        assert "kthulu eval resume a" in process.communicate()[0] and process.returncode == 130
    first = EvalRun.load("a").results["double"]
    assert "2 of 2" in evaluate(*arguments[2:])
    assert EvalRun.load("a").results["double"] == first


def test_another_agent_reaches_the_model_server_alone(run, tasks, server, home):
    other = Server()
    code = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
    get = shlex.join([sys.executable, "-c", code])
    agent = (
        f'{get} "$OPENAI_BASE_URL/models" && sed -i "s/+/*/" $TASK_FILES && $TASK_TEST\n'
        f'{get} {other.url}/models; echo "asked: $TASK_PROMPT"'
    )
    try:
        result = run("a", "--agent", agent)
    finally:
        other.close()
    assert result.solved and result.tokens_read is None and not other.headers
    assert "asked: Fix double" in (home / "evals/a/tasks/double/output.txt").read_text()
    with pytest.raises(UsageError, match="did not start"):
        run("b", "--agent", "no-such-agent")


def test_the_baseline_is_one_request_without_tools(run, server):
    server.script = ["Here:\n```sh\necho $(($1 * 2))\n```\nEnjoy."]
    assert run("a", "--plain").solved
    (request,) = server.requests
    assert "tools" not in request and "+ 2" in request["messages"][0]["content"]


def test_the_baseline_replaces_a_python_file(run, tasks, server):
    tasks.add(
        text='prompt = "Remove OLD"\nsources = "a.py"\ntest = "! grep OLD a.py"\n'
        'files = {"a.py" = "OLD = 1\\nNEW = 2\\n"}'
    )
    server.script = ["```python\nNEW = 2\n```"]
    assert run("a", "--plain").solved


@pytest.mark.parametrize(
    ("driver", "reply", "last"),
    [
        ("guided", "\n    return math.floor(x)", "assistant"),
        ("native", "Sure:\n```python\ndef down(x):\n    return math.floor(x)\n```", "user"),
    ],
)
def test_the_baseline_adds_to_a_stub_of_humaneval(evaluate, server, tmp_path, driver, reply, last):
    stub = 'import math\n\n\ndef down(x):\n    """Round down."""\n'
    problem = {"task_id": "Mine/0", "prompt": stub, "entry_point": "down"}
    problem |= {"canonical_solution": "    return x // 1\n"}
    problem |= {"test": "def check(down):\n    assert down(2.5) == 2\n"}
    (path := tmp_path / "problems.jsonl").write_text(json.dumps(problem))
    server.will(reply)
    options = ("--plain", "--base-url", server.url, "--set", f'models."*".driver={driver}')
    assert "1 of 1" in evaluate(path, *options)
    (request,) = server.requests
    assert request["messages"][-1]["role"] == last
    assert stub.rstrip() in request["messages"][-1]["content"]
    assert ("\ndef " in request.get("stop", ())) == (driver == "guided")


def test_a_task_is_skipped_where_its_tools_are_missing(run, tasks):
    tasks.add(text='prompt = "x"\ntest = "true"\nneeds = "no-such-compiler"')
    result = run("a")
    assert not result.counts and result.outcome == "needs no-such-compiler"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nowhere", "Name a folder of tasks"),
        ("--only nothing", "No task matches"),
        ("--set attempts", "has no value"),
        ("--set atempts=1", "Did you mean"),
        ("--set api_key=x", "KTHULU_API_KEY"),
        ("--set service.push_token=x", "stored with the run"),
        ("--set models.qwen={api_key='x'}", "stored with the run"),
        ("--set max_turns=1 --set max_turns=2", "each key once"),
        ("--name ../a", "cannot name a run"),
        ("--plain --agent x", "not both"),
        ("show", "no run yet"),
        ("compare a b", "no run 'a'"),
    ],
)
def test_bad_input_is_explained(evaluate, arguments, words):
    with pytest.raises(KthuluError, match=words):
        evaluate(*arguments.split())


def test_a_run_of_version_one_opens(home, evaluate):
    (path := home / "evals/old/run.json").parent.mkdir(parents=True)
    stored = (
        '{"version": 1, "name": "old", "kthulu_version": "0.1.0", "started": 1.0, "tasks": ["a"],'
        '"setup": {"suites": ["tune"]}, "results": {"a": {"task": "a", "kind": "bug"}}}'
    )
    path.write_text(stored)
    assert "1 of 1" in evaluate("show", "old")
    path.write_text(stored.replace('"version": 1', '"version": 2'))
    with pytest.raises(KthuluError, match="newer Kthulu"):
        evaluate("show", "old")
