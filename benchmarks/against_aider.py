"""Kthulu against aider: the same tasks, server, sandbox and time limit.

python -m venv /opt/aider && /opt/aider/bin/pip install aider-chat==0.86.2
python benchmarks/against_aider.py /opt/aider -- --model HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0

What follows `--` goes to `kthulu eval`. The same command again goes on where it stopped.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from peers.agents import Aider

from kthulu.evaluation import report
from kthulu.evaluation.results import EvalRun

KTHULU = [sys.executable, "-m", "kthulu", "eval"]
# aider is told the files to change and the test command; Kthulu is told neither. It is also spared
# the request for a commit message. Its count of tokens is dropped, or it could pass for an answer.
AIDER = """\
# aider
mapfile -t files <<<"$TASK_FILES"; set -o pipefail
HOME=$TMPDIR LITELLM_LOCAL_MODEL_COST_MAP=True {program} --model "openai/$OPENAI_MODEL" \
{unattended} \
--no-pretty --no-gitignore --no-auto-commits --chat-history-file "$TMPDIR/chat" \
--input-history-file "$TMPDIR/input" ${{TASK_TEST:+--auto-test --test-cmd "$TASK_TEST"}} \
--message "$TASK_PROMPT" "${{files[@]}}" | sed -u '/^Tokens: /d'"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("venv", type=Path, help="the virtual environment that holds aider")
    parser.add_argument("--suite", default="sample")
    parser.add_argument("--name", default="versus", help="runs are NAME-kthulu and NAME-aider")
    parser.add_argument("options", nargs="*")
    given = parser.parse_intermixed_args()
    venv = given.venv.resolve()
    if not (venv / "bin/aider").exists():
        parser.error(f"{venv} has no bin/aider. Run {venv}/bin/pip install aider-chat.")
    program, unattended = shlex.quote(str(venv / "bin/aider")), shlex.join(Aider.unattended)
    aider = ["--agent", AIDER.format(program=program, unattended=unattended)]
    aider += ["--set", f"sandbox.readable={venv}"]
    ours, theirs = f"{given.name}-kthulu", f"{given.name}-aider"
    # Kthulu's fixed prefix is read before its first task, so aider gets one task to warm up on.
    warm_up = ["quick", "--limit", "1", "--name", f"{given.name}-warm-up", "--fresh", *aider]
    for arguments in (
        [given.suite, "--name", ours, *given.options],
        [*warm_up, *_model(given.options)],
        [given.suite, "--name", theirs, *aider, *given.options],
        ["compare", ours, theirs],
    ):
        if status := subprocess.run([*KTHULU, *arguments]).returncode:
            return status

    sides = list(zip(*report.pairs(EvalRun.load(ours), EvalRun.load(theirs)), strict=True))
    solved = [sum(each.solved for each in side) for side in sides]
    print(f"\nFailures: {len(sides[0]) - solved[0]} against aider's {len(sides[1]) - solved[1]}")
    if all(solved):
        costs = [sum(each.seconds for each in side) for side in sides]
        ratio = costs[0] / solved[0] / (costs[1] / solved[1])
        print(f"Time per solved task: {ratio:.2f} of aider's")
    return 0


def _model(options: list[str]) -> list[str]:
    """The options without those that choose tasks."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--only")
    parser.add_argument("--limit")
    return parser.parse_known_args(options)[1]


if __name__ == "__main__":
    sys.exit(main())
