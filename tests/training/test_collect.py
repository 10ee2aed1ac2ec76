import cProfile
import json
import pstats
import stat
import tracemalloc
from dataclasses import replace

import msgspec
import pytest

from kthulu.config.settings import Settings, TrainingSettings
from kthulu.protocol import events as ev
from kthulu.protocol.errors import KthuluError, UsageError
from kthulu.protocol.messages import Image, Message, ToolCall, ToolDefinition
from kthulu.protocol.model import Profile, Request
from kthulu.store import annotations, sessions
from kthulu.store.log import Log
from kthulu.store.records import Rating
from kthulu.training.collect.collector import collect
from kthulu.training.collect.example import write
from kthulu.training.split import is_held_out
from tests.support.agents import Cast, define, repository
from tests.support.logs import USAGE, lines
from tests.support.server import call, say
from tests.support.small_model import as_llama_server

GOOD = Rating(5, 5, 5, 5)
PASSED, FAILED = (ev.Verification((ev.Check("tests", each),)) for each in (True, False))
FAILING = ev.Verification(FAILED.checks, "failing", "1 test fails.")
NOT_CHECKED = ev.Verification((), "not_checked", "No tests were found.")
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0" * 2
NATIVE = Profile(name="big", window=32_768)


def step(name="Edit", result="ok", is_error=False, refused="", **arguments):
    id = f"id{step.count}"
    step.count += 1
    asked = ev.AssistantMessage(calls=(ToolCall(name, arguments, id),))
    diff = "" if is_error else "+x\n"
    return [asked, ev.ToolResult(id, name, result, is_error, diff=diff, refused=refused)]


step.count = 0


def turn(prompt, *middle, checks=PASSED, outcome="done", answer="Done."):
    ending = [ev.AssistantMessage(answer), *filter(None, [checks])]
    return [ev.UserMessage(prompt), *middle, *ending, ev.TurnComplete(outcome, 1, ev.Usage(), 1)]


def logged(*events, id="s1", profile=NATIVE):
    """The first event that is given has `seq` 3."""
    log = Log(sessions.log_path(id))
    setup = ev.Setup(profile, "Be good.", (ToolDefinition("Edit", "Edits."),))
    for event in (ev.SessionStart(id, "/project", "1"), setup, *events):
        log.append(event)
    log.close()
    return log.path


def found(**settings):
    return collect(Settings(training=TrainingSettings(**settings)))


def weights(example):
    return [each["weight"] for each in example.messages if each["role"] == "assistant"]


def test_a_real_session_is_exported_as_the_server_saw_it(kthulu, server, project, configure):
    configure('verify.commands = ["grep -q two a.txt"]')
    as_text = (
        '<tool_call>\n{"name": "write_file", "arguments": {"path": "a.txt", "content": "two"}}'
    )
    server.will(call("Read", file_path="gone.txt"), say(f"{as_text}\n</tool_call>"), "Wrote it.")
    assert kthulu("-y", "--base-url", server.url, "-p", "Write two in a.txt").returncode == 0
    done = kthulu("train", "export", "--out", "data/set.jsonl")
    assert "Kept 1 example of 1 task" in done.stdout and "call failed: 1" in done.stdout
    file = project / "data/set.jsonl"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    (line,) = map(json.loads, file.read_text().splitlines())
    *before, last = line["messages"]
    assert [each.pop("weight") for each in (*before, last) if "prefilled" in each] == [0, 1, 1]
    assert before[4]["tool_calls"][0]["function"] == {
        "name": "Write",
        "arguments": {"file_path": "a.txt", "content": "two"},
    }
    sent = server.requests[-1]
    for message in before:
        message.pop("prefilled", None)
    for each in (each for message in sent["messages"] for each in message.get("tool_calls", ())):
        each["function"]["arguments"] = json.loads(each["function"]["arguments"])
    assert (before, line["tools"], last["content"]) == (
        sent["messages"],
        sent["tools"],
        "Wrote it.",
    )

    piped = kthulu("train", "export", "--out", "-")
    assert piped.stdout == file.read_text() and "Kept 1" in piped.stderr

    assert kthulu("undo").returncode == 0
    assert found().dropped == {"turns that were undone": 1}


