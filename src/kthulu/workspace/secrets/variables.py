"""Judges a variable by its name and value: a secret, plainly harmless, or neither."""

import os
import re
import shutil
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

SECRET_NAME = (
    r"(?i:pass(?:word|wd|phrase)|[_.-](?:pass|pwd|pw)|secret|token|credentials?|secret_key_base"
    r"|(?:api|secret|access|private|signing|encryption|master|account|license|auth)[_. -]?key)"
    r"|KEYS?|PASS|TOKENS|SECRETS|CREDS|MNEMONIC|SALT|PEPPER|DSN|JWT|COOKIE|BEARER|WEBHOOK|;Pwd"
    r"|(?<![A-Z])(?:PAT|PIN|PW|AUTH)"
)
"""A secret's name ends like this. The words in capitals mean other things in code."""
URL_PASSWORD = r"://[^\s/:@\"']{0,100}:(?P<it>[^\s/\"']{1,200})@"
WORD = (
    r"[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15}){0,4}|[A-Z]{1,15}|\d{1,8}"
    r"|[a-z]{1,12}\d{1,2}|[A-Za-z]{1,4}\d{1,4}|[A-Za-z0-9]{1,5}|\d{1,4}[a-z]{1,6}"
    r"|(?:[A-Z]{1,6}\d?|[A-Z]{0,6}[a-z]{2,15}\d?)(?:[A-Z]{1,6}[a-z]{3,15}\d?){1,5}"
)
"""This matches a run of letters and digits that people write, unlike a generated one."""
_SESSION_HANDLES = ("DBUS_SESSION_BUS_", "GPG_AGENT_", "SSH_AUTH_", "OP_SESSION_", "BW_SESSION")
_LAST_WORDS_OF_SETTINGS = """
    ENV ENVIRONMENT MODE LEVEL NAME USER USERNAME EMAIL HOST HOSTS PORT URL URI ENDPOINT DOMAIN
    PROXY REGION ZONE BUCKET DATABASE SCHEMA PROFILE PROJECT MODULE DRIVER BACKEND PROVIDER TYPE
    FORMAT ALGORITHM ENCODING LOCALE LANG LANGUAGE TZ TIMEZONE DIR FILE HOME ROOT PREFIX TTL TIMEOUT
    EXPIRY LIFETIME SECONDS MINUTES HOURS DAYS LENGTH SIZE COUNT LIMIT ROUNDS ENABLED ORIGIN ORIGINS
    BRANCH REGISTRY MIRROR EDITOR PAGER SHELL DISPLAY LOGNAME DEBUG LOG DATE KIND NAMESPACE
""".split()  # noqa: SIM905
OWNERS = ("ROOT", "USER", "EMAIL", "DATABASE", "PROXY", "REGISTRY", "PROJECT", "BACKEND", "HOST")
"""These last words of a setting may also say whose password it is."""
_FIRST_WORDS_OF_SETTINGS = """
    LC XDG GIT PYTHON PYTEST PIP UV CONDA VIRTUAL NODE NPM YARN PNPM NVM CARGO RUST GO JAVA MAVEN
    GRADLE DOTNET RUBY BUNDLE GEM PERL CMAKE MAKE NIX LD DYLD PKG CC CXX CPP AR CGO CUDA TORCH OMP
""".split()  # noqa: SIM905
_OPAQUE = (
    *("PATH", "DIRS", "FLAGS", "OPTS", "OPTIONS", "DEVICES", "MODEL", "VERSION", "CHARSET", "TERM"),
    *("COLLATION", "COLORS", "SHA", "COMMIT", "IMAGE", "HOSTNAME", "ARCH", "TARGET", "EPOCH"),
    *("TOOLCHAIN", "HASHSEED"),
)
"""A setting whose name ends in one of these may have a value that looks random."""
_USUAL_VALUES = """
    dev development test testing stage staging prod production local localhost default auto always
    never enabled disabled debug info warn warning error trace verbose json text file memory sync
    console http https smtp public private latest main master stable redis sqlite postgres mysql
    docker cpu cuda full stack daily single array
""".split()  # noqa: SIM905
_FIRST_WORDS_OF_CHOICES = """
    BUILD RUSTC CCACHE SCCACHE BAZEL POETRY PDM HATCH TOX PYENV RBENV MKL OPENBLAS NCCL JAX QT SDL
""".split()  # noqa: SIM905
_LAST_WORDS_OF_CHOICES = """
    BUILD CONFIG CONFIGURATION VARIANT FLAVOR PLATFORM PLATFORMS OS SDK ABI COMPILER LINKER BLAS
    FEATURES TAGS GENERATOR BROWSER APP COLOR THEME UID GID PID LESS
""".split()  # noqa: SIM905
"""Under such a name one plain word chooses how to build, as in `CONFIGURATION=Release`."""
_MEASURE = (
    r"-?\d\d?(?:00)?|\d{1,4}(?:\.\d{1,3}){1,3}(?:[:/]\d{1,5})?|\d{1,4}(?:m?s|[mhd]|[KMG]i?B?)"
)
"""A small or round number, a version, an address, a duration or a size."""
_NAME_PART = (
    r"(?:[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15}){0,4}\d{0,2}|[A-Z]{1,15}\d{0,3}(?!-[A-Z])"
    r"|\d{1,3}(?:[a-z]{1,6}\d?)?)"
)
_ORDINARY = rf"{_NAME_PART}(?:[_./-]{_NAME_PART}){{0,3}}|-?\d{{1,10}}0{{0,3}}|v?\d+(?:\.\d+){{1,3}}"
"""A word, an identifier, a number or a version."""
_TOPICS = ("JWT", "AUTH", "COOKIE", "WEBHOOK")
"""Before another word, as in `JWT_ISSUER`, these say only what a setting is about."""
_SWITCHES = ("", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null")


@lru_cache(1024)
def is_secret_name(name: str) -> bool:
    """Returns True for `DB_PASSWORD_PROD`, but not for `PASSWORD_MIN_LENGTH`."""
    words = _words(name)
    about = words[-1] in _LAST_WORDS_OF_SETTINGS or words[-1] in _OPAQUE
    if words[-1] in OWNERS and any(word.startswith(("PASS", "PW", "SECRET")) for word in words):
        return True
    return not about and _mentions_secret(words)


def is_harmless(name: str, value: str) -> bool:
    """Returns whether this is a switch, number, word, path, address or known setting."""
    words = _words(name)
    if value.lower() in _SWITCHES:
        return True
    if re.fullmatch(r"-?\d{1,6}(?:\.\d{1,6})?", value):
        return not (is_secret_name(name) and re.search("PASS|PW|PIN|SECRET", name.upper()))
    if (is_secret_name(name) and not name.startswith("GIT_CONFIG_KEY_")) or _holds_secret(value):
        return False
    if words[-1].endswith(_OPAQUE) and "://" not in value and not _mentions_secret(words):
        return True
    if random_words(rest := _without_paths(value)):
        return False
    plain = r"[\s:]*|[A-Za-z]{1,10}|[\d.]{1,15}(?::\d+)?|(?:[a-z+]+://|[~.]{0,2}/)\S*|[a-z.]+:\d+"
    return _is_setting_name(name) or bool(re.fullmatch(plain, rest))


def is_plain(name: str, value: str) -> bool:
    """Returns whether a value is harmless even in a file of secrets, where a word may be one."""
    last = _words(name)[-1]
    if not is_secret_name(name) and re.fullmatch(_MEASURE, value):
        return True
    if not is_harmless(name, value):
        return False
    if value.lower() in (*_USUAL_VALUES, *_SWITCHES) or last.endswith(_OPAQUE):
        return True
    if re.fullmatch(r"(?:[\w+:]+://|[~.]{0,2}/)\S*|[a-z.]+:\d+", value):
        return True
    if value.isdigit() and ({"MAX", "MIN"}.intersection(_words(name)) or len(value) < 3):
        return True
    if {"PASSWORD", "PASSWD", "PASS", "PW", "SECRET"}.intersection(_words(name)):
        return value.isdigit()  # `PASSWORD_TTL`, but not `WIFI_PASSWORD_HOME`
    if last in _LAST_WORDS_OF_CHOICES or re.fullmatch("(PYTHON|GO)[A-Z0-9]+", name):
        return not re.search(r"\s", value)
    is_login = re.search(r"\w:[^\W\d]|\w/\S*@", value)  # `user:password`
    return last.endswith(tuple(_LAST_WORDS_OF_SETTINGS)) and not is_login


def is_ordinary(name: str, value: str) -> bool:
    """Returns whether code may well use this value too, and its name does not call it a secret."""
    if not re.fullmatch(_ORDINARY, value):
        return False
    *first, last = words = _words(name)
    if last in ("LOGIN", "PSK", "OTP") or re.search("PASS|PW|SECRET", "_".join(words)):
        return False
    if value.isdigit():  # `TOKEN_EXPIRES` is a quantity
        return "PIN" not in words and not _mentions_secret([last])
    return not is_secret_name("_".join([*(each for each in first if each not in _TOPICS), last]))


def may_be_password(name: str, value: str) -> bool:
    """Returns whether this is one word or a PIN, under a name that does not say what it is."""
    if value.lower() in (*_USUAL_VALUES, *_SWITCHES) or _is_setting_name(name):
        return False
    is_quantity = value.endswith("00") or {"MAX", "MIN"}.intersection(_words(name))
    return value.isalpha() or (value.isdigit() and len(value) > 3 and not is_quantity)


def is_secret(name: str, value: str) -> bool:
    """Returns whether a variable is plainly secret, by its name or by what it holds."""
    return (is_secret_name(name) and not is_harmless(name, value)) or _holds_secret(value)


def random_words(text: str) -> list[str]:
    return [word for word in re.findall("[A-Za-z0-9]{6,}", text) if not re.fullmatch(WORD, word)]


def is_listed(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, each) for each in patterns)


