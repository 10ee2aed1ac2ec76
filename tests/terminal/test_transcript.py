"""Every event's look. `UPDATE_SNAPSHOTS=1` rewrites the snapshots."""

import os
import re
from pathlib import Path

import pytest
from rich.cells import cell_len

from kthulu.config.settings import TerminalSettings
from kthulu.core.history import UNFINISHED
from kthulu.protocol import events as ev
from kthulu.protocol.events import Printed
from kthulu.protocol.messages import Usage
from kthulu.protocol.model import Profile
from kthulu.terminal import blocks
from kthulu.terminal.diff import diff_rows
from kthulu.terminal.rows import to_ansi
from kthulu.terminal.status import Status
from kthulu.terminal.transcript import Transcript
from tests.support.rows import to_fragments

WIDTH = 59
USAGE = Usage(12_000, 450, 11_400, 1.0, 10.0)
DIFF = (
    "--- a/a.sql\n+++ b/a.sql\n@@ -8,3 +8,3 @@\n select\n-  price - tax\n+  price + tax\n from t\n"
    "@@ -20,2 +20 @@\n--- a comment\n end\n\\ No newline at end of file\n"
)
ANSWER = '''# Title

**Bold**, *italic*, `code`, List<T>, __init__.py and [a link](http://x.test). \
全角の文字も幅を数えて折り返します。

## List
1. A step that is long enough to wrap around at sixty columns
   - nested
> quoted

```python
def f():
    """Two
    lines"""
    return 1  # one
```

| Name | Purpose | N |
|---|---|--:|
| `f` | A cell that is too long for the screen unless it is wrapped | 7 |

---
The end'''


def cases(x=""):
    """`x` is put into every text."""
    started = ev.ToolStarted("1", f"Bash{x}", {}, f"pytest -q{x}")
    edit = ev.ToolStarted("2", "Edit", {}, "a.sql")
    edited = ev.ToolResult("2", "Edit", "Edited a.sql.", diff=DIFF.replace("select", f"select{x}"))
    statuses = ("done", "in_progress", "pending", "failed")
    return {
        "token": [ev.Token(ANSWER + x), ev.AssistantMessage(ANSWER + x)],
        "thinking": [ev.Thinking(f"Let me **see**.{x}"), ev.Token("Seen.")],
        "tool_call": [started],
        "printed": [started, Printed("".join(f"{x}line {n}\n" for n in range(8)))],
        "tool_result": [
            started,
            edit,
            ev.ToolResult("1", "Bash", "\n".join(f"{x}line {n}" for n in range(8)), is_error=True),
            edited,
        ],
        "turn_complete": [
            ev.AssistantMessage(usage=USAGE),
            ev.TurnComplete("done", 1, USAGE, 71),
            ev.TurnComplete("interrupted", 0, Usage(), 2),
        ],
        "error": [ev.Error(f"The server is down. Start it.{x}")],
        "plan": [ev.Plan(tuple(ev.PlanStep(f"A step, {each}{x}", each) for each in statuses))],
        "verification": [
            ev.Verification((ev.Check(f"types{x}", True), ev.Check("tests", False, f"1 failed{x}")))
        ],
        "reflection": [ev.Reflection(f"Nearly.{x}", (f"Off by one{x}",), (f"Use <={x}",))],
        "mode_change": [ev.ModeChange("plan"), ev.ModeChange("act")],
        "summary": [ev.Summary("unseen", 2, 30_000, 4_000)],
        "checkpoint_created": [ev.CheckpointCreated(f"1a2b3c4d{x}")],
        "budget_warning": [ev.BudgetWarning(f"token{x}", 800, 1000)],
        "budget_exceeded": [ev.BudgetExceeded(f"token{x}", 1001, 1000)],
        "user_message": [ev.UserMessage(f"Fix it\nplease{x}")],
        "notice": [ev.Notice(f"Using a model.{x}"), ev.Notice("Mind this.", "warning")],
        "retry": [ev.Token("Shown\nlost"), ev.Retry(f"It broke{x}. Wait.", 1, 1), ev.Token("New")],
        "approval_request": [
            edit,
            ev.ApprovalRequest(f"Allow Edit a.sql?{x}", detail=f"Why{x}", diff=edited.diff),
            ev.Approval("", True, always=True),
            edited,
        ],
    }


def rendered(events, **options):
    rows = []
    transcript = Transcript(rows.extend, lambda: WIDTH, TerminalSettings(), **options)
    for event in events:
        transcript(event)
    return rows + transcript.tail()


def plain(rows):
    return "\n".join(row.plain for row in rows)


@pytest.mark.parametrize("kind", cases())
def test_snapshot(kind):
    rows = rendered(cases()[kind])
    lines = ("".join(f"‹{s}|{t}›" if s else t for s, t in to_fragments(row)) for row in rows)
    found = "\n".join(lines).strip("\n") + "\n"
    path = Path(__file__).with_name("snapshots") / f"{kind}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(found, "utf-8")
    assert found == path.read_text("utf-8")
    assert max(cell_len(row.plain) for row in rows) <= WIDTH


