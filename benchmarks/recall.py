"""Recall@5 of each search method and of their fusion, on installed packages.

python benchmarks/recall.py [PACKAGE…]

A query is the first sentence of a function's docstring; the answer is that function. Every
docstring is taken out of the code before it is indexed. The model comes from `.cache`.
"""

import ast
import sys
import tempfile
from collections import Counter
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from kthulu.codeintel import search
from kthulu.codeintel.embeddings import Embedder
from kthulu.codeintel.index import IndexDatabase
from tests.support.machine import CACHE

PACKAGES = ("click", "jinja2", "psutil")
MODEL = CACHE / "all-MiniLM-L6-v2"
COLUMNS = ("symbols", "text", "embeddings", "symbols+text", "all three")


def without_docstrings(text):
    """The text with its line numbers kept, and (query, first line, last line) of each function."""
    lines, asked = text.split("\n"), []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and ast.get_docstring(node):
            paragraph = " ".join(ast.get_docstring(node).split("\n\n")[0].split())
            asked.append((paragraph.partition(". ")[0], node.lineno, node.end_lineno))
        constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if constant and isinstance(node.value.value, str):
            head = lines[node.lineno - 1][: node.col_offset] + "..."
            blank = [""] * (node.end_lineno - node.lineno)
            lines[node.lineno - 1 : node.end_lineno] = [head, *blank]
    return "\n".join(lines), asked


def prepared(package, folder):
    """Copies the package, and gives its files and the queries that have one answer."""
    source, names, cases = Path(find_spec(package).origin).parent, [], []
    for path in sorted(source.rglob("*.py")):
        name = str(path.relative_to(source))
        if "tests" not in Path(name).parts:
            text, asked = without_docstrings(path.read_text("utf-8"))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
            names.append(name)
            cases += [(query, name, first, last) for query, first, last in asked]
    repeats = Counter(query for query, *_ in cases)
    return names, [case for case in cases if repeats[case[0]] == 1 and len(case[0].split()) >= 4]


def found_in(db, names, cases, embedder):
    found = Counter(queries=len(cases))
    for query, name, first, last in cases:
        each = search.rankings(db, query, embedder)
        fusions = {"symbols+text": each | {"embeddings": []}, "all three": each}
        each = each | {label: search.fuse(db, query, some) for label, some in fusions.items()}
        for method, ranking in each.items():
            top = search.hits(db, ranking[:5], names, 5)
            found[method] += any(h.path == name and h.start <= last and first <= h.end for h in top)
    return found


def report(label, found):
    shares = "".join(f"{found[column] / found['queries']:14.1%}" for column in COLUMNS)
    print(f"{label:<16}{found['queries']:8}{shares}", flush=True)


def main():
    embedder = Embedder(MODEL / "onnx/model_quantized.onnx", MODEL / "tokenizer.json")
    print(f"{'':<16}{'queries':>8}" + "".join(f"{column:>14}" for column in COLUMNS))
    total = Counter()
    for package in sys.argv[1:] or PACKAGES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch).resolve()
            names, cases = prepared(package, folder)
            with closing(IndexDatabase(folder / "index.db", folder)) as index:
                index.update(names, chunked=True)
                embedder.fill(index.db)
                report(package, found := found_in(index.db, names, cases, embedder))
        total += found
    report("all", total)


if __name__ == "__main__":
    main()
