"""The real command in a pseudo-terminal."""

import json
import re
import threading
import time

import psutil
import pytest

from kthulu.protocol.events import Approval
from kthulu.terminal.plain import PlainView
from tests.support.machine import eventually
from tests.support.server import MODEL, Answer, call, calls, frame, refuse, say

ESC, UP, TAB, SHIFT_TAB, ALT_ENTER = "\x1b", "\x1b[A", "\t", "\x1b[Z", "\x1b\r"
READY = "Ask for anything"


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


def last_said(server):
    return server.requests[-1]["messages"][-1]["content"]


def test_a_prompt_is_answered_after_the_prefix_was_read(terminal, server, warmups, gate):
    rest = say("**bold** 日本語 \x1b]0;owned\x07[red]text[/red]").parts
    server.will(Answer([frame(content="# Title\n\nSome "), gate.wait, *rest]))
    shown = terminal(columns=60).sees(f"[ACT] {MODEL}")
    shown.until(lambda: warmups)
    shown.send("hello").sees("Title")
    time.sleep(0.002)  # a reply that arrives within a millisecond has no speed
    gate.set()
    shown.idle()
    assert "› hello\n\nTitle\n\nSome bold 日本語 \\x1b]0;owned\\x07[red]text[/red]\n" in shown.text
    assert shown.screen.title == ""
    shown.until(lambda: re.search(r"\[ACT\] \S+ · [1-9]\d*% ctx · [\d.]+ tok/s", shown.text))
    assert warmups[0]["messages"][0] == server.requests[0]["messages"][0]
    assert shown.press("\x04").ended() == 0
    assert "kthulu --resume 2" in shown.text


def test_an_edit_shows_its_diff_and_waits_for_yes_or_a_reason(terminal, server, project):
    file = project / "a.py"
    file.write_text("x = 1\n")
    edit = call("Edit", file_path="a.py", old_string="1", new_string="2")
    server.will(call("Read", file_path="a.py"), edit, "As you wish.", edit, "Changed.")
    shown = terminal("go").sees("y yes")
    assert (shown.color_of("- x = 1"), shown.color_of("+ x = 2")) == ("red", "green")
    shown.send("").send("leave it alone").idle()
    assert "leave it alone" in server.results()[-1]
    assert file.read_text() == "x = 1\n"
    shown.send("now do it").sees("y yes").send("y").idle(2)
    assert file.read_text() == "x = 2\n"


def test_what_was_being_typed_is_no_answer(terminal, server, project, gate):
    write = call("Write", file_path="a.txt", content="a\n")
    server.will(Answer([gate.wait, *write.parts]))
    shown = terminal("go").sees("Type to steer").press("y").sees("› y")
    gate.set()
    shown.sees("A question is waiting").send("es").sees("↳ yes").sees("y yes")
    assert not (project / "a.txt").exists()
    shown.send("n").idle()
    assert not (project / "a.txt").exists()
    assert last_said(server) == "yes"


@pytest.mark.parametrize("term", ["xterm", "dumb"])
def test_keys_pressed_during_start_up_do_not_grant_trust(terminal, server, project, term):
    (project / ".kthulu").mkdir()
    (project / ".kthulu" / "config.toml").write_text('permissions.allow = ["Bash(ls *)"]\n')
    shown = terminal(TERM=term).send("y").sees("y yes" if term == "xterm" else "Answer y")
    shown.send("a real prompt").send("n").sees("› no").sees("Done.", 2)
    said = [m["content"] for m in server.requests[-1]["messages"] if m["role"] == "user"]
    assert [text.rpartition("\n")[2] for text in said] == ["y", "a real prompt"]


@pytest.mark.parametrize("pause", [0, 0.25])
@pytest.mark.parametrize(("term", "flags"), [("xterm", ()), ("dumb", ()), ("xterm", ("-p",))])
def test_a_doubled_answer_does_not_approve_the_next_question(
    terminal, server, project, term, flags, pause
):
    (project / "precious").touch()
    write = ("Write", {"file_path": "a.txt", "content": "a"})
    server.will(calls(write, ("Bash", {"command": "rm precious"})))
    ready = "y yes" if (term, flags) == ("xterm", ()) else "y, n"
    shown = terminal(*flags, "go", TERM=term).sees(ready).send("y")
    time.sleep(pause)
    shown.send("y").until(lambda: ready in shown.text.partition("Allow Bash")[2], "the second")
    shown.send("n").sees("Done.")
    assert (project / "a.txt").exists() and (project / "precious").exists()
    assert [each["role"] for each in server.requests[-1]["messages"]].count("user") == 1


