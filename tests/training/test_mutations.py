import pytest

from kthulu.codeintel.symbols import syntax_tree
from kthulu.training.practice.mutations import functions, mutants

SOURCES = {
    "a.py": "class A:\n    @cache\n    def f(self, a):\n        return a + 1\n        # how\n",
    "a.js": "export function f(a) {\n  // how\n  return a + 1;\n}\n",
    "b.js": "const f = (a) => {\n  return a + 1; // how\n};\n",
    "a.ts": "class A {\n  f(a: number): number {\n    return a + 1;\n  }\n}\n",
    "a.go": "package a\n\nfunc f(a int) int {\n\t// how\n\treturn a + 1\n}\n",
    "a.rs": "pub fn f(a: i32) -> i32 {\n    a + 1\n}\nmod tests {\n    fn g() {}\n}\n",
    "A.java": "class A {\n  int f(int a) {\n    return a + 1;\n  }\n}\n",
    "a.cs": "class A {\n  int f(int a) {\n    return a + 1;\n  }\n}\n",
    "a.c": "int f(int a) {\n  return a + 1;\n}\n",
    "a.cpp": "int A::f(int a) {\n  return a + 1;\n}\n",
    "a.rb": "def f(a)\n  a + 1\nend\n",
}


def only(path, text):
    (function,) = functions(path, text)
    return function, mutants(function, text)


@pytest.mark.parametrize("path", SOURCES)
def test_every_language_can_be_broken_and_blanked(path):
    text = SOURCES[path]
    function, found = only(path, text)
    assert found.broken == [function.text.replace("a + 1", new) for new in ("a - 1", "a + 2")]
    for stub in (found.blank, found.no_op):
        assert stub and "a + 1" not in stub and "how" not in stub
        assert not syntax_tree(path, text.replace(function.text, stub).encode()).root_node.has_error


def test_a_blank_keeps_the_docstring_and_the_file_as_it_was_saved():
    text = '\ufeff# é\r\ndef größe(a):\r\n    """Ünï + 1."""\r\n    b = a\r\n    return b\r\n'
    _, found = only("a.py", text)
    assert found.blank == 'def größe(a):\r\n    """Ünï + 1."""\r\n    raise NotImplementedError\r'
    assert not found.broken


def test_the_mutations_are_of_many_kinds_and_leave_strings_and_names_alone():
    line = "return not a.strip() in max(b, key='a < 1')"
    _, found = only("a.py", f"def f(a, b, key):\n    {line}\n")
    assert {each.split("return ")[1] for each in found.broken} == {
        line.removeprefix("return ").replace(*swap, 1)
        for swap in [
            *(("not ", ""), ("a.strip()", "a"), (" in", " not in"), ("max", "min")),
            *(("a.s", "b.s"), ("a.s", "key.s"), ("(b", "(a"), ("(b", "(key")),
        ]
    }


@pytest.mark.parametrize(
    ("path", "text"),
    [("a.py", 'def f():\n    """Only this."""\n'), ("A.java", "interface A {\n  int f();\n}\n")],
)
def test_a_function_without_code_gives_nothing(path, text):
    assert only(path, text)[1] == ([], "", "")
