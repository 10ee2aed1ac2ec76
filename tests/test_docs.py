"""The manual against the code: commands, settings, variables, examples and links."""

import ast
import re
import shlex
import tomllib
from importlib import import_module
from itertools import combinations
from types import ModuleType

import click
import pytest
from msgspec import NODEFAULT, inspect

from kthulu.app import features
from kthulu.cli import COMMANDS
from kthulu.config.load import load
from kthulu.config.settings import Settings
from kthulu.voice.daemon.preferences import Preferences
from tests.support.machine import ROOT
from tests.support.server import call

DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]
REFERENCE = DOCS / "reference"
SOURCE = ROOT / "src/kthulu"
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def rows(text):
    lines = (line for line in text.splitlines() if line.startswith("|"))
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def code(text):
    return re.findall(r"`([^`]+)`", text)


def command(name):
    return import_module(f"kthulu.cli.{name}").command


def options(of):
    shown = (each for each in of.params if isinstance(each, click.Option) and not each.hidden)
    return {name for each in shown for name in (*each.opts, *each.secondary_opts)}


def settings(kind=None, path=()):
    """The path and default of each. A table's own name stands as `*`."""
    match kind or inspect.type_info(Settings):
        case inspect.StructType(fields=fields):
            for field in fields:
                here = (*path, field.encode_name)
                yield from list(settings(field.type, here)) or [(here, field.default)]
        case inspect.DictType(value_type=values):
            yield from settings(values, (*path, "*"))
        case inspect.UnionType(types=kinds):
            yield from (found for each in kinds for found in settings(each, path))


def pages_of_tables():
    listed = (REFERENCE / "settings.md").read_text().partition("## Other tables")[2]
    return {
        table.strip("[]"): [REFERENCE / name for name in re.findall(r"\]\(([\w./-]+\.md)", links)]
        for tables, links in rows(listed)
        for table in code(tables)
    }


def test_each_command_is_listed_with_exactly_its_options():
    real = {"": options(command("agent"))}
    for name in COMMANDS:
        below = getattr(command(name), "commands", None) or {"": command(name)}
        real |= {f"{name} {word}".strip(): options(each) for word, each in below.items()}
    listed = {"": set()}
    for first, *others in rows((REFERENCE / "commands.md").read_text().partition("## Extras")[0]):
        if first.startswith("`-"):
            listed[""] |= set(code(first))
        elif first.startswith("`"):
            listed[re.match(r"`([a-z ]+)", first)[1].strip()] = set(code(others[0]))
    assert listed == real


def test_the_extras_and_variables_are_listed():
    def listed(heading):
        section = (
            (REFERENCE / "commands.md").read_text().partition(heading)[2].partition("\n## ")[0]
        )
        return {name for row in rows(section) for name in code(row[0])}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert listed("## Extras") == set(project["optional-dependencies"])
    source = "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    used = set(re.findall(r"\bKTHULU_[A-Z_]+", source))
    set_by_kthulu = {"KTHULU_ENV_FILE", "KTHULU_JOB", "KTHULU_PROJECT_DIR"}
    set_by_kthulu.add("KTHULU_LEASE_")
    assert listed("## Environment") == used - set_by_kthulu


def test_each_setting_is_on_its_page_with_its_default():
    pages, missing, wrong = pages_of_tables(), [], []
    assert set(pages) <= set(Settings.__struct_fields__)
    for path, default in settings():
        text = "\n".join(
            page.read_text() for page in pages.get(path[0], [REFERENCE / "settings.md"])
        )
        if not re.search(rf"(?m)(^|[`.]){path[-1]}(`| =|\])", text):
            missing.append(path)
        names = {f"`{'.'.join(path[-n:])}`" for n in (len(path), max(len(path) - 1, 1))}
        for table in re.findall(r"(?m)^\|.*\| Default \|.*\n(?:\|.*\n)+", f"{text}\n"):
            for row in rows(table):
                if (
                    row[0] in names
                    and default not in (NODEFAULT, None)
                    and differs(row[1], default)
                ):
                    wrong.append((path, row[1], default))
    assert (missing, wrong) == ([], [])


def differs(cell, default):
    """A default that is given in words, or that the code works out later, is not judged."""
    try:
        return tomllib.loads(f"it = {cell.strip('`').replace(',', '')}")["it"] != (
            list(default) if isinstance(default, tuple) else default
        )
    except tomllib.TOMLDecodeError:
        return False


