from graphlib import TopologicalSorter

import grimp


def test_no_module_is_part_of_an_import_cycle():
    """import-linter's contract compares siblings, and so misses a cycle through an `__init__`."""
    graph = grimp.build_graph("kthulu", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises CycleError with the cycle
    assert order.index("kthulu.core.session") < order.index("kthulu.app.session")
