import pytest

from kthulu.config import extras


@pytest.mark.parametrize(
    ("uv", "pip", "pipx", "expected"),
    [
        (True, True, True, "uv pip install"),
        (False, False, False, "uv pip install"),
        (False, False, True, "pipx runpip"),
        (False, True, False, "-m pip install"),
    ],
)
def test_the_install_command_uses_an_installer_that_works_here(
    monkeypatch, tmp_path, uv, pip, pipx, expected
):
    monkeypatch.setattr(extras.shutil, "which", lambda name: uv)
    monkeypatch.setattr(extras, "find_spec", lambda name: pip)
    monkeypatch.setattr(extras.sys, "prefix", str(tmp_path))
    if pipx:
        (tmp_path / "pipx_metadata.json").touch()
    assert expected in extras.installer()