@pytest.mark.parametrize(
    "kind", sorted(cases().keys() - {"turn_complete", "mode_change", "summary"})
)
def test_escapes_and_markup_stay_text(kind):
    rows = rendered(cases(" \x1b[2J\x9b\x07\u202e\ud800&#x202e;[/red]")[kind])
    unstyled = re.sub(r"\x1b\[[\d;]+m", "", to_ansi(rows, color=True))
    assert unstyled.replace("\n", "").isprintable()
    assert "\\x1b[2J" in unstyled and "[/red]" in unstyled


def test_verbose_shows_all_of_a_result():
    assert "line 3" not in plain(rendered(cases()["tool_result"]))
    assert "line 3" in plain(rendered(cases()["tool_result"], verbose=True))


def test_all_that_is_approved_is_shown():
    command = "echo " + "x" * 500 + "\n" * 30 + "rm important"
    diff = "--- a/f\n+++ b/f\n@@ -0,0 +1,301 @@\n" + "+a\n" * 300 + "+" + " " * 200 + "hidden\n"
    text = plain(rendered([ev.ApprovalRequest("Allow Bash echo…?", "tool", command, diff)]))
    assert "rm important" in text and "hidden" in text


def test_a_long_command_is_said_once_and_its_refusal_is_worded_for_the_user():
    command = "make build && make check && make install PREFIX=/opt/somewhere"
    events = [
        ev.ToolStarted("1", "Bash", {}, command),
        ev.ApprovalRequest(f"Allow Bash {command}?", "tool", command, call_id="1", summary=command),
        ev.ToolResult("1", "Bash", "The user refused this call.", True, refused="user"),
    ]
    text = plain(rendered(events))
    assert text.count("make check") == 1
    assert text.endswith("? Allow this Bash call?\n  ✗ You refused this call.")


def test_an_interrupt_leaves_no_live_output_and_no_call_that_never_began():
    ends = (ev.ToolResult(id, "Bash", UNFINISHED, True) for id in "12")
    text = plain(rendered([*cases()["printed"], *ends]))
    assert text == "\n▸ Bash pytest -q\n  ✗ Interrupted."


def test_a_command_shows_its_verdict():
    result = ev.ToolResult("1", "Bash", "dot\n" * 20 + "Ran 20 tests\nOK")
    assert plain(rendered([result])).endswith("more lines\n    dot\n    Ran 20 tests\n    OK")


def test_a_failed_check_shows_its_end_and_a_plan_stands_apart_from_its_reasons():
    check = ev.Check("tests", False, "frame\n" * 9 + "AssertionError")
    assert plain(rendered([ev.Verification((check,))])).endswith("AssertionError")
    asked = ev.ApprovalRequest("Carry out this plan?", "plan", "Task: mend")
    events = [*cases()["tool_call"], *cases()["plan"], asked]
    assert "A step, failed\n\n  Task: mend\n" in plain(rendered(events))


def test_a_report_that_ends_the_turn_is_shown_once():
    text = plain(rendered([ev.AssistantMessage("Stopped.\nFound"), ev.Error("Stopped.\nFound")]))
    assert text.endswith("Found\n\n✗ Stopped.")


def test_the_clock_is_the_steps_own(monkeypatch):
    now, status = [0], Status()
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    status.begin("Waiting")
    now[0] = 40
    status(ev.ToolStarted("1", "Git", {}))
    now[0] = 42
    assert status.activity(80).plain.endswith("Running Git 2s · 42s in all · Esc stops it")


def test_a_narrow_rule_drops_whole_figures_and_keeps_the_time():
    rule = blocks.turn_summary(ev.TurnComplete("done", 1, USAGE, 71), 36, cache_known=True)
    assert rule.plain == "── 12.0k in · 450 out · 1m 11s ─────"


def test_an_event_of_an_unknown_kind_shows_nothing():
    assert rendered([ev.Note("for the model"), ev.Rewind(1)]) == []


def test_the_status_line_follows_replies_and_compaction():
    status = Status()
    status(ev.Setup(Profile(name="owner/a-model-with-quite-a-long-name", window=25_000), "", ()))
    status(ev.AssistantMessage(usage=USAGE))
    assert status.line(57).plain == "[ACT] a-model-with-qui… · 50% ctx · 45 tok/s · 95% cached"
    status(ev.Summary("", tokens_after=2500))
    assert "10% of 25.0k context" in status.line(100).plain


def test_waiting_says_what_for():
    status = Status()
    status.begin("Waiting")
    status(ev.Progress("Downloading a model", 1 << 29, 1 << 30, "bytes"))
    assert "Downloading a model ━━━━━━────── 50% of 1.0 GiB" in status.activity(100).plain
    status(ev.Thinking("hm"))
    assert "Thinking" in status.activity(100).plain


def test_a_files_mode_stands_under_its_own_name():
    new = "diff --git a/n b/n\nnew file mode 100644\n--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+x\n"
    rows = [row.plain.strip() for row in diff_rows(DIFF + new, WIDTH)]
    assert rows[-3:] == ["n", "new file mode 100644", "1 + x"]


def test_a_question_names_its_command_once_and_no_output_follows_it():
    asked = ev.ApprovalRequest("Allow Bash go get?", "tool", "go get\nMind.", summary="go get")
    events = [asked, Printed("Downloading")]
    assert plain(rendered(events)).strip() == "Mind.\n  ? Allow Bash go get?"
    assert "Downloading" in plain(rendered([*events, ev.Approval("", True)]))
