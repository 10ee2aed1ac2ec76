"""Skills, agents and rules in the shapes and numbers that public collections have."""

import re

import pytest

from kthulu.config.home import claude_home
from kthulu.features import agents, skills
from kthulu.features.agents.definitions import Definitions
from kthulu.features.skills.template import Template
from tests.support.doctor import findings
from tests.support.knowledge import only_grew, sent, warnings
from tests.support.server import call
from tests.support.trees import put


def document(body="Do it.", **fields):
    front = "".join(f"{key}: {value}\n" for key, value in fields.items())
    return f"---\n{front}---\n{body}\n"


async def filled(body, **kind):
    async def shown(command):
        return f"<{command}>"

    return await Template(body, "A", (), {}, **kind).filled(shown)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "```sh\ndu | awk '{print $1}'\n```",
        "```sh\nawk '\n  {print $1}\n'\n```",
        "Try `cut | awk '{print $1}'`.",
        "```sql\nSELECT $1\n```",
        '```bash\n#!/bin/bash\necho "$1"\n```',
        '1. Define it:\n   ```sh\n   greet() { echo "$1"; }\n   ```',
        "Worth $1M or $1.50.",
        "```\n!`ls`\n```",
        "~~~md\n- Status: !`ls`\n~~~",
        "Write `` !`ls` `` there.",
        "Like this:\n\n    Status: !`ls`\n",
        "````\n```!\nls\n```\n````",
        "```markdown\n```sh\nx\n```\n!`ls`\n```",
        "```\nNever closed: !`ls`",
    ],
)
async def test_sample_code_is_left_as_it_is(body, declared):
    assert await filled(body, declared=declared) == f"{body}\n\nARGUMENTS: A"


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        ("```sh\npytest $1\n```", {"declared": True}, "```sh\npytest A\n```"),
        ("Test $1:\n```\npytest $1\n```", {}, "Test A:\n```\npytest A\n```"),
        ("```\npytest $1\n```", {}, "```\npytest $1\n```\n\nARGUMENTS: A"),
        ("Run `pytest $1`.", {}, "Run `pytest A`."),
        ("From $1 to $20.", {"is_command": False}, "From $1 to $20.\n\nARGUMENTS: A"),
        ("Fix $1.\n```sh\nawk '$0'\n```\n!`ls`", {}, "Fix A.\n```sh\nawk '$0'\n```\n<ls>"),
        ("```js\nfind($ARGUMENTS)\n```", {}, "```js\nfind(A)\n```"),
        ("- State of $1:\n\n    !`ls`", {}, "- State of A:\n\n    <ls>"),
    ],
)
async def test_what_is_meant_as_a_placeholder_is_filled(body, kind, text):
    assert await filled(body, **kind) == text


@pytest.mark.parametrize(
    ("tools", "reads"),
    [
        ("[claude-code, cursor]", True),
        ("git, docker", True),
        ("Grep, Wirte", False),
        ("bash", False),
    ],
)
async def test_only_tools_that_are_tools_limit_a_skill(turn, project, tools, reads):
    put(project, {".claude/skills/a/SKILL.md": document(tools=tools), "f": "quince"})
    _, read = await turn(call("Skill", skill="a"), call("Read", file_path="f"))
    assert ("quince" in read) == reads


@pytest.mark.parametrize(("count", "whole"), [(400, True), (2000, False)])
async def test_a_long_skill_arrives_in_order(turn, server, project, count, whole):
    body = "\n".join(
        f"Step {n}: check the order of the shelves, and note it." for n in range(count)
    )
    put(project, {".claude/skills/a/SKILL.md": document(body, description="Count")})
    await turn(call("Skill", skill="a"))
    text = "".join(message["content"] or "" for message in server.requests[-1]["messages"])
    if not whole:
        with open(re.search(r"goes on in (\S+)\. ", text)[1]) as rest:
            text += rest.read()
    assert re.findall(r"Step (\d+): check.*it\.", text) == [str(n) for n in range(count)]