def harmless_variables(environment: Mapping[str, str], listed: Collection[str]) -> dict[str, str]:
    """Returns the part of the user's environment that a sandboxed program gets."""
    passed = {}
    for name, value in environment.items():
        if is_listed(name, listed) or _may_pass(name, value):
            passed[name] = value
        elif name.startswith("GIT_CONFIG_VALUE_"):  # git does not start without it
            passed[name] = ""
    return passed


def without_secrets(variables: Mapping[str, str], listed: Collection[str]) -> dict[str, str]:
    """Drops only what is plainly secret, for variables that were set for commands on purpose."""
    return {
        name: value
        for name, value in variables.items()
        if is_listed(name, listed) or not is_secret(name, value)
    }


@lru_cache(1024)  # the environment is judged for every command
def _may_pass(name: str, value: str) -> bool:
    """A word that may be a password passes only as a build's choice, or a program's name."""
    if name.startswith(_SESSION_HANDLES) or name == "TMUX" or not is_harmless(name, value):
        return False
    if len(value) == 1 or not may_be_password(name, value):
        return True
    words = _words(name)
    is_choice = words[0] in _FIRST_WORDS_OF_CHOICES or words[-1] in _LAST_WORDS_OF_CHOICES
    return is_choice or words[-1].endswith(_OPAQUE) or bool(shutil.which(value))


