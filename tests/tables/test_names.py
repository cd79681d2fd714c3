import pytest

from ridgeless.tables.names import find_name, find_names


@pytest.mark.parametrize("name", [" BILL  depth mm", "bill.depth.mm", "Bill-Depth-mm", "billDepthMm"])
def test_a_heading_is_found_however_a_program_renamed_it(name):
    assert find_name("bill_depth_mm", ["x", name], "f") == name


def test_the_closest_spelling_wins():
    assert find_names(["r", "R", "A B"], ["R", "r", "a_b", "a b"], "f") == {"r": "r", "R": "R", "A B": "a b"}


@pytest.mark.parametrize(
    ("wanted", "names", "message"),
    [
        (["prise"], ["Price", "x"], r"f has no column 'prise'\. Did you mean 'Price'\?"),
        (["x1_1"], ["x11"], "no column 'x1_1'"),
        (["r", "R"], ["R"], "no column 'r'"),
        (["a b", "a_b"], ["a.b"], "no column 'a_b'"),
        (["ab"], ["a_b", "a b"], "may be any of"),
    ],
)
def test_no_column_stands_in_for_another(wanted, names, message):
    with pytest.raises(ValueError, match=message):
        find_names(wanted, names, "f")
