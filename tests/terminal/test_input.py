import pytest
from prompt_toolkit.history import InMemoryHistory

from kthulu.protocol.answers import choice, takes_reason
from kthulu.protocol.commands import parse
from kthulu.protocol.events import ApprovalRequest
from kthulu.terminal.draft import Draft
from kthulu.terminal.history import PromptHistory
from kthulu.terminal.path_completion import project_files, rank_paths


@pytest.mark.parametrize(
    ("begun", "text", "answering"),
    [(9, "y", False), (10.2, "and add a test", False), (10.2, "y", True), (12, "use tabs", True)],
)
def test_only_what_was_typed_after_reading_the_question_answers_it(begun, text, answering):
    now = [0]
    draft = Draft(InMemoryHistory(), lambda: now[0])
    draft.ask("q")
    steps = [(begun, lambda: draft.buffer.insert_text(text)), (10, draft.shown)]
    for now[0], step in sorted(steps, key=lambda each: each[0]):
        step()
    now[0] = 20
    assert draft.answering == answering


def test_a_message_set_aside_returns_after_the_last_question():
    draft = Draft(InMemoryHistory())
    draft.buffer.insert_text("half a thought")
    draft.ask("first")
    draft.set_aside()
    draft.ask("")
    draft.ask("second")
    assert draft.answering and draft.buffer.text == ""
    draft.ask("")
    assert draft.buffer.text == "half a thought"


def test_history_is_private_per_folder_and_survives_damage(home, project):
    for text in ("one\ntwo", " secret", "three", "one\ntwo"):
        PromptHistory(project).store_string(text)
    PromptHistory(project / "other").store_string("elsewhere")
    with (home / "history.jsonl").open("ab") as file:
        file.write(b'\xff{"v": 1, "cw')
    assert list(PromptHistory(project).load_history_strings()) == ["one\ntwo", "three"]
    assert (home / "history.jsonl").stat().st_mode & 0o077 == 0


def test_files_are_ranked_by_their_own_name_first():
    names = ["docs/main/x.md", "src/domain.py", "src/Main.py", "m/a/i/n.c", "other.py", "[id]^.ts"]
    assert rank_paths(names, "main", 9) == ["src/Main.py", "src/domain.py", names[0], "m/a/i/n.c"]
    assert rank_paths(names, "[]^", 9) == ["[id]^.ts"]


def test_a_path_is_no_command():
    assert parse("/usr/bin/env is missing") == ("", "")
    assert parse("/EXIT") == ("quit", "")
    assert parse("/compact keep\nthis") == ("compact", "keep\nthis")


def test_files_that_a_rule_hides_are_not_offered(project, configure):
    for name in ("app.py", "id.key", "payroll.csv"):
        (project / name).touch()
    configure('permissions.deny = ["Read(*.key)"]')
    (project / ".kthulu").mkdir()
    (project / ".kthulu" / "config.toml").write_text('permissions.deny = ["Read(*.csv)"]')
    assert project_files(project) == [".kthulu/config.toml", "app.py"]


def test_politeness_is_no_refusal_and_a_condition_is_no_approval():
    typed = ("Yes please", "y.", "no, thanks", "Always!", "yes, but use tabs", "yes?", "nope")
    assert list(map(choice, typed)) == ["yes", "yes", "no", "always", None, None, None]


def test_a_plan_takes_a_reason_as_a_call_does():
    kinds = ("tool", "plan", "trust")
    assert [takes_reason(ApprovalRequest("?", kind)) for kind in kinds] == [True, True, False]


@pytest.mark.parametrize(
    ("back", "deleted", "left"), [(2, 1, "a {0} b"), (2, 6, "a {0} b"), (0, 1, "a {0}{0} ")]
)
def test_a_paste_is_deleted_whole(back, deleted, left):
    draft, pasted = Draft(InMemoryHistory()), "line\n" * 40
    for text in ("a ", pasted, pasted, " b"):
        draft.paste(text)
    draft.buffer.cursor_position -= back
    draft.buffer.delete_before_cursor(deleted)
    assert draft.expanded_text() == left.format(pasted)