@pytest.mark.parametrize(
    ("ending", "rating", "why"),
    [
        ({}, None, ""),
        ({"checks": None}, GOOD, "not checked"),
        ({"checks": FAILED, "outcome": "failed"}, GOOD, "checks failed"),
        ({"checks": ev.Verification(PASSED.checks, "passed")}, None, ""),
        ({"checks": FAILING}, None, "checks failed"),
        ({"checks": FAILING}, GOOD, "checks failed"),
        ({"checks": NOT_CHECKED}, None, "not checked"),
        ({"checks": NOT_CHECKED}, GOOD, "not checked"),
        ({"checks": None}, None, "not checked"),
        ({"checks": FAILED, "outcome": "failed"}, None, "checks failed"),
        ({"checks": None, "outcome": "interrupted"}, GOOD, "stopped"),
        ({}, replace(GOOD, efficiency=2), "rated below"),
        ({}, replace(GOOD, correctness=3), "rated below"),
    ],
)
def test_a_rating_or_passed_checks_decide(ending, rating, why):
    path = logged(*turn("Fix it", *step(), **ending))
    if rating:
        annotations.rate(path, rating)
    result = found()
    assert len(result.examples) == (not why)
    assert all(why in each for each in result.dropped) and len(result.dropped) == bool(why)


def test_thresholds_are_settings_and_apply_to_the_automatic_score():
    slow = (event for number in range(20) for event in step(number=number))
    logged(*turn("Fix it", *slow))
    assert len(found().examples) == 1
    assert list(found(min_efficiency=5).dropped) == [
        "turns whose automatic score is below a threshold"
    ]


def test_a_rating_does_not_vouch_for_later_turns():
    later = (msgspec.structs.replace(e, time=9e9) for e in turn("More", checks=None, answer="b"))
    annotations.rate(logged(*turn("Ask", checks=None, answer="a"), *later), GOOD)
    assert [each.messages[-1]["content"] for each in found().examples] == ["a"]


def test_checks_from_before_the_work_verify_nothing():
    logged(PASSED, *turn("Fix it", *step(), checks=None))
    assert not found().examples


async def test_a_failing_verify_keeps_the_turn_before_it_out(opened, server, configure, project):
    configure('verify.commands = ["test ! -e broken"]')
    server.will(call("Write", file_path="a.txt", content="two"), "Done.")
    async with opened() as session:
        await session.submit("Write a.txt")
        await session.command("/verify")
        assert len(found().examples) == 1
        (project / "broken").touch()
        with pytest.raises(KthuluError, match="Failing"):
            await session.command("/verify")
    assert (found().examples, found().dropped) == ([], {"turns whose checks failed": 1})


def test_a_failing_verify_reaches_back_to_the_last_change_and_no_further():
    changes = [*turn("One", *step(n=1)), *turn("Two", *step(n=2))]
    question = turn("Why?", checks=None)
    annotations.rate(logged(*changes, *question, FAILED, *turn("Three", *step(n=3))), GOOD)
    assert [weights(each) for each in found().examples] == [[1, 1, 0, 0, 0, 1, 1]]


def test_a_passing_verify_vouches_for_no_earlier_turn():
    logged(*turn("Fix it", *step(), checks=FAILING), PASSED)  # the user may have fixed it
    assert not found().examples


def test_only_good_steps_bear_loss_and_bad_turns_stay_as_context():
    early = [ev.AssistantMessage("All done."), FAILED, ev.Note("It fails.", "verification")]
    cut = [ev.AssistantMessage("I wi", cut_off=True), ev.Note("Go on.")]
    relayed = [ev.AssistantMessage("A report.", relayed=True), ev.UserMessage("And so?")]
    refused = step(is_error=True, refused="user")
    logged(
        *turn("First", *step(), checks=FAILED, outcome="failed"),
        *turn("Second", *relayed, *refused, *cut, *step(n=1), *early, *step(n=2)),
    )
    (example,) = found().examples
    assert weights(example) == [0, 0, 0, 0, 0, 1, 0, 1, 1]


def test_a_summary_or_another_setup_begins_a_new_example():
    other = ev.Setup(NATIVE, "Be better.", ())
    logged(*turn("Fix it", *step(n=1), ev.Summary("So far."), *step(n=2), other, *step(n=3)))
    one, two, three = found().examples
    assert [weights(each) for each in (one, two, three)] == [[1], [1], [0, 1, 1]]
    assert two.messages[1]["content"] == "So far."
    assert (three.messages[0]["content"], three.tools) == ("Be better.", [])
    assert one.task == two.task == three.task


