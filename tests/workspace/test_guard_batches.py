import pytest

from kthulu.protocol.errors import OffLimitsError
from kthulu.workspace.guard import Guard
from tests.support.agents import git, repository


def test_each_batch_is_judged_by_the_hooks_folder_of_its_moment(project, tmp_path):
    repository(project, {"a": ""})
    guard, names = Guard(project, (), tmp_path / "output"), ["a", "hooks.md", "hooks/pre-commit"]
    assert guard.all_writable(names) == [project / name for name in names]
    git(project, "config", "core.hooksPath", "hooks")
    assert guard.all_writable(names[:2]) == [project / name for name in names[:2]]
    with pytest.raises(OffLimitsError, match="hooks/pre-commit is protected"):
        guard.all_writable(names)
