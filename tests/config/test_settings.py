import pytest

from kthulu.config.load import load
from kthulu.protocol.errors import UsageError

SAMPLE = 'max_turns = 7\nmode = "plan"\n\n[models."qwen"]\ntop_k = 3\n'


def test_flags_beat_environment_then_project_then_user(home, project, monkeypatch):
    (project / ".kthulu").mkdir()
    (home / "config.toml").write_text('model = "user"')
    assert load(project).settings.model == "user"
    (project / ".kthulu/config.toml").write_text('model = "project"')
    assert load(project, trust=True).settings.model == "project"
    monkeypatch.setenv("KTHULU_MODEL", "environment")
    assert load(project, trust=True).settings.model == "environment"
    assert load(project, {"model": "flag"}, trust=True).settings.model == "flag"


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("max_turns", "maxTurns").encode(),
        SAMPLE.replace("max_turns = 7", 'Max-Turns = "7"').replace("plan", "Plan").encode(),
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(home, project, saved):
    (home / "config.toml").write_bytes(saved)
    settings = load(project).settings
    assert (settings.max_turns, settings.mode, settings.for_model("Qwen3").top_k) == (7, "plan", 3)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("base_ulr = 1", "Did you mean base_url"),
        ("temperature = 1", "temperature under"),
        ("max_turns = 'many'", "must be a whole number"),
        ("model = ", "not valid TOML"),
        ("version = 2", "newer Kthulu"),
    ],
)
def test_a_mistake_says_how_to_fix_it(home, project, text, said):
    (home / "config.toml").write_text(text)
    with pytest.raises(UsageError, match=said):
        load(project)


def test_json_may_have_comments_and_trailing_commas(project):
    (project / ".claude").mkdir()
    saved = '{ // ours\n"permissions": {/* a, b */ "deny": ["Read(//etc/{a,}/**)",],},}'
    (project / ".claude/settings.json").write_text(saved)
    assert load(project).settings.permissions.deny == ("Read(//etc/{a,}/**)",)