def test_a_failed_attempt_is_left_out_and_becomes_a_pair():
    failed = [*step(new="wrong"), ev.AssistantMessage("Done."), FAILED]
    again = [ev.Rewind(3), ev.Note("Attempt 2.", "attempt")]
    logged(*turn("Fix it", *failed, *again, *step(new="right")))
    result = found()
    (example,), (pair,) = result.examples, result.pairs
    assert "wrong" not in str(example) and weights(example) == [1, 1]
    assert result.dropped == {"attempts that failed and were taken back": 1}
    assert [each["content"] for each in pair.prompt] == ["Be good.", "Fix it"]
    assert "right" in str(pair.chosen) and "wrong" in str(pair.rejected)


def test_a_failing_status_outlasts_the_steps_that_follow_it():
    path = logged(*turn("Write a failing test", *step(), FAILING, *step("Read"), checks=None))
    annotations.rate(path, GOOD)
    assert found().dropped == {"turns whose checks failed": 1}


def test_a_pass_before_a_commit_holds_for_the_turn():
    passed = ev.Verification(PASSED.checks, "passed")
    commit, result = step("Bash")
    result = msgspec.structs.replace(result, diff="")
    logged(*turn("Fix and commit", *step(), commit, passed, result, checks=None))
    assert len(found().examples) == 1


def test_a_retry_between_turns_is_not_held_against_the_next():
    retry = [ev.Attempt(2, "a2", "", chosen=True), ev.Verification(PASSED.checks, "passed")]
    first = turn("Fix it", *step(), checks=FAILING, outcome="failed")
    logged(*first, *retry, *turn("More", *step()))
    assert [weights(each) for each in found().examples] == [[0, 0, 1, 1]]


async def test_a_real_further_attempt_is_exported_and_paired(opened, server, configure):
    configure('verify.commands = ["! grep -q wrong a.txt"]\nsolve.attempts = 2')
    wrong, right = (call("Write", file_path="a.txt", content=each) for each in ("wrong", "right"))
    server.intent["attempt_complete"] = "yes"
    server.will(wrong, "Done.", "It stays.", right, "Written.")
    async with opened() as session:
        assert not (await session.submit("Write a.txt")).is_error
    result = found()
    (example,), (pair,) = result.examples, result.pairs
    assert example.messages[-1]["content"] == "Written." and weights(example) == [1, 1]
    sides = [side[0]["tool_calls"][0]["function"] for side in (pair.chosen, pair.rejected)]
    assert [each["arguments"]["content"] for each in sides] == ["right", "wrong"]


async def test_the_winner_of_a_retry_is_exported_until_it_is_undone(opened, server, configure):
    configure('verify.commands = ["! grep -q wrong a.txt"]')
    wrong, right = (call("Write", file_path="a.txt", content=each) for each in ("wrong", "right"))
    server.intent["attempt_complete"] = "yes"
    server.will(wrong, "Done.", "It stays.", right, "Written.")
    async with opened() as session:
        assert (await session.submit("Write a.txt")).is_error and not found().examples
        await session.command("/retry")
        (example,), (pair,) = found().examples, found().pairs
        assert example.messages[-1]["content"] == "Written." and weights(example) == [1, 1]
        assert "right" in str(pair.chosen[0]) and "wrong" in str(pair.rejected[0])
        await session.command("/undo")
    assert (found().examples, found().dropped) == ([], {"turns that were undone": 1})


def test_a_rewound_turn_is_paired_with_the_prompt_that_it_was_sent():
    first, wrong = turn("One", *step(n=1)), turn("Two", *step(new="wrong"))
    logged(*first, *wrong, ev.Rewind(len(first) + 2), *turn("Two", *step(new="right")))
    (pair,) = found().pairs
    assert [each["role"][0] for each in pair.prompt] == list("suatau")
    assert "right" in str(pair.chosen) and "wrong" in str(pair.rejected)


def test_a_failure_that_was_accepted_is_no_rejected_side():
    logged(*turn("Fix it", *step(new="red"), checks=FAILING))
    logged(*turn("Fix it", *step(new="green")), id="s2")
    assert (len(found().examples), found().pairs) == (1, [])


