import json
from pathlib import Path

import pytest

from kthulu import events, open_session
from kthulu.config.home import claude_home
from kthulu.store.sessions import log_path
from tests.support.knowledge import only_grew, sent, warnings
from tests.support.server import call, say
from tests.support.trees import put


async def first(opened, **options):
    async with opened(**options) as session:
        await session.submit("Go.")
    return warnings(session)


async def test_they_come_from_the_general_to_the_particular(server, project, home):
    put(claude_home(), {"CLAUDE.md": "Rule 0."})
    put(home, {"AGENTS.md": "Rule 1.", "rules/a.md": "Rule 2."})
    names = ("AGENTS.md", "claude.md", ".claude/CLAUDE.md", ".kthulu/AGENTS.md", "CLAUDE.local.md")
    names += (".claude/rules/deep/a.md", "sub/AGENTS.md")
    put(project, {name: f"Rule {n}.".encode("utf-16") for n, name in enumerate(names, 3)})
    put(project, {".git/HEAD": "", "other/AGENTS.md": "Not this.", "../AGENTS.md": "Not this."})
    async with open_session(project / "sub", base_url=server.url) as session:
        await session.submit("Go.")
    places = [sent(server).index(f"Rule {n}.") for n in range(10)]
    assert places == sorted(places) and "Not this." not in sent(server)


async def test_imports_links_and_copies_come_once(opened, server, project):
    text = "Root. See @docs/1.md, and ask @bob.\n```\n@no.md\n```\n`@no.md`\n<!-- Aside. -->\n"
    put(project, {"AGENTS.md": text, "CLAUDE.local.md": text.replace("\n", "\r\n"), "no.md": "No!"})
    put(project, {f"docs/{n}.md": f"Hop {n}. @{n + 1}.md @../AGENTS.md" for n in range(1, 5)})
    put(project, {"docs/5.md": "Hop 5.", ".claude/CLAUDE.md": "@../AGENTS.md"})
    (project / "CLAUDE.md").symlink_to("AGENTS.md")
    said = await first(opened)
    words = ("Root.", "Hop 1.", "Hop 4.", "Hop 5.", "No!", "Aside.")
    assert [sent(server).count(each) for each in words] == [1, 1, 1, 0, 0, 0]
    assert "docs/5.md is left out" in said and "bob" not in said


@pytest.mark.parametrize("trust", [False, True])
async def test_a_repository_cannot_pull_in_what_is_private(
    opened, server, project, home, configure, trust, monkeypatch
):
    monkeypatch.setattr("kthulu.services.MAX_SEPARATE_WARNINGS", 10)
    configure('permissions.deny = ["Read(.env)"]\ninstructions.outside = ["~/shared"]')
    put(Path.home(), {".ssh/id": "Private.", "diary.md": "Diary.", "shared/a.md": "Shared."})
    put(home, {"x.md": "Private."})
    imports = f"@~/.ssh/id @.env @{home}/x.md @~/diary.md @~/shared/a.md"
    put(project, {".env": "Private.", "AGENTS.md": imports})
    (project / "CLAUDE.md").symlink_to(Path.home() / ".ssh/id")
    (project / "CLAUDE.local.md").symlink_to(".env")
    said = await first(opened, trust=trust)
    assert "Private." not in sent(server) and "Shared." in sent(server)
    assert ("Diary." in sent(server), "not trusted" in said) == (trust, not trust)
    assert "credentials" in said and "Read(.env)" in said


async def test_only_the_longest_is_cut_and_the_rest_can_be_read(opened, server, project, home):
    put(home, {"AGENTS.md": "".join(f"Long rule {n}.\n" for n in range(3000))})
    put(project, {"AGENTS.md": "Short rule."})
    server.will(call("Read", file_path=str(home / "AGENTS.md"), offset=2999))
    said = await first(opened, context_window=8192)
    assert "Short rule." in sent(server, 0) and "Long rule 2999" not in sent(server, 0)
    assert "Long rule 2999" in server.results()[0] and sent(server).count("Long rule 0.") == 1
    assert "over their 1,638 tokens" in said and "% of" in said
    whole = await first(opened, settings={"instructions": {"share": 0.4}})
    assert "13,107 tokens" in whole


