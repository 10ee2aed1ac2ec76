"""Holds the known secret values, and finds where each stands in a text.

A value that could be nothing else is masked everywhere, in part too, since output gets cut,
wrapped and escaped. One that the project uses as a word is masked only after its own name.
Each mask stands for exactly one text, so that an edit can put it back.
"""

import binascii
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from kthulu.workspace.secrets import variables
from kthulu.workspace.secrets.variables import URL_PASSWORD, WORD, random_words

MASK = r"\[secret:[\w.#:-]{1,250}\]"
MIN_PART_LENGTH = 8
MIN_WORD_LENGTH = 5
_AFTER_NAME = r"[\"']?\]?[ \t]*[:?]?[=:](?:\s*\[[^\]]{0,500}?|\s*- )?[ \t]*[\"'`]{0,3}"
_USUAL_PASSWORDS = (
    r"(?i)password|postgres(?:ql)?|change[_-]?(?:me|it|this)|secret|(?:minio)?admin(?:istrator)?"
    r"|develop(?:ment)?|production|localhost|database|example|testing|required|optional|rabbitmq"
    r"|wordpress|placeholder|not[_-]needed|lm-studio|undefined|123456\d*"
)


class _Needle(NamedTuple):
    text: str
    mask: str
    anchor: str = ""
    """A text that lacks this random word of the value need not be searched."""
    before: str = ""
    """This pattern must match what precedes the value."""
    is_word: bool = False
    """It could be an ordinary word, and is masked only if the project does not use that word."""


class SecretValues:
    def __init__(self, is_in_use: Callable[[str], bool]) -> None:
        """`is_in_use` says whether the project uses a word. It is asked once for each."""
        self.is_in_use = cache(is_in_use)
        self._known: set[tuple[str, str]] = set()
        self._labels: dict[str, str] = {}
        self._counts = Counter[str]()
        self._needles: list[_Needle] = []
        self._masks: set[str] = set()
        self._random: dict[str, str] = {}
        """The parts of these values are masked too, under the label given here."""
        self._all_random = ""

    def __bool__(self) -> bool:
        return bool(self._known)

    def __contains__(self, pair: tuple[str, str]) -> bool:
        return pair in self._known

    def is_mask(self, text: str) -> bool:
        return text in self._masks

    def everywhere(self) -> set[str]:
        return {each.text for each in self._needles if not each.before and self._applies(each)}

    def add(self, name: str, value: str, lead: str = "", *, is_public: bool = False) -> None:
        """Learns a value, which follows `lead` or its name. `is_public` masks it only there."""
        self._known.add((name + lead, value))
        before = f"{re.escape(name)}{_AFTER_NAME}"
        before = f"(?:{re.escape(lead)}|{before})" if lead else before
        is_secret = variables.is_secret_name(name)
        if url := re.search(URL_PASSWORD, value):
            # The rest of a harmless address is of use to the model.
            if variables.is_harmless("URL", value.replace(url[0], "://")):
                value, before = url["it"], re.escape(value[url.start() : url.start("it")])
                is_secret, is_public = True, value in url.string.replace(f":{value}@", "")
            else:
                self.add(name, url[0])
        if not value or re.fullmatch(MASK, value):
            return
        label = self._labels.get(value) or self._label(name, value)
        if "\n" not in value and (is_public or not _is_distinctive(value, is_secret=is_secret)):
            self._keep(_Needle(value, f"[secret:{label}]", before=before))
            is_rare = len(value) >= MIN_WORD_LENGTH or (is_secret and _is_mixed(value))
            if is_rare and not (is_public or is_usual_password(value)):
                self._keep(_Needle(value, f"[secret:{label}]", is_word=True))
            return
        lines = [line.strip() for line in re.split(r"\n|\\n", value)]
        parts = [each for each in lines if random_words(each)] or lines
        inner = re.finditer(r"(?<=[=,;:])[ \"']*([^\s=,;:&\"'@/]{6,})", value)
        parts += (found[1] for found in inner if random_words(found[1]))
        # Under a name that is no secret's, `eu-west-1a` may be a word that the project uses.
        if is_word := not (is_secret or random_words(value)):
            self._keep(_Needle(value, f"[secret:{label}]", before=before))
        for part in dict.fromkeys([*[value][: "\n" not in value], *parts]):
            if len(part) >= 4:
                self._keep(_Needle(part, _mask(label, value, part), _anchor(part), "", is_word))
        self._add_random(label, value)
        for number, form in enumerate(_forms(value) if "\n" not in value else (), 1):
            self._keep(_Needle(form, f"[secret:{label}:{number}]", _anchor(form)))
            self._add_random(f"{label}:{number}", form)

    def add_encoded(self, name: str, data: bytes) -> None:
        """Learns a whole file as `base64` prints it."""
        text = binascii.b2a_base64(data, newline=False).decode()
        if text not in self._labels:
            self._add_random(self._label(name, text), text)

    def masked(self, text: str) -> tuple[str, dict[str, str]]:
        """Returns the masked text, and what each mask that was put into it stands for."""
        if not self._known:
            return text, {}
        long = {found[0] for found in re.finditer(f"[A-Za-z0-9]{{{MIN_PART_LENGTH},}}", text)}
        random = [word for word in long if not re.fullmatch(WORD, word)]
        anchors = " ".join(random)
        present = [n for n in self._needles if n.anchor in anchors and n.text in text]
        for word in (word for word in random if word in self._all_random):
            value, label = next(pair for pair in self._random.items() if word in pair[0])
            present.append(_Needle(word, _mask(label, value, word)))
            self._masks.add(present[-1].mask)
        if not present:
            return text, {}
        spans = [(*found.span(), "") for found in re.finditer(MASK, text)]
        for needle in present:
            if not needle.is_word:
                spans += ((*span, needle.mask) for span in _spans(needle, text))
        taken = {span[:2] for span in spans}
        for needle in (each for each in present if each.is_word):
            # Asking whether the project uses a word is slow, and most stand after their names.
            if (free := set(_spans(needle, text)) - taken) and self._applies(needle):
                spans += ((*span, needle.mask) for span in free)
        pieces, used, at = list[str](), dict[str, str](), 0
        for start, end, mask in sorted(spans, key=lambda span: (span[0], -span[1], span[2])):
            if start >= at:
                pieces += (text[at:start], mask or text[start:end])
                used |= {mask: text[start:end]} if mask else {}
                at = end
        return "".join(pieces) + text[at:], used

    def _applies(self, needle: _Needle) -> bool:
        return not (needle.is_word and self.is_in_use(needle.text))

    def _label(self, name: str, value: str) -> str:
        """Makes a label in lowercase, so that a search for the name does not match its mask."""
        name = re.sub(r"[^\w.-]", "_", name.lower())[:200]
        self._counts[name] += 1
        count = self._counts[name]
        label = self._labels[value] = name if count == 1 else f"{name}#{count}"
        return label

    def _keep(self, needle: _Needle) -> None:
        self._needles.append(needle)
        self._masks.add(needle.mask)

    def _add_random(self, label: str, value: str) -> None:
        if random_words(value) and value not in self._random:
            self._random[value] = label
            self._all_random += f"\n{value}"


