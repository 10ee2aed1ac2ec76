import pytest

from kthulu.codeintel.project_index import ProjectIndex
from kthulu.config.load import load
from tests.support.shop import write_shop


@pytest.fixture
def shop(project):
    return write_shop(project)


@pytest.fixture
def code(project):
    """`code().map(…)` sees the project and its settings as a new process would."""
    return lambda: ProjectIndex.at(project, load(project).settings)
