"""The job in docs/how-to/ci.md, run as it is written."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import history
from tests.support.machine import KTHULU, ROOT
from tests.support.server import call, refuse


@pytest.mark.parametrize(("options", "code"), [("-ec", 0), ("-ec", 1), ("-c", 1)])
def test_the_job_ends_as_the_run_did_with_only_its_work_in_the_patch(
    server, project, tmp_path, options, code
):
    recipe = re.search(r"(?s)```sh\n(.*?)```", (ROOT / "docs/how-to/ci.md").read_text())[1]
    recipe, count = re.subn(r"http://\S+", server.url.removesuffix("/v1"), recipe)
    assert count == 1
    history.commit(project, "Start", {"a.txt": "old\n"})
    (project / "installed.txt").write_text("An earlier step made this.\n")
    commit = "echo new > a.txt && git -c user.name=a -c user.email=a@localhost commit -qam Fix"
    server.will(call("Bash", command=commit), call("Write", file_path="b.txt", content="more\n"))
    server.otherwise = refuse(400, "No.") if code else "Done."
    (results := tmp_path / "results").mkdir()
    path = f"{Path(KTHULU).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "TMPDIR": str(results)}
    done = subprocess.run(["sh", options, recipe], cwd=project, env=environment, timeout=100)
    assert done.returncode == code
    (result,) = results.glob("*/result.json")
    assert json.loads(result.read_text())["is_error"] == bool(code)
    patch = result.with_name("fix.patch").read_text()
    assert re.findall(r"(?m)^\+(.*)", patch) == ["++ b/a.txt", "new", "++ b/b.txt", "more"]
