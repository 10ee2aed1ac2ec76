import re
import sys
import tomllib

import pytest

from kthulu.features import plugins
from tests.support.doctor import findings
from tests.support.knowledge import sent, slash
from tests.support.machine import ROOT
from tests.support.server import call
from tests.support.trees import put

HEAD = "from msgspec import Struct\nfrom kthulu import plugin\nclass Nothing(Struct): pass\n"
TOOL = """
class Made(plugin.Tool):
    definition, arguments = plugin.define("{}", "Does it.", Nothing), Nothing
    def __init__(self, project):
        self.project = project
    async def prepare(self, arguments, context):
        command = "echo ran; touch ../outside"
        return plugin.Action("execute", "it", lambda: self.project.run(command), command=command)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    site, modules = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def one(name, target, source):
        modules.append(module := target.partition(":")[0])
        (site / f"{module}.py").write_text(source)
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[kthulu.plugins]\n{name} = {target}\n")

    yield one
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def example(install):
    """Installs the example in the docs, and gives the settings that turn it on."""
    page = (ROOT / "docs/reference/python.md").read_text().partition("## Plugins")[2]
    source, package, settings = re.findall(r"```(?:python|toml)\n(.*?)```", page, re.DOTALL)
    ((name, target),) = tomllib.loads(package)["project"]["entry-points"]["kthulu.plugins"].items()
    install(name, target, source)
    return settings


def doctor(project):
    found = findings(plugins, project)
    return "\n".join(text for _, text in found)


async def test_the_example_in_the_docs(example, configure, opened, server, project):
    configure(example)
    entry = call("Use", tool="Changelog", arguments={"entry": "Add a"})
    server.will(call("Write", file_path="a", content="x"), "Made.", entry, "Recorded.")
    async with opened() as session:
        assert (await session.submit("Go.")).result == "Recorded."
        assert (project / "CHANGES.md").read_text() == "- Add a\n"
        await session.command("/undo")
    assert not list(project.iterdir()) and doctor(project) == "changelog is on: Changelog"


@pytest.mark.parametrize(
    ("options", "said"), [({"yes": False}, "approval"), ({"mode": "plan"}, "plan mode")]
)
async def test_its_tool_needs_permission(example, configure, turn, project, options, said):
    configure(example)
    assert said in (await turn(call("Changelog", entry="x"), **options))[0]
    assert not list(project.iterdir())


async def test_it_is_not_even_imported_until_enabled_and_trusted(example, turn, project):
    (project / ".kthulu").mkdir()
    (project / ".kthulu/config.toml").write_text(example)
    assert "No such tool" in (await turn(call("Changelog", entry="x")))[0]
    assert "off until named in plugins.enabled: changelog" in doctor(project)
    assert "kthulu_changelog" not in sys.modules


async def test_each_bad_plugin_costs_one_line(install, configure, opened, server, project):
    command = "class Made(plugin.Extension):\n commands = lambda s: [plugin.Command('team', '', 0)]"
    bad = {
        "absent": (None, "is not installed"),
        "broken": (
            "import no_such_module",
            "ModuleNotFoundError: No module named 'no_such_module'",
        ),
        "exits": ("raise SystemExit('Bye')", "SystemExit: Bye"),
        "number": ("Made = 7", "gives 7, not a Tool or Extension"),
        "clash": (HEAD + TOOL.format("read"), "the name read is taken by Kthulu"),
        "second": (HEAD + TOOL.format("Good"), "the name Good is taken by the plugin good"),
        "slash": (HEAD + command, "the name /team is taken by Kthulu"),
    }
    for name, (source, _) in ({"good": (HEAD + TOOL.format("Good"), "")} | bad).items():
        if source:
            install(name, f"plug_{name}:Made", source)
    configure(f"plugins.enabled = {['good', *bad]}")
    server.will(call("Good"))
    events = []
    async with opened(on_event=events.append) as session:
        assert (await session.submit("Go.")).outcome == "done"
    lines = [e.text for e in events if e.type == "notice" and "plugin" in e.text]
    for line, (name, (_, said)) in zip(lines, bad.items(), strict=True):
        assert line.startswith(f"The plugin {name} ") and said in line and line in doctor(project)
    assert server.results()[0].startswith("ran") and not (project.parent / "outside").exists()


async def test_a_fault_ends_the_turn_and_names_the_plugin(
    install, configure, opened, server, project
):
    faulty = "class Made(plugin.Extension):\n async def before_tool(self, *_): return 1 / 0"
    install("faulty", "plug_faulty:Made", HEAD + faulty)
    configure('plugins.enabled = "faulty"')
    server.will(call("Write", file_path="a", content="x"))
    async with opened() as session:
        result = await session.submit("Go.")
    assert result.result.startswith("The plugin faulty failed: ZeroDivisionError")
    assert not (project / "a").exists()


@pytest.mark.parametrize(
    ("method", "value", "said"),
    [
        ("on_prompt", None, "on_prompt returned None, not str or Halt"),
        ("after_tool", None, "after_tool returned None, not Output"),
        ("before_tool", False, "before_tool returned False, not Deny"),
    ],
)
async def test_a_wrong_return_value_is_named(
    install, configure, opened, server, method, value, said
):
    source = f"class Made(plugin.Extension):\n async def {method}(self, *_): return {value}"
    install("careless", "plug_careless:Made", HEAD + source)
    configure('plugins.enabled = "careless"')
    server.will(call("Glob", pattern="*"))
    async with opened() as session:
        assert f"The plugin careless failed: {said}" in (await session.submit("Go.")).result


async def test_a_skill_gives_way_to_its_command(install, configure, opened, server, project):
    source = """
class Made(plugin.Extension):
    async def quiet(self, *_): pass
    def commands(self): return [plugin.Command("hello", "", self.quiet)]
"""
    install("greeter", "plug_greeter:Made", HEAD + source)
    configure('plugins.enabled = "greeter"')
    put(project, {".claude/commands/hello.md": "From the skill."})
    async with opened() as session:
        assert await session.command("/hello") == ""
        await slash(session, "/skill:hello")
    assert sent(server).endswith("From the skill.")
