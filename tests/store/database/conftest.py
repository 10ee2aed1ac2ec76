import pytest

from kthulu.store.database.archive import open_archive
from kthulu.store.logs import LogStore
from tests.support.services import Postgres


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as started:
        yield started


def url_of(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/flight.sqlite"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return url_of(request, tmp_path)


@pytest.fixture(params=["jsonl", "sqlite", "postgresql"])
async def store(request, tmp_path):
    if request.param == "jsonl":
        yield LogStore(tmp_path / "logs")
        return
    async with open_archive(url_of(request, tmp_path)) as archive:
        yield archive
