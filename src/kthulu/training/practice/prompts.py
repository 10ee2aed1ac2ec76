"""Words a made fault in several ways, so that a model learns the work and not one sentence."""

from kthulu.training.split import digest

_WITH_PATH = {
    "break": (
        "The tests fail because of a bug in `{name}` in {path}. Fix it.",
        "I broke `{name}` in {path} somehow and the tests are failing. Can you fix it?",
        "fix the failing tests, I think it's {name} in {path}",
        "Something is off in {path}: the tests for `{name}` fail. Please fix the code.",
    ),
    "blank": (
        "Implement `{name}` in {path}.",
        "`{name}` in {path} is only a stub. Can you write it?",
        "fill in {name} in {path}",
        "Please write the body of `{name}` in {path}.",
    ),
}
_WITHOUT_PATH = {
    "break": (
        "The tests are failing. Find out why and fix the code.",
        "tests are red since my last change, please fix",
        "`{name}` doesn't work any more and its tests fail. Fix it.",
    ),
    "blank": ("Implement `{name}`.", "I never finished {name}. Could you write it?"),
}


def prompt_for(kind: str, name: str, path: str, seed: str, *, needs_path: bool) -> str:
    """Keeps the wording for every teacher where it can, since only equal prompts make a pair."""
    number, located = int(digest(seed), 16), _WITH_PATH[kind]
    choices = located + _WITHOUT_PATH[kind]
    if needs_path and choices[number % len(choices)] not in located:
        choices = located
    return choices[number % len(choices)].format(name=name, path=path)