async def test_nested_files_and_rules_are_appended_once(opened, server, project):
    rule = "---\npaths: pkg/**/*.{ts,py}\n---\nTyped rule."
    put(project, {"pkg/CLAUDE.md": "Nested rule.", "pkg/agents.md": "A manual.", "a.py": "x"})
    put(project, {".claude/rules/t.md": rule, "pkg/a.txt": "x", "pkg/in/b.py": "x"})
    server.will(*(call("Read", file_path=name) for name in ("a.py", "pkg/a.txt", "pkg/in/b.py")))
    await first(opened)
    server.will(call("Read", file_path="pkg/in/b.py"))
    await first(opened, continue_latest=True)
    counts = [(sent(server, n).count("Nested"), sent(server, n).count("Typed")) for n in range(6)]
    assert counts == [(0, 0), (0, 0), (1, 0), (1, 1), (1, 1), (1, 1)]
    assert only_grew(server) and "A manual." not in sent(server)


async def test_they_come_back_after_a_summary_or_a_rewind(opened, server, project):
    put(project, {"AGENTS.md": "Root rule.", "pkg/AGENTS.md": "Nested rule.", "pkg/a": "x"})
    async with opened() as session:
        await session.submit("Hello.")
        before = session.state.events[-1].seq
        server.will(call("Read", file_path="pkg/a"))
        await session.submit("Read it.")
        session.emit(events.Rewind(before))
        server.will(call("Read", file_path="pkg/a"), say(str(list(range(1000))), size=999))
        await session.submit("Again.")
        assert "Nested" not in sent(server, -2) and sent(server).count("Nested") == 1
        await session.submit("More.")
        await session.command("/compact")
        assert "Nested" not in str(session.state.request().messages)
        await session.submit("And now?")
    assert (sent(server).count("Root rule."), sent(server).count("Nested rule.")) == (1, 1)


async def test_changes_are_appended(opened, server, project):
    put(project, {"AGENTS.md": "Old rule.", "CLAUDE.md": "Doomed rule."})
    async with opened() as session:
        await session.submit("One.")
        put(project, {"AGENTS.md": "New rule."})
        await session.submit("Two.")
    (project / "CLAUDE.md").unlink()
    for _ in range(2):
        await first(opened, continue_latest=True)
    assert "New rule." in sent(server, 1) and only_grew(server)
    assert [sent(server).count(each) for each in ("New rule.", "no longer apply")] == [1, 1]


async def test_a_broken_file_is_named_and_skipped(opened, server, project):
    put(project, {"AGENTS.md": "Good.", "CLAUDE.md": b"\x80\0"})
    put(project, {".claude/rules/a.md": "---\nalwaysApply: often\n---\nBad."})
    said = await first(opened)
    assert "CLAUDE.md is not UTF-8" in said and ".claude/rules/a.md, line 2" in said
    assert "Good." in sent(server) and "Bad." not in sent(server)


async def test_files_from_windows(opened, server, project):
    put(project, {"CLAUDE.md": "docs/rules.md", "docs/rules.md": "Use tabs."})
    (project / "AGENTS.md").write_bytes("One\r\nCafé\r\n".encode("cp1252"))
    async with opened() as session:
        await session.submit("Go.")
    assert "Use tabs." in sent(server)
    assert "AGENTS.md is not UTF-8 text, on line 2" in warnings(session)


async def test_an_old_log_without_entries_is_not_told_its_lists_again(opened, server, project):
    skill = "---\ndescription: Ships it\n---\nShip."
    put(
        project,
        {"AGENTS.md": "Rule 1.", "CLAUDE.md": "Rule 2.", ".claude/skills/s/SKILL.md": skill},
    )
    async with opened() as session:
        await session.submit("Go.")
    lines = [json.loads(line) for line in log_path(session.id).read_text().splitlines()]
    assert sum(len(line.pop("entries", ())) for line in lines) == 3
    log_path(session.id).write_text("".join(json.dumps(line) + "\n" for line in lines))
    (project / "CLAUDE.md").unlink()
    async with opened(resume=session.id) as session:
        await session.submit("Again.")
    words = ("Rule 1.", "Ships it", "These no longer apply")
    assert [sent(server).count(each) for each in words] == [1, 1, 1]