def test_each_key_in_a_table_of_settings_exists():
    known = {".".join(p[a:b]) for p, _ in settings() for a, b in combinations(range(len(p) + 1), 2)}
    known |= set(Preferences.__struct_fields__)
    for page in {
        REFERENCE / "settings.md",
        *(p for some in pages_of_tables().values() for p in some),
    }:
        heading = r"(?m)^\| (?:Key|Setting)[^|]*\| Default \|.*\n((?:\|.*\n)+)"
        keys = [
            k for t in re.findall(heading, page.read_text()) for r in rows(t) for k in code(r[0])
        ]
        assert {
            re.sub(r"\b[A-Z]+\b", "*", key) for key in keys if key[0] not in "-."
        } - known == set(), page.name


@each_page
def test_its_examples_of_settings_load(page, home, project):
    for language, text in FENCE.findall(page.read_text()):
        if language == "toml" and set(tomllib.loads(text)) & set(Settings.__struct_fields__):
            (home / "config.toml").write_text(text)
            assert load(project, {}).origins


@each_page
def test_its_command_lines_have_real_commands_and_options(page):
    text = page.read_text().replace("\\\n", "")
    for line in re.findall(r"(?m)(?:^\s*|`|\| )kthulu ([^`\n]*)", text):
        words = shlex.split(re.split(r" -- | \| | #|  ", line)[0])
        found = command(words.pop(0) if words[0:1] and words[0] in COMMANDS else "agent")
        if below := getattr(found, "commands", None):
            named = bool(words) and words[0] in below
            assert named or found.name == command("eval").name or not words, line
            found = below[words[0]] if named else below.get("run", found)
        given = {word.partition("=")[0] for word in words if re.match(r"--?[a-zA-Z]", word)}
        assert given <= options(found) | {"--help"}, line


@each_page
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "code", FENCE.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", target.read_text()))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([\w/-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md")}


@each_page
def test_the_source_paths_that_it_names_exist(page):
    """A path starts at the checkout or, on the developers' pages, at the package."""
    for_developers = page.name in ("architecture.md", "CONTRIBUTING.md")
    prose = FENCE.sub("", page.read_text())
    paths = re.findall(r"(?<![\w/.])(?:src/kthulu|benchmarks|scripts|fuzz)/[\w./-]*\w", prose)
    if for_developers:
        paths += [text for text in code(prose) if re.fullmatch(r"[\w.*/-]+(/|\.py|\.md)", text)]
    roots = (ROOT, SOURCE) if for_developers else (ROOT,)
    assert [path for path in paths if not any(any(root.glob(path)) for root in roots)] == []


def test_pages_named_outside_the_manual_exist():
    files = [*SOURCE.rglob("*.py"), *ROOT.glob("benchmarks/**/*.py"), ROOT / "compose.yaml"]
    named = {name for f in files for name in re.findall(r"\bdocs/[\w/-]+\.md", f.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_messages_in_troubleshooting_are_real():
    trees = (ast.parse(path.read_text()) for path in SOURCE.rglob("*.py"))
    constants = (
        node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)
    )
    strings = "\n".join(str(node.value) for node in constants)
    symptoms = " ".join(row[0] for row in rows((DOCS / "troubleshooting.md").read_text()))
    quoted = re.findall(r'"([^"]+?)(?: …)?"', symptoms)
    assert quoted
    assert [message for message in quoted if message not in strings] == []


def test_the_architecture_names_every_package_feature_and_tool():
    named = set(code(FENCE.sub("", (DOCS / "architecture.md").read_text())))
    folders = (SOURCE, SOURCE / "features", SOURCE / "tools")
    packages = [path for folder in folders for path in folder.glob("*/__init__.py")]
    modules = [*SOURCE.glob("features/[a-z]*.py"), *SOURCE.glob("tools/[a-z]*.py")]
    expected = {f"{path.parent.relative_to(SOURCE)}/" for path in packages}
    expected |= {str(path.relative_to(SOURCE)) for path in modules}
    assert expected - named == set()


async def test_the_tool_and_feature_in_the_architecture_work(turn, server, monkeypatch):
    for number, (_, source) in enumerate(FENCE.findall((DOCS / "architecture.md").read_text())):
        module = ModuleType(f"example_{number}")
        exec(source, vars(module))
        monkeypatch.setitem(features.MODULES, module.__name__, module)
        monkeypatch.setattr(features, "FEATURES", (*features.FEATURES, module.__name__))
    await turn(call("Clock", format="%% noon"), "Done.")
    assert server.results() == ["% noon"]
    assert "Keep the changelog up to date." in server.requests[0]["messages"][1]["content"]
