from resmatch_jax.sweeps.search_space import expand_search_space

DISTRIBUTIONS = {"rate": {"log_uniform": [1e-5, 1e-1]}, "ema": {"uniform": [0, 1]}, "blocks": [1, 3]}


def draw_points(count, seed=None):
    return list(expand_search_space({}, DISTRIBUTIONS, count, seed, "sweep"))


def test_draws_follow_their_distributions():
    rates, emas, blocks = map(sorted, zip(*(point.values() for point in draw_points(100)), strict=True))
    assert 1e-5 <= rates[0] < 1e-4 and 2e-4 < rates[50] < 5e-3 and 1e-2 < rates[-1] <= 1e-1
    assert 0 <= emas[0] < 0.1 and 0.35 < emas[50] < 0.65 and 0.9 < emas[-1] <= 1
    assert set(blocks) == {1, 3}


def test_more_draws_preserve_earlier_ones():
    assert draw_points(9)[:5] == draw_points(5) != draw_points(5, seed=1)
