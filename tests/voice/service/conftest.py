import pytest

from tests.support.speech import speech_service


@pytest.fixture
async def service():
    async with speech_service() as started:
        yield started