async def test_a_collection_takes_nothing_from_the_projects_own(opened, server, project):
    for kind, file in (("skills", "{}/SKILL.md"), ("agents", "{}.md")):
        names = (f"{kind}/{file.format(f'patterns-{n}')}" for n in range(200))
        put(claude_home(), dict.fromkeys(names, document(description="For any sort of work")))
        put(project, {f".claude/{kind}/{file.format('own')}": document(description=f"Our {kind}")})
    put(claude_home(), {"skills/z/SKILL.md": document(description="Prune the quince trees")})
    async with opened() as session:
        await session.submit("Hello.")
        assert "Our skills" in sent(server) and "Our agents" in sent(server)
        assert "Prune the" not in sent(server)
        for _ in range(2):
            await session.submit("The quinces need pruning.")
        assert sent(server).count("- z: Prune the quince trees") == 1 and only_grew(server)
        server.will(call("Skill", skill="?", args="tree"))
        await session.submit("Look.")
    assert "- z: Prune the quince trees" in server.results()[0]


async def test_a_collections_problems_take_one_line_each_start(opened, project):
    for n in range(20):
        files = {f"skills/{copy}/s{n}/SKILL.md": document(copy) for copy in "ab"}
        files |= {f"agents/{copy}/s{n}.md": document(copy, description="x") for copy in "ab"}
        put(project / ".claude", files | {f"agents/notes{n}.md": "No agent."})
    async with opened() as session:
        await session.submit("Go.")
        await session.submit("Again.")
    (line,) = warnings(session).splitlines()
    assert "20 problems with agents" in line
    assert [len([1 for ok, _ in findings(f, project) if not ok]) for f in (skills, agents)] == [
        20,
        40,
    ]


@pytest.mark.parametrize(
    ("written", "tools"),
    [
        ("['search/codebase', 'edit/editFiles']", "Read Grep Glob Search Edit Write"),
        ("[read, execute/getTerminalOutput, vscodeAPI, web/fetch]", "Read Fetch"),
        ("[runCommands, 'github/*', ms.sql/run_query]", "Bash mcp__github mcp__ms_sql__run_query"),
        ("[openSimpleBrowser]", ""),
        ("Edit, Search, Read(src/**)", "Edit Search Read(src/**)"),
    ],
)
def test_copilots_agents_get_the_same_powers_and_no_more(project, written, tools):
    text = document(name="Ana's C# helper!", description="x", tools=written)
    put(project, {".github/agents/helper.agent.md": text})
    assert Definitions(project).require("helper").tools == tuple(tools.split())


@pytest.mark.parametrize("editors", [True, False])
async def test_cursors_and_copilots_rules_apply_when_they_say(turn, server, project, editors):
    files = {
        ".cursorrules": "Rule 0.",
        ".github/copilot-instructions.md": "Rule 1.",
        ".cursor/rules/a.mdc": document("Rule 2. @absent.md", globs="*.go", alwaysApply="true"),
        ".github/instructions/a.instructions.md": document("Rule 3.", applyTo="'**'"),
        ".cursor/rules/b.mdc": document("Rule 4.", globs="*.ts,*.py", alwaysApply="false"),
        ".github/instructions/b.instructions.md": document("Rule 5.", applyTo='"**/*.py, *.c"'),
        "pkg/.cursor/rules/a.mdc": document("Rule 6.", globs="src/**"),
        ".cursor/rules/c.mdc": document("Rule 7.", description="For migrations", globs=""),
        ".cursor/rules/manual.mdc": document("Rule 8.", alwaysApply="false"),
        ".github/instructions/c.instructions.md": "Rule 9.",
    }
    put(project, files | {"pkg/src/a.py": "x"})
    await turn(
        call("Read", file_path="pkg/src/a.py"), settings={"instructions": {"editors": editors}}
    )
    told = ["".join(sorted(re.findall(r"Rule (\d)\.", sent(server, n)))) for n in (0, 1)]
    assert told == (["0123", "0123456"] if editors else ["", ""])
    assert sent(server).count("- .cursor/rules/c.mdc: For migrations") == editors


async def test_an_editors_rules_never_crowd_out_the_projects_instructions(turn, server, project):
    own = "".join(f"Own rule {n}.\n" for n in range(400))
    rules = (document(f"Theirs {n}. " * 200, alwaysApply="true") for n in range(250))
    put(project, {f".cursor/rules/{n}.mdc": text for n, text in enumerate(rules)})
    put(project, {"AGENTS.md": own})
    await turn()
    assert sent(server).index("Theirs 0.") < sent(server).index(own.strip())


def test_doctor_names_a_repositorys_servers_once_it_is_told_to_trust(kthulu, server, project):
    put(project, {".mcp.json": '{"mcpServers": {"quince": {"command": "true"}}}'})
    said = (kthulu("doctor", "--base-url", server.url, *flag).stdout for flag in ([], ["--trust"]))
    assert ["MCP servers: quince" in each for each in said] == [False, True]