def is_usual_password(value: str) -> bool:
    return bool(re.fullmatch(_USUAL_PASSWORDS, value))


def _is_mixed(value: str) -> bool:
    return len(value) > 2 and not (value.isalpha() or value.isdigit())


def _is_distinctive(value: str, *, is_secret: bool) -> bool:
    if len(value) < 6 or is_usual_password(value):
        return False
    if random_words(value) or re.search(r"[!#$%&*?^~+=]", value):
        return True
    has_digit = bool(re.search(r"\d", value))
    if is_secret:
        return has_digit or len(value) >= 8
    return has_digit and len(value) >= 8


def _anchor(text: str) -> str:
    """Returns a random word of a value. One at its end must look random even when joined on."""
    inner = re.findall(f"(?<=[^A-Za-z0-9])[A-Za-z0-9]{{{MIN_PART_LENGTH},}}+(?=.)", text)
    long = re.findall("[A-Za-z0-9]{16,}", text)
    long = [word for word in long if len(re.findall(r"\d+", word)) > 2]
    return next(iter(random_words(" ".join([*inner, *long]))), "")


def _mask(label: str, value: str, part: str) -> str:
    start = value.index(part)
    return f"[secret:{label}]" if part == value else f"[secret:{label}:{start}-{start + len(part)}]"


def _forms(value: str) -> list[str]:
    """Returns a value as programs print it: unescaped, escaped, in a URL, or within base64."""
    from urllib.parse import quote, quote_plus, unquote

    plain = re.sub(r"\\([\\\"'$])", r"\1", value)
    escaped = plain.replace("\\", "\\\\")
    quoted = (escaped.replace(mark, f"\\{mark}") for mark in "\"'")
    forms = [plain, *quoted, plain.replace("$$", "$")]
    data = plain.encode("utf-8", "replace")
    forms += [quote(data, safe=""), quote_plus(data), unquote(plain), plain.partition("#")[0]]
    for skipped in range(3):
        whole = data[skipped : skipped + (len(data) - skipped) // 3 * 3]
        forms.append(binascii.b2a_base64(whole, newline=False).decode())
    rare = (form for form in forms if len(form) >= MIN_PART_LENGTH and "\n" not in form)
    return [form for form in dict.fromkeys(rare) if form != value]


def _spans(needle: _Needle, text: str) -> Iterator[tuple[int, int]]:
    """Yields where a value stands. A word or a number counts only where it stands alone."""
    if needle.before or not random_words(needle.text):
        before = needle.before or "(?<![A-Za-z0-9])"
        after = r"(?![\w(\[-]|\.\w)" if needle.before else "(?![A-Za-z0-9])"
        if needle.is_word and needle.text.isalpha():  # nor as a part of a name in code
            before, after = r"(?<!\w)(?<!\w\.)", r"(?![\w(]|\.\w)"
        pattern = f"{before}({re.escape(needle.text)}){after}"
        yield from (found.span(1) for found in re.finditer(pattern, text))
        return
    end = 0
    while (start := text.find(needle.text, end)) >= 0:
        yield start, (end := start + len(needle.text))
