import json

import pytest

from tests import surface


def test_all_that_was_released_still_stands():
    assert list(surface.broken(json.loads(surface.PINNED.read_text()), surface.surface())) == []


def test_the_reference_is_up_to_date(root):
    remedy = "run python -m tests.surface"
    assert json.loads(surface.PINNED.read_text()) == surface.surface(), remedy
    for path, page in surface.PAGES.items():
        assert (root / path).read_text(encoding="utf-8") == page(), remedy


@pytest.mark.parametrize(
    ("now", "faults"),
    [
        (["a", "b=1", "*", "c=2", "d=3"], 0),
        (["a", "b=1", "c=2"], 0),
        (["a", "*", "b=1", "c=2"], 1),
        (["a", "b=1", "*", "c=5"], 1),
        (["a", "b=1", "*", "c=2", "d"], 1),
    ],
)
def test_the_check_tells_an_addition_from_a_break(now, faults):
    assert len(list(surface.broken({"f": ["a", "b=1", "*", "c=2"]}, {"f": now}))) == faults
