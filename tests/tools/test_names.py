from kthulu.protocol.model import Profile
from tests.support.machine import ROOT


async def test_every_tool_is_documented(opened):
    async with opened(settings={"tool_listing": "full"}) as session:
        names = [
            tool.name for tool in session.pipeline.toolbox.prefix(Profile(name="m", window=0))[1]
        ]
    page = (ROOT / "docs/reference/tools.md").read_text()
    assert "Edit" in names
    assert [name for name in names if f"`{name}" not in page] == []
