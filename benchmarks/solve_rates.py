"""Kthulu against aider and pi: the same tasks, server, sandbox and time limit.

python -m benchmarks.solve_rates --suite bugs-report -- --model HuggingFaceTB/SmolLM3-3B:Q4_0

What follows `--` goes to `kthulu eval`. The same command again goes on where it stopped.
"""

import argparse
import shlex
import subprocess
import sys

from kthulu.evaluation import report
from kthulu.evaluation.results import EvalRun

from .peers import inputs
from .peers.agents import AGENTS, OUTPUT, Aider

KTHULU = [sys.executable, "-m", "kthulu", "eval"]
# aider is spared the request for a commit message. Its count of tokens is dropped, or it could
# pass for an answer.
AIDER = """\
cat >"$HOME/.aider.model.metadata.json" <<END
{{"openai/$OPENAI_MODEL": {{"max_input_tokens": $MODEL_WINDOW, "max_output_tokens": {output},
"litellm_provider": "openai", "mode": "chat"}}}}
END
mapfile -t files < <(printf %s "$TASK_FILES"); set -o pipefail
LITELLM_LOCAL_MODEL_COST_MAP=True {program} --model "openai/$OPENAI_MODEL" {unattended} \
--no-pretty --no-gitignore --no-auto-commits --chat-history-file "$TMPDIR/chat" \
--input-history-file "$TMPDIR/input" ${{TASK_TEST:+--auto-test --test-cmd "$TASK_TEST"}} \
--message "$TASK_PROMPT" "${{files[@]}}" | sed -u '/^Tokens: /d'"""
PI = """\
mkdir -p "$HOME/.pi/agent"; cat >"$HOME/.pi/agent/models.json" <<END
{{"providers": {{"local": {{"baseUrl": "$OPENAI_BASE_URL", "api": "openai-completions",
"apiKey": "$OPENAI_API_KEY",
"models": [{{"id": "$OPENAI_MODEL", "contextWindow": $MODEL_WINDOW, "maxTokens": {output}}}]}}}}}}
END
PI_OFFLINE=1 {program} --provider local --model "$OPENAI_MODEL" -p "$TASK_PROMPT" </dev/null"""
SCRIPTS = {"aider": AIDER, "pi": PI}


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.solve_rates", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--suite", default="sample")
    parser.add_argument("--name", default="versus", help="runs are NAME-kthulu, NAME-aider, ...")
    parser.add_argument("--agent", action="append", choices=["kthulu", *SCRIPTS])
    parser.add_argument("--hints", action="store_true", help="tell aider the files and the tests")
    parser.add_argument("options", nargs="*")
    given = parser.parse_args()
    runs = {agent: f"{given.name}-{agent}" for agent in given.agent or ["kthulu", *SCRIPTS]}
    for agent, name in runs.items():
        own = peer_options(agent, given.hints) if agent in SCRIPTS else []
        if own:  # Kthulu's fixed prefix is read before its first task, so a peer warms up too
            warm_up = ("quick", "--limit", "1", "--name", f"{given.name}-warm-up", "--fresh")
            evaluate(*warm_up, *own, *_model(given.options))
        evaluate(given.suite, "--name", name, *own, *given.options)
    if ours := runs.pop("kthulu", None):
        for agent, theirs in runs.items():
            evaluate("compare", ours, theirs)
            print_ratios(agent, EvalRun.load(ours), EvalRun.load(theirs))
    return 0


def peer_options(name: str, hints: bool) -> list[str]:
    """Installs a peer, and returns the options that run it in the tasks' sandbox."""
    inputs.install(agent := AGENTS[name])
    program, unattended = shlex.quote(str(agent.program)), shlex.join(Aider.unattended)
    script = SCRIPTS[name].format(program=program, unattended=unattended, output=OUTPUT)
    variables = "HOME=$TMPDIR" if hints else "HOME=$TMPDIR TASK_FILES= TASK_TEST="
    readable = f"sandbox.readable={agent.folder}"
    return ["--agent", f"# {name}\nexport {variables}\n{script}", "--set", readable]


def evaluate(*arguments: str) -> None:
    if status := subprocess.run([*KTHULU, *arguments]).returncode:
        sys.exit(status)


def print_ratios(agent: str, ours: EvalRun, theirs: EvalRun) -> None:
    sides = list(zip(*report.pairs(ours, theirs), strict=True))
    solved = [sum(each.solved for each in side) for side in sides]
    print(f"\nSolved: {solved[0]} against {agent}'s {solved[1]}, of {len(sides[0])}")
    if all(solved):
        costs = [sum(each.seconds for each in side) for side in sides]
        ratio = costs[0] / solved[0] / (costs[1] / solved[1])
        print(f"Time per solved task: {ratio:.2f} of {agent}'s")


def _model(options: list[str]) -> list[str]:
    """Returns the options without those that choose tasks."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--only")
    parser.add_argument("--limit")
    return parser.parse_known_args(options)[1]


if __name__ == "__main__":
    sys.exit(main())
