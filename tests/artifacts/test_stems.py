import itertools

import pytest

from resmatch_jax.artifacts.stems import make_series_stems, make_unique_stems


@pytest.mark.parametrize(
    "stems",
    [
        {"x/a.ome.tif": "a", "x/b.v2.tif": "b.v2"},
        {"day1/cell.tif": "day1_cell", "day2/Cell.tif": "day2_Cell"},
        {"x/cell.tif": "cell_tif", "x/cell.png": "cell_png"},
        {"x/cell.lif": "cell", "x/cell_s1.tif": "x_cell_s1"},
    ],
)
def test_colliding_stems_get_directory_or_format(stems):
    assert make_unique_stems(list(stems)) == list(stems.values())


def test_stems_are_unique_and_independent_of_order():
    paths = ["x/a.tif", "x/A.tif", "y/x/a.tif", "x/x_a.tif", "x/a.png"]
    stems = dict(zip(paths, make_unique_stems(paths), strict=True))
    assert len({stem.casefold() for stem in stems.values()}) == len(paths)
    for order in itertools.permutations(paths):
        assert make_unique_stems(order) == [stems[path] for path in order]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["B2 0", "../day 1/Series: 3"], ["a_B2_0", "a_day_1_Series_3"]),
        (["pos", "Pos", None], ["a_s1_pos", "a_s2_Pos", "a_s3"]),
        (["a.czi #1", "a.nd2 (top)", "s1"], ["a_s1", "a_top", "a_s3_s1"]),
        (["exported", "exported 2", "apical"], ["a_s1_exported", "a_s2_exported_2", "a_apical"]),
    ],
)
def test_series_stems_contain_name_and_never_collide(names, expected):
    assert make_series_stems("a", names, {"a", "a_exported"}) == expected