@pytest.mark.parametrize(("term", "flags"), [("xterm", ()), ("dumb", ()), ("xterm", ("-p",))])
def test_the_model_asks_with_choices_and_shows_its_list(terminal, server, term, flags):
    server.will(
        call("Todo", todos=["Store it"]), call("Ask", question="Where?", options=["A", "B"])
    )
    shown = terminal(*flags, "go", TERM=term).sees("Store it").sees("2. B").sees("1 to 2, or in")
    shown.send("2").sees("Done.")
    assert server.results()[-1] == "The user answered: B"


def test_an_unattended_run_does_not_wait_for_an_answer(terminal, server):
    server.will(call("Ask", question="Where?", options=["A", "B"]))
    shown = terminal("-y", "-p", "go")
    assert shown.ended() == 0 and "Nobody answered the model's question: Where?" in shown.text


def test_jobs_are_in_the_status_line_and_stop_during_a_turn(terminal, server, gate):
    server.will(call("Bash", command="sleep 100", background=True), Answer([gate.wait]))
    shown = terminal("-y", "go").sees("context · 1 job").send("/jobs stop 1").sees("Stopped job 1.")
    shown.until(lambda: "· 1 job" not in shown.text)


def test_a_fork_leaves_the_original_as_it_was(terminal, kthulu, server, project):
    server.will(call("Write", file_path="a.txt", content="a"), "Written.", "Otters.")
    shown = terminal("-y").sees(READY).send("/fork").sees("nothing to fork").send("walrus").idle()
    shown.send("/fork and otters?").idle(2)
    assert "walrus" in json.dumps(server.requests[-1])
    shown.send("/undo").until(lambda: not (project / "a.txt").exists())
    original = re.search(r"/resume (\w{6}) goes back", shown.text)[1]
    shown.send(f"/resume {original}").sees("Kthulu 0", 2).send("seals").sees("Done.")
    said = json.dumps(server.requests[-1])
    assert "walrus" in said and "otters" not in said
    assert shown.idle(4).send("/quit").ended() == 0
    assert "(fork) walrus" in kthulu("sessions").stdout
    total = json.loads(kthulu("stats", "--json").stdout)["total"]
    assert (total["sessions"], total["calls"]) == (2, 1)


def test_always_covers_the_next_call(terminal, server, project):
    server.will(*(call("Write", file_path=name, content="x") for name in "ab"))
    shown = terminal("go").sees("a always").send("A").idle()
    assert (project / "b").exists() and shown.text.count("? Allow") == 1


def test_a_running_command_shows_its_last_lines(terminal, server, project):
    waits = "echo step$((1 + 1)); until test -e go; do sleep 0.05; done"
    server.will(call("Bash", command=waits))
    shown = terminal("-y", "go").sees("\n    step2\n").sees("Running Bash")
    (project / "go").touch()
    assert shown.idle().text.count("step2") == 1


def test_closing_the_terminal_ends_all_that_runs(terminal, project):
    shown = terminal("!echo $$ > pid; echo go$((1 + 1)); exec sleep 100").sees("go2")
    shown.child.ptyproc.fileobj.close()
    eventually(lambda: not shown.child.isalive())
    assert not psutil.pid_exists(int((project / "pid").read_text()))


@pytest.mark.parametrize("key", [ESC, "\x03"])
def test_an_interrupt_keeps_the_session(terminal, server, gate, key):
    server.will(Answer([frame(content="Half a thought"), gate.wait]), "Again.")
    shown = terminal("one").sees("Half a thought").press(key).sees("── interrupted").idle()
    shown.send("two").idle(2)
    assert server.requests[-1]["messages"][-2]["content"] == "Half a thought"
    assert shown.text.count("Half a thought") == 1


def test_a_session_is_resumed_by_flag_and_by_picker(terminal, server):
    server.will("About walruses.", "About otters.")
    shown = terminal("first question").idle().send("/clear").sees("Kthulu 0", 2)
    shown.send("second question").idle(2)
    assert "walruses" not in json.dumps(server.requests[-1])
    assert shown.send("/quit").ended() == 0

    shown = terminal("--continue").sees("About otters.").sees(READY)
    shown.send("/resume").sees("first question").press("WALRUS").sees("/resume WALRUS").send("")
    shown.sees("About walruses.").send("more").sees("Done.")
    said = json.dumps(server.requests[-1])
    assert "walruses" in said and "otters" not in said