def with_attempt(*, chosen, ending):
    """The turn's own edit fails, and a further attempt in /copy makes another."""
    own = [*step(new="wrong"), ev.AssistantMessage("Done."), FAILING]
    span = [ev.ChildStarted("a2", "attempt", ""), ev.ChildEnded("a2", "", "done", "", 2, USAGE, 1)]
    applied = [ev.ToolResult("apply", "Write", "ok", diff="+right\n")] * chosen
    end = [*filter(None, [ending]), ev.TurnComplete("done", 1, USAGE, 1)]
    attempt = ev.Attempt(2, "a2", "", chosen)
    parent = logged(ev.UserMessage("Fix it"), *own, *span, attempt, *applied, *end)
    edit = step(new="right", file_path="/copy/a.py")
    child = [ev.SessionStart("a2", "/copy", "1"), ev.Setup(NATIVE, "Be good.", ())]
    path = sessions.child_log_path(parent, "a2")
    path.parent.mkdir(parents=True)
    path.write_bytes(lines([*child, *turn("Fix it. It failed once.", *edit, checks=None)]))
    return found()


def test_the_attempt_that_won_is_kept_in_place_of_the_turn_s_own_replies():
    result = with_attempt(chosen=True, ending=ev.Verification(PASSED.checks, "passed"))
    (example,), (pair,) = result.examples, result.pairs
    assert "wrong" not in str(example) and "/project/a.py" in str(example)
    assert result.dropped == {"turns whose files came from another attempt": 1}
    assert [each["content"] for each in pair.prompt] == ["Be good.", "Fix it"]
    assert "right" in str(pair.chosen) and "wrong" in str(pair.rejected)


@pytest.mark.parametrize(
    ("chosen", "ending"), [(True, FAILING), (True, NOT_CHECKED), (True, None), (False, FAILING)]
)
def test_an_attempt_is_kept_only_if_its_files_passed_in_the_project(chosen, ending):
    result = with_attempt(chosen=chosen, ending=ending)
    assert (result.examples, result.pairs) == ([], [])


def test_sessions_with_one_prompt_are_one_task_and_give_no_duplicates():
    logged(*turn("Fix it", *step(new="wrong"), checks=FAILED, outcome="failed"))
    logged(*turn("Fix it", *step(new="right")), id="s2")
    logged(*turn("fix  it", *step(new="right")), id="s3")
    logged(*turn("Another", *step(new="wrong"), checks=FAILED, outcome="failed"), id="s4")
    result = found()
    assert (len(result.examples), len(result.pairs)) == (1, 1)
    assert result.dropped["duplicate examples"] == 1


def test_the_split_keeps_a_task_together_and_never_changes():
    for number in range(30):
        logged(*turn(f"Task {number % 15}", *step(n=number)), id=f"s{number}")
    result = found()
    tasks = {each.session: each.task for each in result.examples}
    assert [tasks[f"s{n}"] for n in range(15)] == [tasks[f"s{n + 15}"] for n in range(15)]
    assert len(set(tasks.values())) == 15
    assert [n for n in range(20) if is_held_out(f"practice:f{n}")] == [9, 11, 15, 19]


def test_secrets_are_redacted_everywhere_and_never_learned(tmp_path):
    key = "1\t-----BEGIN RSA PRIVATE KEY-----\n2\t" + "MIIEow7Qz" * 7 + "\n3\tKq9Zx==\n4\t-----END"
    named = step(headers={"api_key": "q7Hw2Lx9Pz4Rt8Kd3Vb6Nm1Yc5"}, result=key)
    thought = [ev.AssistantMessage("Hm.", f"It is {TOKEN}"), ev.UserMessage("Go on")]
    logged(*turn(f"Use {TOKEN}", *thought, *step(command=f"login {TOKEN}"), *named, *step()))
    (example,) = found().examples
    write(tmp_path / "out", [example])
    text = (tmp_path / "out").read_text()
    assert not any(each in text for each in (TOKEN, "MIIEow", "Kq9Zx", "q7Hw2L"))
    assert weights(example) == [0, 0, 0, 1, 1]