def _is_setting_name(name: str) -> bool:
    words = _words(name)
    if words[-1].endswith(tuple(_LAST_WORDS_OF_SETTINGS)) or words[-1] in _OPAQUE:
        return True
    return words[0] in _FIRST_WORDS_OF_SETTINGS or bool(re.fullmatch("(PYTHON|GO)[A-Z0-9]+", name))


def _holds_secret(value: str) -> bool:
    """Finds a URL's password, an option such as `-Ddb.password=x`, or a token that is no hash."""
    if "@" in value and re.search(URL_PASSWORD, value):
        return True
    if re.match(r"\w+:(?!/)[^\s@]+@[\w(]", value) and not value.startswith(("mailto:", "npm:")):
        return True
    if re.search("=|: ", value) and re.search(rf"(?:{SECRET_NAME})(?:=|: )[^\s/]", value):
        return True
    long = re.findall("[A-Za-z0-9]{16,}", _without_paths(value))
    return any(random_words(word) and re.search("[G-Zg-z]", word) for word in long)


def _words(name: str) -> list[str]:
    return re.findall("[A-Z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper()) or [""]


def _mentions_secret(words: list[str]) -> bool:
    return bool(re.search(f"(?:{SECRET_NAME})(?![A-Z])", "_".join(words)))


def _without_paths(value: str) -> str:
    """Removes the paths that exist on this machine, since a hash in one is a name and no key."""

    def rest(path: re.Match[str]) -> str:
        return "" if os.path.exists(path[1]) else path[0]

    return re.sub(r"(?:(?<![^\s:=])|(?<=-[IL]))(/[^\s:/]+)[^\s:]*", rest, value)