def test_a_prompt_sent_while_the_model_loads_waits_for_it(terminal, server, gate):
    models = {"data": [{"id": MODEL, "max_model_len": 32768}]}
    server.routes["/v1/models"] = lambda: gate.wait() and models
    shown = terminal().sees("Getting the model ready").send("early").sees("› early\n")
    shown.press(ESC).sees("› early\n", 2)  # it is back in the input, and the load goes on
    shown.send("").sees(READY)
    gate.set()
    shown.idle()
    assert [last_said(server)[-5:], len(server.requests)] == ["early", 1]


def test_a_failed_load_gives_the_prompt_back(terminal, server):
    server.routes["/v1/models"] = refuse(401, "no")
    shown = terminal("precious words").sees("✗").sees("› precious words", 2)
    del server.routes["/v1/models"]
    shown.send("").idle()
    assert last_said(server).endswith("precious words")


def test_writing_a_prompt(terminal, server, project, tmp_path):
    (project / "src").mkdir()
    (project / "src" / "pricing.py").write_text("RATE = 7\n")
    editor = tmp_path / "editor"
    editor.write_text('#!/bin/sh\necho " and edited" >> "$1"\n')
    editor.chmod(0o755)
    shown = terminal(VISUAL=str(editor)).sees(READY)

    pasted = "".join(f"line {n}\n" for n in range(40))
    shown.press(f"one{ALT_ENTER}two\\\rthree \x1b[200~{pasted}\x1b[201~").sees("#1: 40 lines]")
    shown.send("end").idle()
    assert last_said(server).endswith(f"one\ntwo\nthree {pasted}end")

    shown.press("see @prcg").sees("▸ src/pricing.py").press(TAB).send("").idle(2)
    assert "RATE = 7" in last_said(server)

    shown.press("drafted\x07").sees("drafted and edited").send("").idle(3)
    assert last_said(server) == "drafted and edited"
    assert shown.press("\x03").sees("again to leave").press("\x03").ended() == 0

    shown = terminal().sees(READY).press(UP).sees("› drafted and edited")
    shown.press("\x15\x12pricing").sees("› see @src/pricing.py\n")


def test_the_input_breaks_between_words_and_up_moves_through_its_rows(terminal, server):
    shown = terminal(columns=30).sees(READY)
    shown.press("please rename 日本語 everywhere in the project")
    shown.sees("› please rename 日本語\n  everywhere in the project\n")
    shown.press(f"\x01\x1b[B_{UP}_").send("").idle()
    assert last_said(server).endswith("p_lease rename 日本語 _everywhere in the project")


def test_words_that_an_interrupt_left_unanswered_are_pointed_out(terminal, server, gate):
    server.will(Answer([frame(content="Half"), gate.wait]))
    shown = terminal("go").sees("Half").send("and more").send("/context").sees("↳ /context")
    text = shown.press(ESC).sees("will see your last message").text
    assert text.index("Half") < text.index("── interrupted") < text.index("Not run: /context")


def test_commands_modes_and_the_shell(terminal, server, project):
    shown = terminal().sees(READY).press(SHIFT_TAB).sees("[PLAN]", 2)
    assert shown.color_of("[PLAN]") == "magenta"
    shown.press("/ac").sees("▸ /act").send("").sees("[ACT] The agent")
    shown.send("/modle").sees("Did you mean /model?").send("?").sees("Shift-Tab")
    for name in ("clear", "export", "help", "init", "model", "quit", "resume", "sessions"):
        assert f"\n  /{name} " in shown.text
    shown.send("!cd src").sees("Write !cd DIR && COMMAND")
    shown.send("!echo $((6 * 7)); exit 3").sees("exit status 3")
    shown.send("!echo $$ > pid; echo go$((1 + 1)); exec sleep 100").sees("go2")
    shown.press(ESC).sees("✗ interrupted").send("/init").idle()
    assert not psutil.pid_exists(int((project / "pid").read_text()))
    assert "(exit status 3):\n42" in last_said(server)
    assert "Write AGENTS.md" in last_said(server)


def test_no_color_and_a_resize(terminal, server):
    server.will("`code` " + "word " * 20, "other " * 20)
    shown = terminal("one", columns=120, NO_COLOR="1").idle()
    shown.resize(60)
    shown.sees("% ctx").send("two").idle(2)
    assert f"{'other ' * 9}other\n{'other ' * 9}other\n" in shown.text
    assert shown.text.count("[ACT]") == 1
    assert not re.search(rb"\x1b\[(\d+;)*[349]\d[;m]", shown.raw)