def test_known_secrets_go_even_where_nothing_marks_them(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "fromenv77")
    read, used = step(result="DB_PASSWORD=s3cr3tpw"), step(command="./connect s3cr3tpw")
    logged(*turn("Try open-sesame or fromenv77", *read, *used))
    (example,) = collect(Settings(api_key="open-sesame")).examples
    assert example.messages[1]["content"] == "Try [REDACTED] or [REDACTED]"
    assert "s3cr3tpw" not in str(example) and weights(example) == [1, 0, 1]


def test_calls_are_split_as_the_server_got_them():
    two = ev.AssistantMessage(calls=(ToolCall("Edit", {}, "a"), ToolCall("Edit", {}, "b")))
    results = [ev.ToolResult(id, "Edit", "ok") for id in "ab"]
    single = msgspec.structs.replace(NATIVE, one_call_per_message=True)
    logged(*turn("Fix it", two, *results), profile=single)
    (example,) = found().examples
    assert [each["role"][0] for each in example.messages] == list("suatata")


def test_what_cannot_be_rebuilt_is_counted_and_harms_nothing_else(home):
    logged(*turn("Fine", *step()), id="fine")
    logged(*turn("Theirs", *step()), id="mcp", profile=Profile(name="mcp-client", window=9))
    picture = ev.Note("See.", images=(Image("image/png", "AAAA"),))
    seeing = msgspec.structs.replace(NATIVE, vision=True)
    logged(picture, *turn("Look"), id="image", profile=seeing)
    holed = logged(*turn("Before", *step()), *turn("After", *step(result="LOST")), id="holed")
    holed.write_bytes(holed.read_bytes().replace(b'"LOST"', b"\xff\0") + b'{"type":"use')
    newer = logged(*turn("Newer", ev.Notice("x"), *step()), id="newer")
    newer.write_text(newer.read_text().replace('"notice"', '"of_a_later_release"'))
    (home / "sessions/junk.jsonl").write_bytes(b"\0\xff[[[")
    (home / "sessions/folder.jsonl").mkdir()
    result = found()
    assert [each.messages[1]["content"] for each in result.examples] == ["Fine", "Before", "Newer"]
    assert result.dropped == {
        "logs that cannot be read": 2,
        "logs of MCP clients, whose model is not ours": 1,
        "steps that were shown an image": 1,
        "damaged logs, from the damage on": 1,
    }


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def rows():
        yield from found().examples
        raise OSError(28, "No space left on device")

    logged(*turn("Fix it"))
    (out := tmp_path / "out").mkdir()
    (out / "set.jsonl").write_text("old")
    with pytest.raises(UsageError, match="No space left"):
        write(out / "set.jsonl", rows())
    assert [(each.name, each.read_text()) for each in out.iterdir()] == [("set.jsonl", "old")]


@pytest.fixture
def delegated(opened, server, configure, project):
    """One turn in which a sub-agent writes this, and the examples that it gives."""
    configure('verify.commands = ["! grep -q wrong a.txt"]\nsolve.attempts = 1')
    repository(project, {"a.txt": "one"})

    async def run(content, fields="", prompt="Change a.txt"):
        define(project, "scribe", fields)
        write = call("Write", file_path="a.txt", content=content)
        asking = call("Agent", prompt="Write it; s3cr3tpw is of no use", subagent_type="scribe")
        Cast(server, asking, scribe=[call("Read", file_path="a.txt"), write, "Written."])
        async with opened() as session:
            await session.submit(prompt)
        return found().examples

    return run


async def test_a_sub_agent_is_kept_with_its_turn_and_loses_its_secrets(delegated):
    own, lead = await delegated("two", prompt="Change a.txt. DB_PASSWORD=s3cr3tpw")
    assert (own.task, own.session) == (lead.task, lead.session)
    assert weights(own) == [1, 1, 1] and own.messages[-1]["content"] == "Written."
    assert "[REDACTED] is of no use" in str(own) and "s3cr3tpw" not in str(own)


async def test_a_sub_agent_is_dropped_with_a_turn_whose_checks_failed(delegated):
    assert not await delegated("wrong")


async def test_a_sub_agent_in_a_worktree_is_dropped(delegated):
    (lead,) = await delegated("two", "isolation: worktree")
    assert lead.messages[-1]["content"] == "lead is done."


