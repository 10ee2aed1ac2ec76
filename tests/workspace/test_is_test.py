import pytest

from kthulu.workspace.checks.testfiles import is_test


@pytest.mark.parametrize(
    "path",
    [
        "test_cart.py",
        "shop/tests.py",
        "tests/conftest.py",
        "test-cart.js",
        "src/cart.spec.tsx",
        "cart_test.go",
        "specs/cart.rb",
        "tests/CartTests.cs",
        "test/fixture.hpp",
    ],
)
def test_code_that_is_named_or_placed_as_a_test_is_one(path):
    assert is_test(path)


@pytest.mark.parametrize(
    "path",
    [
        "latest.py",
        "contest/entry.py",
        "spec_parser.py",
        "test_data/loader.py",
        "openapi.spec.yaml",
        "tests/README.md",
        "tests/prices.json",
    ],
)
def test_data_prose_and_code_with_a_similar_name_are_not(path):
    assert not is_test(path)