def test_a_dumb_terminal_gets_no_escape_sequences(terminal, server, project):
    server.will(call("Write", file_path="a.txt", content="a\n"), "**Written.**")
    shown = terminal(TERM="dumb").sees(">").send("go").sees("or what to do instead:")
    shown.send("y").sees("Written.").sees("\n>", 2).send("/quit")
    assert shown.ended() == 0
    assert (project / "a.txt").exists()
    assert b"\x1b" not in shown.raw


def test_piped_text_joins_the_prompt_and_the_keyboard_still_works(terminal, server):
    shown = terminal("Review this", before=("/bin/sh", "-c", 'echo a diff | "$@"', "sh")).idle()
    assert last_said(server).endswith("Review this\n\na diff")
    shown.send("thanks").idle(2)


def test_piped_lines_are_prompts_and_never_answers(kthulu, server, warmups, project):
    server.will(call("Write", file_path="a.txt", content="a"), "First.", refuse(400, "broken"))
    done = kthulu("--base-url", server.url, stdin="\ufeffone\r\n\r\ny\r\n")
    assert not (project / "a.txt").exists()
    assert last_said(server) == "y"
    assert "First." in done.stdout and "--yes" in done.stdout and "\x1b" not in done.stdout
    assert done.returncode == 1


def test_a_session_that_cannot_be_opened_is_one_line(terminal):
    shown = terminal("--resume", "nothing")
    assert shown.ended() == 2
    assert shown.text.strip().startswith("kthulu: No session matches")


def test_words_after_a_mode_are_a_prompt(terminal, server, gate):
    server.will("A plan.", Answer([frame(content="Busy"), gate.wait, frame("stop")]))
    shown = terminal("/plan split the parser").idle()
    assert "[PLAN] The agent" in shown.text and "split the parser" in last_said(server)
    shown.send("more").sees("Busy").send("/act do it now").sees("↳ do it now")
    gate.set()
    shown.idle(2)
    assert "[ACT] The agent" in shown.text and "do it now" in last_said(server)


def test_an_interrupt_never_joins_a_prompt_to_a_waiting_command(terminal, server, project):
    shown = terminal("!echo go$((1 + 1)); sleep 100").sees("go2")
    shown.send("!true").send("touch up the docs").sees("↳ touch").press(ESC)
    shown.sees("Not run: !true").sees("✗ interrupted").send("").idle()
    assert last_said(server).endswith("touch up the docs")
    assert not (project / "docs").exists()


def test_a_pasted_tab_and_a_name_with_a_quote(terminal, server, project):
    (project / '5" disk.txt').write_text("FLOPPY\n")
    shown = terminal().sees(READY).press("\x1b[200~\tsee \x1b[201~@dis").sees('▸ 5" disk.txt')
    assert "›     see @dis" in shown.text
    shown.press(TAB).send("").idle()
    assert "FLOPPY" in last_said(server)


async def test_a_refused_resume_leaves_its_reason_last(terminal, opened):
    async with opened() as other:
        await other.submit("walruses")
        shown = terminal("otters").idle().send(f"/resume {other.id}").sees("another kthulu")
        shown.send("/sessions otters").sees("/resume ID")
    assert shown.text.count("› otters") == 1
    own = re.search(r"(\w{6})  just now", shown.text)[1]
    shown.send(f"/resume {own}").sees("That is this conversation.")
    shown.send("/resume otters").sees("That is this conversation.", times=2)


def test_a_dumb_terminal_steers(terminal, server, gate):
    server.will(Answer([frame(content="Busy\nnow"), gate.wait, frame("stop")]))
    shown = terminal("go", TERM="dumb").sees("Busy").send("use tabs").send("/help").sees("/quit")
    gate.set()
    shown.sees("\n── ")
    assert last_said(server) == "use tabs"
    assert shown.text.index("Done.") < shown.text.index("\n── ")


def test_yes_is_suggested_only_where_it_would_help(project, monkeypatch, capsys):
    monkeypatch.chdir(project)
    plain = PlainView({}, verbose=False)
    for reason in ("Only a person can allow this.", "", ""):
        plain.changed(Approval("1", False, reason=reason, by="nobody"))
    hints = [line.partition(". ")[2] for line in capsys.readouterr().out.splitlines()]
    assert hints == ["Only a person can allow this.", "--yes gives it."]
