"""Puts whole functions and classes into a source file, each in the place of its namesake.

A small model writes a new function well, and copies the old one badly and slowly.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence

from kthulu.codeintel.symbols import CLASSES, FUNCTIONS, Definition, symbols, syntax_tree
from kthulu.protocol.errors import ToolError
from kthulu.tools.files.placeholders import refuse_elision

_IMPORT = re.compile(r"(?:import|from|use|using|#include) .*[^({,\\]")
_FILLER = re.compile(r"\s*(?:(?:#(?!include)|//|/?\*|```).*|\.\.\.|pass|[})];?)?\s*")
_FIELD = re.compile(r"(\w+) ?[:=].*[^(\[{,]")
_EXPORTS = re.compile(r"^(?:module\.exports = |export )\{.*\};?$", re.MULTILINE)
_TAKES_SELF = re.compile(r"\(\s*(?:self|cls)\b")
_DOCSTRING = re.compile(
    r"""(?P<head>(?s:.*?)\)(?: *->[^\n]*)?:[^\n]*\n)"""
    r"""(?P<text>[ \t]+[ru]?(?P<q>"{3}|'{3})(?s:.*?)(?P=q)\n)?"""
)


def with_definitions(name: str, text: str, code: str) -> tuple[str, str]:
    """Return the file's new text and a summary, or raise ToolError if the edit is ambiguous."""
    code = textwrap.dedent(re.sub(r"\A```\w*\n|\n```\s*\Z", "", code)).strip("\n")
    given = _definitions(name, code)
    if not given:
        raise ToolError(
            f"Nothing was changed: that is no whole function or class for {name}. "
            "To change other lines, use Edit with old_string."
        )
    lines, new, done = code.split("\n"), text, list[str]()
    pieces = list(_pieces(given, _definitions(name, text)))
    for each in pieces:
        before = new
        new, what = _insert_or_replace(name, new, each, textwrap.dedent(_text_of(each, lines)))
        done += [what] * (new != before)
    taken = {n for each in pieces for n in range(each.start, each.end + 1)}
    for holder in (each for each in given if not each.depth and each not in pieces):
        end = min([m.start for m in given if m.parent == holder.qualified], default=holder.end + 1)
        before, new = new, _with_fields(name, new, holder, lines[holder.line : end - 1])
        done += [f"changed the fields of {holder.name}"] * (new != before)
    known = {line.strip() for line in new.split("\n")}
    rest = [line for n, line in enumerate(lines, 1) if n not in taken and line.strip() not in known]
    for line in filter(_IMPORT.fullmatch, rest):
        new = _with_import(name, new, line)
        done.append(f"added `{line}`")
    for line in filter(_EXPORTS.fullmatch, rest):
        replaced, count = _EXPORTS.subn(line.replace("\\", "\\\\"), new)
        new = replaced if count else f"{new}\n{line}\n"
        done.append("set the exports")
    rest = [line for line in rest if not (_IMPORT.fullmatch(line) or _EXPORTS.fullmatch(line))]
    rest = [line for line in map(str.strip, rest) if not _FILLER.fullmatch(line)]
    left = f" Not put in, since it is no definition: `{rest[0]}`. That takes Edit." if rest else ""
    if new == text:
        raise ToolError(f"Nothing was changed: {name} has exactly this code already.{left}")
    if _is_broken(name, new) and not _is_broken(name, text):
        raise ToolError("Nothing was changed: the code has a syntax error. Send it again, whole.")
    if exports := _EXPORTS.search(new):
        for each in pieces:
            if f"added {each.name}" in done and each.name not in re.findall(r"[\w$]+", exports[0]):
                left += f" {each.name} is not exported; to export it, Edit the line `{exports[0]}`."
    return new, f"{', '.join(done)}.{left}"


def _definitions(name: str, text: str) -> list[Definition]:
    return [each for each in symbols(name, text + "\n").definitions if not each.local]


def _pieces(given: Sequence[Definition], present: Sequence[Definition]) -> Iterator[Definition]:
    """Yield the definitions to place. A class with only some of its members stands for those."""
    for each in (each for each in given if not each.depth):
        members = [m for m in given if m.parent == each.qualified and m.depth == 1]
        had = {m.name for m in present if m.parent == each.qualified}
        yield from members if had - {m.name for m in members} else [each]


def _insert_or_replace(name: str, text: str, given: Definition, code: str) -> tuple[str, str]:
    lines, present = text.split("\n"), _definitions(name, text)
    is_python = name.endswith((".py", ".pyi"))
    is_method = given.kind in FUNCTIONS and bool(_TAKES_SELF.search(given.signature))
    same = [each for each in present if each.qualified == given.qualified]
    if not given.parent and (is_method or (not same and (not is_python or code.startswith("@")))):
        same = [each for each in present if each.name == given.name]
        same = [each for each in same if each.parent] if is_method else same
    if len(same) > 1:
        places = ", ".join(f"{each.qualified} at line {each.line}" for each in same[:5])
        raise ToolError(
            f"Nothing was changed: {name} has {places}. Write it inside its class, or use Edit."
        )
    if same:
        old = _text_of(same[0], lines)
        refuse_elision(old, code)
        code = _with_decorators_and_docstring(textwrap.dedent(old), code) if is_python else code
        lines[same[0].start - 1 : same[0].end] = [textwrap.indent(code, _indentation(old))]
        return "\n".join(lines), f"replaced {same[0].qualified}"
    owner = given.parent or (_only_class(name, given, present) if is_method else "")
    neighbours = [each for each in present if each.parent == owner]
    blocks = [each for each in neighbours if each.kind in (*FUNCTIONS, *CLASSES)]
    gap = [""] * (2 if is_python and not owner else 1)
    if owner and not blocks:  # its first method
        holder = next(each for each in present if each.qualified == owner)
        at = holder.end - (not is_python)
        lines[at:at] = ["", textwrap.indent(code, _indentation(lines[at - 1]) or "    ")]
    elif not blocks:
        lines = [*text.rstrip("\n").split("\n"), *gap, code, ""] if text.strip() else [code, ""]
    elif given.kind in (*FUNCTIONS, *CLASSES) or any(f"{b.name}(" in code for b in blocks):
        last = blocks[-1]
        indented = textwrap.indent(code, _indentation(lines[last.start - 1]))
        lines[last.end : last.end] = [*gap, indented]
    else:  # a constant goes above the code that uses it
        at = _first_line(lines, blocks[0])
        lines[at:at] = [textwrap.indent(code, _indentation(lines[at])), *gap]
    return "\n".join(lines), f"added {owner}{'.' * bool(owner)}{given.name}"


def _with_fields(name: str, text: str, given: Definition, fields: Sequence[str]) -> str:
    """Put each field in place of the one with its name, or else above the methods."""
    lines, present = text.split("\n"), _definitions(name, text)
    holder = next(each for each in present if each.qualified == given.qualified)
    end = _first_line(lines, next(each for each in present if each.parent == holder.qualified))
    margin = _indentation(lines[end])
    while not lines[end - 1].strip():
        end -= 1
    for field in filter(None, (_FIELD.fullmatch(line.strip()) for line in fields)):
        olds = ((n, _FIELD.fullmatch(lines[n].strip())) for n in range(holder.line, end))
        at = next((n for n, old in olds if old and old[1] == field[1]), end)
        lines[at : at + (at < end)] = [margin + field[0]]
        end += at == end
    return "\n".join(lines)


def _only_class(name: str, method: Definition, present: Sequence[Definition]) -> str:
    classes = [each.qualified for each in present if each.kind in CLASSES]
    if len(classes) != 1:
        raise ToolError(
            f"Nothing was changed: it is not clear which class of {name} is to get {method.name}. "
            "Write the method inside its class; the class's other methods may be left out."
        )
    return classes[0]


def _with_decorators_and_docstring(old: str, new: str) -> str:
    """Keep the old decorators and docstring where the new Python function leaves them out."""
    was, now = _DOCSTRING.match(old), _DOCSTRING.match(new)
    if not (was and now and re.match(r"@|(?:async )?def ", new)):
        return new
    # It may have been shown only the first paragraph.
    kept, had = (re.findall(r"\w+", found["text"] or "") for found in (now, was))
    if was["text"] and kept == had[: len(kept)]:
        body = new[now.end() :]
        new = now["head"] + textwrap.indent(textwrap.dedent(was["text"]), _indentation(body)) + body
    decorators = re.match(r"@(?s:.*?)\n(?=(?:async )?def )", old)
    return decorators[0] + new if decorators and not new.startswith("@") else new


def _with_import(name: str, text: str, line: str) -> str:
    lines, present = text.split("\n"), _definitions(name, text)
    top = _first_line(lines, present[0])
    after = [n for n, each in enumerate(lines[:top], 1) if _IMPORT.fullmatch(each)]
    lines.insert(after[-1] if after else top, line if after else f"{line}\n")
    return "\n".join(lines)


def _first_line(lines: Sequence[str], definition: Definition) -> int:
    """Return the index of a definition's first line, or of the comment above that."""
    at = definition.start - 1
    while at and re.match(r"\s*(?:#(?![!\w])|//|/?\*)", lines[at - 1]):
        at -= 1
    return at


def _text_of(definition: Definition, lines: Sequence[str]) -> str:
    return "\n".join(lines[definition.start - 1 : definition.end])


def _indentation(text: str) -> str:
    text = text.lstrip("\n")
    return text[: len(text) - len(text.lstrip(" \t"))]


def _is_broken(name: str, text: str) -> bool:
    return syntax_tree(name, text.encode("utf-8", "replace")).root_node.has_error