@pytest.fixture
def guided(opened, server, configure, project):
    configure('verify.commands = ["! grep -q 3 a.py"]\n[models."*"]\ndriver = "guided"')
    (project / "a.py").write_text("def two():\n    return 1\n")

    async def run(*answers):
        server.will(*answers)
        async with opened() as session:
            assert not (await session.submit("Fix two()")).is_error
        return found()

    return run


async def test_of_a_guided_turn_only_the_sample_that_was_used_is_kept(guided, server):
    unchanged, right = "\n    return 1", "\n    return 2\n\nprint(two())"
    result = await guided(unchanged, " add one.", right)
    (example,) = result.examples
    *asked, answer = example.messages
    *sent, prefill = server.requests[-1]["messages"]
    assert (asked, example.tools) == (sent, [])
    assert answer["content"][: answer["prefilled"]] == prefill["content"]
    assert answer["content"][answer["prefilled"] :] == "\n    return 2\n```"
    assert result.dropped == {"samples that were not used as they were written": 1}


async def test_a_draft_is_kept_as_its_short_request_and_bears_no_loss_as_a_call(
    opened, server, configure, project
):
    configure('verify.commands = ["true"]')
    as_llama_server(server)
    (project / "a.py").write_text("def two():\n    return 1\n")
    server.will("\n    return 2", "Fixed.")
    async with opened() as session:
        await session.submit("Fix two()")
    learned = [m["content"] for each in found().examples for m in each.messages if m.get("weight")]
    assert learned == ["```python\ndef two():\n    return 2\n```", "Fixed."]


async def test_a_guided_attempt_that_failed_its_checks_is_not_kept(guided, configure):
    configure("[solve]\nattempts = 2")
    result = await guided("\n    return 3", "\n    return 2")
    (example,) = result.examples
    assert example.messages[-1]["content"].endswith("return 2\n```")
    assert result.dropped == {"turns whose files came from another attempt": 1}


def test_of_several_samples_the_best_is_kept_even_if_it_is_not_the_last():
    asked = (Message("user", "Write f."), Message("assistant", "```python\ndef f():"))
    request = Request(asked, stop=("\n```\n",))
    bodies = ("\n    a = 1\n    return a", "\n    a = 1", "\n    a = 1\n    return 2")
    samples = [ev.Exchange(request, body) for body in bodies]
    edit = step(old_string="    pass\n", new_string="    a = 1\n    return a\n")
    logged(
        *turn("Write f", *samples, *edit), profile=msgspec.structs.replace(NATIVE, driver="guided")
    )
    result = found()
    assert [each.messages[-1]["content"] for each in result.examples] == [
        f"```python\ndef f():{bodies[0]}\n```"
    ]
    assert len(result.pairs) == 2


@pytest.mark.parametrize("rewinds", [False, True])
def test_the_work_grows_in_step_with_the_log(rewinds):
    def calls_for(count):
        events = []
        for n in range(count):
            events += turn(f"Do {n}", *step(n=n))
            if rewinds:
                events += [*turn(f"Undo {n}", *step()), ev.Rewind(len(events) + 2)]
        log = logged(*events)
        tracemalloc.start()
        with cProfile.Profile() as profile:
            (example,) = found().examples
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        log.unlink()
        assert sum(weights(example)) == 2 * count
        return pstats.Stats(profile).total_calls, peak

    calls_for(1)  # compiles the patterns
    (few, small), (many, large) = calls_for(20), calls_for(200)
    assert many < 12 * few and large < 12 * small


def test_an_older_log_loses_what_the_project_s_dot_env_holds(project):
    (project / ".env").write_text("MAPS=q7Zr2Lm9Xv4Kb8Tn\n")
    log = logged(*turn("Go", *step("Bash", "It is q7Zr2Lm9Xv4Kb8Tn."), *step()))
    log.write_text(log.read_text().replace("/project", str(project)))
    assert "It is [REDACTED]." in str(found().examples)


def test_a_fork_adds_only_its_own_turns():
    logged(*turn("First", *step(file_path="a")))
    log = Log(sessions.log_path(sessions.fork("s1")))
    for event in turn("Second", *step(file_path="b")):
        log.append(event)
    log.close()
    assert sorted(map(weights, found().examples)) == [[0, 0, 1, 1], [1, 1]]
