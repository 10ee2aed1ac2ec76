import json

import pytest
from PIL import Image

from kthulu.core.replay import requests
from tests.support.server import call, refuse


@pytest.mark.parametrize(
    ("most", "status", "said"),
    [(1, 400, "At most 1 image(s) may be provided"), (0, 500, "no mmproj"), (0, 400, "Bad part")],
)
async def test_the_conversation_goes_on(opened, server, project, most, status, said):
    def sent(request):
        return json.dumps(request["messages"]).count('"type": "image_url"')

    def answer(request):
        return refuse(status, said) if sent(request) > most else steps.pop(0)

    steps = [call("Read", file_path="a.png"), call("Read", file_path="b.png"), "One.", "Two."]
    for name in "ab":
        Image.new("RGB", (8, 8)).save(project / f"{name}.png")
    server.will(*[answer] * 8)
    async with opened(settings={"models": {"*": {"vision": True}}}) as session:
        answers = [(await session.submit(each)).result for each in ("Look.", "And?")]
    assert answers == ["One.", "Two."] and sent(server.requests[-1]) == most
    assert "can no longer see" in str(server.results()[-1])
    *_, (_, replayed) = requests(session.state.events)
    assert sum(len(message.images) for message in replayed.messages) == most
