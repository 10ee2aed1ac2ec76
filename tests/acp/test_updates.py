import pytest
from hypothesis import given
from hypothesis import strategies as st

from kthulu.acp import diffs
from kthulu.acp.markdown import escape
from kthulu.acp.updates import UpdateSender
from kthulu.protocol import events as ev
from kthulu.protocol.display import fence_code
from kthulu.workspace.diff import unified_diff
from kthulu.workspace.files import digest

PIECES = ["a\n", "b\n", "\n", "-- a/x\n", "++ b/x\n", "@@ -1 +1 @@\n", "\\ x\n", "\x0c", "é"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


@pytest.fixture
def shown(project):
    def show(*events, replay=False):
        sent = []
        updates = UpdateSender(project, sent.append)
        updates.replay(events) if replay else [updates(each) for each in events]
        return sent

    return show


@given(TEXTS, TEXTS)
def test_a_diff_gives_back_both_whole_texts(project, old, new):
    file, diff = project / "my file", unified_diff("my file", old, new)
    file.write_text(old)
    before = diffs.proposed(diff, project)
    file.write_text(new)
    after = diffs.applied(diff, project, {str(file): digest(new.encode())})
    whole = [(str(file), old or None, new)] * (old != new)
    assert [(d.path, d.old_text, d.new_text) for d in before + after] == whole * 2


def test_hunks_stand_in_for_a_file_that_moved_on_and_text_for_an_odd_diff(project):
    (project / "a").write_text("something else\n")
    diff = unified_diff("a", "one\ntwo\n", "one\n2\n")
    for found in (diffs.proposed(diff, project), diffs.applied(diff, project, {})):
        assert [(d.old_text, d.new_text) for d in found] == [("one\ntwo\n", "one\n2\n")]
    for odd in (f"{diff}old mode 100644\n", diff[:-3] + "… (diff cut short)\n", "@@ -1 +1 @@\n"):
        assert diffs.proposed(odd, project)[0].content.text == fence_code(odd, "diff")


def test_text_stays_text():
    assert fence_code("```\n\x1b[2J") == "````\n```\n\\x1b[2J\n````"
    assert escape("![x](y) <b> my_name `a*b`") == r"!\[x](y) \<b> my_name `a*b`"


def test_slow_work_is_one_card_that_ends(shown):
    halves = [ev.Progress("Downloading m", done, 2048, "bytes") for done in (0, 1, 1024)]
    sent = shown(*halves, ev.Progress("Loading m"), ev.Error("No memory."))
    assert [(each.title, each.status) for each in sent] == [
        ("Downloading m: 0% of 2.0 KiB", "in_progress"),
        ("Downloading m: 50% of 2.0 KiB", None),
        ("Downloading m", "completed"),
        ("Loading m", "in_progress"),
        ("Loading m", "failed"),
    ]


def test_checks_are_cards_and_unknown_events_nothing(shown):
    checks = ev.Verification((ev.Check("ty", True), ev.Check("pytest", False, "1 failed")))
    sent = shown(checks, ev.Event(), ev.Progress("Reading the prompt", 1, 9, "tokens"))
    assert [(each.title, each.status) for each in sent] == [
        ("Check: ty", "completed"),
        ("Check: pytest", "failed"),
    ]


def test_a_replay_ends_the_call_that_a_killed_process_left_open(shown):
    call = ev.ToolCall("Bash", {}, "id")
    log = ev.AssistantMessage(calls=(call,)), ev.Notice("Old."), ev.ToolStarted("id", "Bash", {})
    assert [each.status for each in shown(*log, replay=True)] == ["in_progress", "failed"]
