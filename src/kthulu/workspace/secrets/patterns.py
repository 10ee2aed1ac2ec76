"""Finds secrets in text, by the shapes that their issuers give them and the names before them.

`find_secrets` is for where a false alarm stops someone's work, and `find_possible_secrets` for
where a miss costs more, as in a data set. Both read the same table.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from kthulu.workspace.secrets.variables import SECRET_NAME, URL_PASSWORD

_TOKENS = (
    # What it is, how it starts, and the exact shape of the rest.
    ("an AWS access key", "AKIA|ASIA", r"[A-Z2-7]{16}\b"),
    ("a GitHub token", "gh[pousr]_", "[A-Za-z0-9]{36,}"),
    ("a GitHub token", "github_pat_", r"\w{60,}"),
    ("a GitLab token", "glpat-", r"[\w-]{20,}"),
    ("a Slack token", "xox[a-z]-|xapp-", r"\d{8,}-[\w-]{10,}"),
    ("a Stripe key", "[sr]k_live_", "[A-Za-z0-9]{20,}"),
    ("a Google API key", "AIza", r"[\w-]{35}"),
    ("a Hugging Face token", "hf_", r"[A-Za-z0-9]{34}\b"),
    ("an npm token", "npm_(?!config|package)", r"[A-Za-z0-9]{36}\b"),
    ("a PyPI token", "pypi-AgE", r"[\w-]{50,}"),
    ("a SendGrid key", r"SG\.", r"[\w-]{22}\.[\w-]{43}"),
    ("an API key", "sk-", r"(?:ant|proj|svcacct|admin|or)-[\w-]{32,}|[A-Za-z0-9]{32,}"),
    ("an API key", r"xai-|gsk_|whsec_|dop_v1_|shpat_|dckr_pat_|tvly-|pplx-|GOCSPX-", r"[\w-]{32,}"),
    ("an API key", r"rk-|[srp]k_test_|pk_live_|hvs\.|ya29\.", "(?!)"),  # only ever suspected
)
_KEY_HEADER = "-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,6}-----"
_SHAPES = (
    *((kind, f"(?:{start})(?:{rest})") for kind, start, rest in _TOKENS),
    (
        "a private key",
        rf"{_KEY_HEADER}(?:[\w ,:-]{{0,80}}(?:\r?\n|\\n)){{0,4}}\s{{0,40}}[A-Za-z0-9+/]{{40}}"
        r"[A-Za-z0-9+/=\s\\]*+(?:-----END [A-Z ]{0,40}-----)?",
    ),
    ("a Slack webhook", r"hooks\.slack\.com/services/(?P<it>T\w+/B\w+/\w{20,})"),
    (
        "an AWS secret key",
        r"(?i:aws_?secret_?(?:access_?)?key)\W{1,6}(?P<it>[A-Za-z0-9+/]{40})(?!\w)",
    ),
)
_IF_RANDOM = (
    (
        "a password or key",
        rf"(?:{SECRET_NAME})[\"']?\s{{0,3}}[=:]\s{{0,3}}[\"']?"
        r"(?P<it>[A-Za-z0-9+/_-]{24,200}+={0,2})(?![\w.(\[])",
    ),
    (
        "a password in a URL",
        r"://[\w.%+-]{0,100}:(?P<it>[^\s/@:'\"<>${}]{12,200})@(?!localhost|127\.)",
    ),
)
_ARGUMENT = r"[\"']?(?P<it>[^\s\"'`\\]{3,})"
_SUSPECTED = (
    # As Read and Grep show a key, each line has a number before it.
    rf"{_KEY_HEADER}(?:\r?\n[^\n]{{0,300}}?\d[\t:-][ \t]?(?:[\w+/=:, -]{{0,100}}(?=\r?\n|\Z)))+",
    rf"{_KEY_HEADER}(?>(?:(?>(?:\s|\\n)+)[\w+/=]{{8,}}+)+)"
    r"(?:(?>(?:\s|\\n)*)-----END [A-Z ]{0,40}-----)?",
    rf"(?<![\w-])(?:{'|'.join(start for _, start, _ in _TOKENS)})(?=[\w-]{{0,99}}\d)[\w-]{{16,}}",
    r"(?<![\w-])eyJ[\w-]{10,}+\.[\w-]{10,}+\.[\w-]*",
    URL_PASSWORD,
    r"://(?P<it>[0-9a-f]{16,40})@",
    r"discord(?:app)?\.com/api/webhooks/\d+/(?P<it>[\w-]{20,})",
    r"(?:Bearer|Basic|uthorization[\"']?: ?[\"']?\w{3,8}) (?P<it>(?=\S{0,99}[\d=])[\w.~+/=-]{8,})",
    rf"\bcurl\s[^\n]{{0,300}}?(?<!\S)(?:-u|--user)[ =]?[\"']?[^\s:]{{1,100}}:{_ARGUMENT}",
    rf"\b(?:(?:mysql\w*|mariadb)\s[^\n]{{0,300}}?(?<!\S)-p|sshpass -p ?){_ARGUMENT}",
)
_NAMED = (
    rf"(?P<name>{SECRET_NAME}|\bkey(?= is ))"
    r"(?=(?P<sign>[\"']?\]?(?:: str)?[ \t]{0,20}(?::=|=>|[=:])(?![=:])[ \t]{0,20}|>| is | )"
    r"(?:[bf]?(?P<quote>[\"'`])(?P<quoted>[^\n]{0,500}?)(?P=quote)|(?P<bare>[^\s\"'`]{1,500})))"
)
_MADE_UP = r"(?i)example|placeholder|your|dummy|fake|changeme|redacted|123456|abcdef|(\w)\1{7}"
_PLACEHOLDER = (
    r"(?i)^(?:[$%<{\[(/~]|\.\.?[./]|\*+$|(?:true|false|none|null|nil|undefined)$)|\{\w*\}|redacted"
)
_CODE = (
    r"[(\[]|^[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+$|^[A-Z]\w*(?:Key|Token|Array|Str)$|(?i:^.*passw\D*$)"
)
MIN_SECRET_LENGTH = 8
"""A shorter value, such as the key `ollama`, is not replaced wherever it stands."""


class SecretMatch(NamedTuple):
    kind: str
    start: int
    end: int


def find_secrets(text: str) -> list[SecretMatch]:
    """Returns secrets of a known shape, in order and without overlaps."""
    found: list[SecretMatch] = []
    for each in sorted(_shaped(text), key=lambda each: each.start):
        if not found or each.start >= found[-1].end:
            found.append(each)
        elif each.end > found[-1].end:
            found[-1] = found[-1]._replace(end=each.end)
    return found


@lru_cache(4096)  # in a data set a text comes again in each window and pair
def find_possible_secrets(text: str) -> list[tuple[int, int]]:
    """Returns the spans of all that may be a secret, in order. They may overlap."""
    spans = [(each.start, each.end) for each in find_secrets(text)]
    for shape in _SUSPECTED:
        for match in re.finditer(shape, text):
            group = "it" if "it" in match.re.groupindex else 0
            if not re.search(_PLACEHOLDER, match[group]):
                spans.append(match.span(group))
    for match in re.finditer(_NAMED, text):
        if value := _secret_of(match):
            start = match.start("quoted" if match["quote"] else "bare")
            spans.append((start, start + len(value)))
    return sorted(spans)


def is_made_up(value: str) -> bool:
    return bool(re.search(_MADE_UP, value[:200]))


def _shaped(text: str) -> Iterator[SecretMatch]:
    shapes = [(kind, rf"(?<![A-Za-z0-9])(?:{shape})", False) for kind, shape in _SHAPES]
    for kind, shape, loose in (*shapes, *((kind, shape, True) for kind, shape in _IF_RANDOM)):
        for match in re.finditer(shape, text):
            start, end = match.span("it" if "it" in match.re.groupindex else 0)
            sample = text[start:end][:200]
            is_false_alarm = is_made_up(sample) or (loose and not _random(sample))
            if kind == "a private key" or not is_false_alarm:
                yield SecretMatch(kind, start, end)


def _random(value: str) -> bool:
    """Returns whether a value switches case and digits more often than words and names do."""
    runs = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", value)
    return len(runs) * 3 > len(value) and sum(run.isdigit() for run in runs) > 1


def _secret_of(match: re.Match[str]) -> str:
    """Returns the value after a secret's name, unless it is code, prose or a placeholder."""
    name, sign, value = match["name"], match["sign"], match["quoted"] or match["bare"] or ""
    is_password = bool(re.search(r"(?i)pass|pw", name))
    in_env = sign == "=" and name.isupper()
    if not match["quote"]:
        value = value if in_env else re.split(r"[;<]|&(?=\w+=)", value)[0]
        value = value.rstrip(",;.)}]")
        if re.search(_CODE, value) and not (in_env and not re.search(r"[(\[]", value)):
            return ""
    if len(value) < 4 or re.search(_PLACEHOLDER, value):
        return ""
    if sign.strip() in ("", "is", ">") and not (is_password and sign == " is " and match["quote"]):
        is_flag = re.search(r"--[\w-]*$", match.string[max(0, match.start() - 30) : match.start()])
        meant = is_password or is_flag or sign != " "
        return value if meant and is_rare(value, 6) else ""
    if is_rare(value, 6 if is_password else MIN_SECRET_LENGTH):
        return value
    if in_env:
        is_long = len(value) >= MIN_SECRET_LENGTH and not value.isdigit()
        return value if is_password or is_long else ""
    if match["quote"]:
        is_label = re.search(r"(?i)\s|^(?:\w*[_-])?password$", value)
        return value if (is_password or "secret" in name.lower()) and not is_label else ""
    # A line of YAML. In a typed language the same shape declares a field.
    alone = match.string[match.start("bare") + len(value) :][:1] in "\r\n"
    is_type = re.fullmatch(r"(?i)string|bytes|bool(?:ean)?|required|optional", value)
    return value if is_password and sign == ": " and alone and not is_type else ""


def is_rare(value: str, shortest: int = MIN_SECRET_LENGTH) -> bool:
    """Returns whether this is one word with both letters and digits, as few names are."""
    mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return bool(mixed) and len(value) >= shortest and not re.search(r"\s|^[/~]", value)
