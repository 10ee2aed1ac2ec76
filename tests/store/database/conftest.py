import pytest

from kthulu.store.database.archive import open_archive
from tests.support.services import Postgres


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as started:
        yield started


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/flight.sqlite"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
async def store(url):
    async with open_archive(url) as archive:
        yield archive
