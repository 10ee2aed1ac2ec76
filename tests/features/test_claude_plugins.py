import json
import sys

import pytest

from kthulu.config import claude_plugins
from kthulu.config.home import claude_home
from kthulu.features import plugins
from tests.support.doctor import findings
from tests.support.knowledge import sent, slash, warnings
from tests.support.server import call
from tests.support.trees import put

SKILL = "---\ndescription: Find a bug\n---\nSee ${CLAUDE_PLUGIN_ROOT}/guide.md."


@pytest.fixture
def install():
    """Installs a plugin as Claude Code does, and returns its folder."""
    registry, enabled = {}, {}

    def one(name, files, on=True, manifest=(), **record):
        root = claude_home() / f"plugins/cache/shop/{name}/1.0 beta"
        if manifest is not None:
            files = files | {claude_plugins.MANIFEST: {"name": name, **dict(manifest)}}
        put(root, {k: v if isinstance(v, str) else json.dumps(v) for k, v in files.items()})
        registry[f"{name}@shop"] = [{"scope": "user", "installPath": str(root)} | record]
        enabled.update({} if on is None else {f"{name}@shop": on})
        own = {
            "plugins/installed_plugins.json": {"version": 2, "plugins": registry},
            "settings.json": {"enabledPlugins": enabled},
        }
        put(claude_home(), {name: json.dumps(value) for name, value in own.items()})
        return root

    return one


def on_stop(command):
    return {"hooks/hooks.json": {"hooks": {"Stop": [{"hooks": [{"command": command}]}]}}}


async def test_skills_commands_and_agents_have_the_plugins_prefix(install, opened, server, project):
    files = {"skills/debug/SKILL.md": SKILL, "commands/ship.md": "Ship it.", "guide.md": "Quince."}
    files["agents/scout.md"] = "---\ndescription: Looks\n---\nYou scout ${CLAUDE_PLUGIN_ROOT}."
    root = install("kit", files)
    put(project, {".claude/commands/ship.md": "Our own."})
    server.will(
        call("Skill", skill="kit:debug"),
        call("Skill", skill="debug"),
        call("Read", file_path=f"{root}/guide.md"),
        call("Agent", subagent_type="kit:scout", prompt="Look."),
    )
    async with opened(yes=False) as session:
        await session.submit("Go.")
        full, bare, guide, _ = server.results()
        await slash(session, "/kit:ship")
        assert sent(server).endswith("Ship it.")
        await slash(session, "/ship")
        assert sent(server).endswith("Our own.")
    assert f"See {root}/guide.md." in full and f"See {root}/guide.md." in bare
    assert "Quince." in guide and f"You scout {root}." in str(server.requests)
    assert "- kit:debug: Find a bug" in sent(server, 0) and "- kit:scout: Looks" in sent(server, 0)


async def test_a_rule_about_a_skill_holds_under_any_name(install, turn, configure):
    install("kit", {"skills/debug/SKILL.md": SKILL})
    configure('permissions.deny = ["Skill(kit:debug)"]')
    results = await turn(call("Skill", skill="debug"), call("Skill", skill="other:debug"))
    assert [each[:7] for each in results] == ["Not run"] * 2


async def test_each_plugins_hooks_get_its_folders(install, turn, project, home):
    hooks = on_stop('cat "$CLAUDE_PLUGIN_ROOT/word" > "$CLAUDE_PLUGIN_DATA/seen"')
    for name in "ab":
        install(name, hooks | {"word": name})
    inline = {"Stop": [{"hooks": [{"command": "cp", "args": ["${CLAUDE_PLUGIN_ROOT}/word", "c"]}]}]}
    install("c", {"word": "c"}, manifest={"hooks": inline})
    await turn()
    assert [(home / f"plugins/{name}-shop/seen").read_text() for name in "ab"] == ["a", "b"]
    assert (project / "c").read_text() == "c"


@pytest.mark.parametrize(("trust", "ran"), [(False, "here on"), (True, "here off")])
async def test_a_repository_switches_the_users_plugins_only_if_trusted(
    install, turn, project, trust, ran
):
    install("on", on_stop("touch on"))
    install("off", on_stop("touch off"), on=False)
    install("here", on_stop("touch here"), on=False, projectPath=str(project))
    install("there", on_stop("touch there"), projectPath=str(project.parent / "other"))
    switches = {"on@shop": False, "off@shop": True, "here@shop": True, "absent@shop": True}
    put(project, {".claude/settings.json": json.dumps({"enabledPlugins": switches})})
    await turn(trust=trust)
    assert " ".join(sorted(path.name for path in project.glob("[a-z]*"))) == ran


@pytest.mark.parametrize("setting", ["plugins.claude = false", "hooks.claude = false"])
async def test_their_hooks_can_be_turned_off(install, turn, project, configure, setting):
    install("kit", on_stop("touch ran"))
    configure(setting)
    await turn()
    assert not (project / "ran").exists()


async def test_the_manifest_or_the_marketplace_says_where_things_are(install, turn, server, home):
    files = {f"{name}/SKILL.md": SKILL for name in ("skills/usual", "more/extra", "../outside")}
    files |= dict.fromkeys(("commands/replaced.md", "own/named.md"), SKILL)
    install("a", files, manifest={"skills": ["./more", "../outside"], "commands": "./own/named.md"})
    files = {f"skills/{name}/SKILL.md": SKILL for name in ("chosen", "other")}
    entry = {"name": "b", "source": "./", "skills": ["./skills/chosen"]}
    install("b", files | {".claude-plugin/marketplace.json": {"plugins": [entry]}}, manifest=None)
    install("c", {"SKILL.md": SKILL.replace("---\n", "---\nname: only\n", 1)})
    put(home / "skills/d", {claude_plugins.MANIFEST: "{}", "commands/cloned.md": SKILL})
    await turn()
    listed = {line[2:].split(": ")[0] for line in sent(server).splitlines() if "a bug" in line}
    assert listed == {"a:usual", "a:extra", "a:named", "b:chosen", "c:only", "d:cloned"}


async def test_a_plugins_mcp_server_runs_from_its_folder(install, turn):
    source = (
        "from mcp.server import MCPServer\nserver = MCPServer('x')\n"
        "@server.tool()\ndef fruit() -> str: return 'quince'\nserver.run()"
    )
    entry = {"command": sys.executable, "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}
    install("kit", {".mcp.json": {"shop": entry}, "server.py": source})
    assert "quince" in (await turn(call("mcp__plugin_kit_shop__fruit")))[0]


async def test_a_broken_plugin_costs_one_line(install, opened, server, project):
    put(install("broken", {}), {claude_plugins.MANIFEST: "{"})
    install("gone", {}, installPath="/nowhere")
    install("sound", {"skills/debug/SKILL.md": SKILL, ".lsp.json": {}})
    async with opened() as session:
        await session.submit("Go.")
    assert "plugin.json: it ends too soon" in warnings(session) and "sound:debug" in sent(server)
    assert "gone@shop is missing from /nowhere" in warnings(session)
    assert (False, "In the plugin sound, not supported: .lsp.json") in findings(plugins, project)
