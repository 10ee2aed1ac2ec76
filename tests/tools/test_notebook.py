import json

import nbformat
import pytest
from nbformat import v4

from tests.support.server import call


def edit(old, new):
    return call("Edit", file_path="a.ipynb", old_string=old, new_string=new)


@pytest.fixture
def path(project):
    cells = [
        v4.new_markdown_cell("# Café", id="title"),
        v4.new_code_cell(["total = 3\n", "print(total)\n"], id="sum", execution_count=1),
    ]
    cells[1].outputs = [v4.new_output("stream", text=["print(total)\n"])]
    notebook = v4.new_notebook(cells=cells, metadata={"title": "Sales"})
    (project / "a.ipynb").write_text(json.dumps(notebook, indent=2, ensure_ascii=False))
    return project / "a.ipynb"


async def test_an_edit_changes_only_the_source_of_its_cell(turn, path):
    before = path.read_text()
    await turn(edit("3\nprint(total)", '3\nprint("sum", total)'), edit('"Sales"', '"Costs"'))
    after = before.replace("print(total)", 'print(\\"sum\\", total)', 1)
    assert path.read_text() == after.replace("Sales", "Costs")


async def test_cells_are_added_and_removed_by_their_heads(turn, path):
    await turn(edit("[Cell 1: markdown]\n# Café\n", "[Cell: code]\nimport os\n[Cell 2: raw]\nx\n"))
    notebook = json.loads(path.read_text())
    nbformat.validate(notebook)
    cells = notebook["cells"]
    assert [cell["cell_type"] for cell in cells] == ["code", "raw", "code"]
    assert cells[0]["source"] == ["import os"] and cells[2]["id"] == "sum" and cells[2]["outputs"]


async def test_nothing_breaks_the_json(turn, path):
    before = path.read_text()
    _, *said = await turn(
        call("Read", file_path="a.ipynb"),
        edit('"title": "Sales"', '"title": Sales'),
        edit('"nbformat": 4', '"nbformat": 4, "extra": 1'),
        edit("print(total)", "print(total)\n[Output]\n4"),
        call("Write", file_path="a.ipynb", content="print(1)\n"),
    )
    assert all(each.startswith("Nothing was changed") for each in said)
    assert path.read_text() == before


async def test_a_new_notebook_can_be_written_as_cells(turn, project):
    await turn(call("Write", file_path="b.ipynb", content='[Cell 1: code]\nprint("a")\n'))
    assert nbformat.read(project / "b.ipynb", 4).cells[0].source == 'print("a")'
