"""Lists the languages that are parsed, whose grammars are installed as wheels."""

import os

from msgspec import Struct


class Language(Struct, frozen=True):
    name: str
    grammar: str
    """This names the grammar as `module.function`, without the prefix `tree_sitter_`."""
    queries: tuple[str, ...]
    suffixes: str


LANGUAGES = (
    Language("Python", "python.language", ("python",), ".py .pyi .pyw"),
    Language("JavaScript", "javascript.language", ("script", "javascript"), ".js .jsx .mjs .cjs"),
    Language(
        "TypeScript", "typescript.language_typescript", ("script", "typescript"), ".ts .mts .cts"
    ),
    Language("TypeScript", "typescript.language_tsx", ("script", "typescript"), ".tsx"),
    Language("Go", "go.language", ("go",), ".go"),
    Language("Rust", "rust.language", ("rust",), ".rs"),
    Language("Java", "java.language", ("java",), ".java"),
    Language("C", "c.language", ("c",), ".c"),
    # A header may be either, and the C++ grammar reads both.
    Language("C", "cpp.language", ("c", "cpp"), ".h"),
    Language("C++", "cpp.language", ("c", "cpp"), ".cc .cpp .cxx .c++ .hh .hpp .hxx .cu .cuh"),
    Language("C#", "c_sharp.language", ("c_sharp",), ".cs"),
    Language("Ruby", "ruby.language", ("ruby",), ".rb .rake"),
)
_BY_SUFFIX = {suffix: each for each in LANGUAGES for suffix in each.suffixes.split()}


def language_of(file_name: str) -> Language | None:
    return _BY_SUFFIX.get(os.path.splitext(file_name)[1].lower())
