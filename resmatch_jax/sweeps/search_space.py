"""Expansion of a sweep's `grid` and `random` sections into points."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping
from typing import Any

from resmatch_jax.config import parse_setting
from resmatch_jax.errors import UserError
from resmatch_jax.training.config import PositiveInt

MAX_TRIALS = 1000  # Slurm's default limit on the size of a job array


def expand_search_space(
    grid: Mapping[str, Any], distributions: Mapping[str, Any], draws: Any, seed: Any, source: str
) -> Iterator[dict[str, Any]]:
    """Yield every combination of a grid point and a random draw, as values by setting name.

    Args:
        grid: A list of values for each setting.
        distributions: For each setting, a list of choices, or [low, high] under the key "uniform" or "log_uniform".
        draws: The unparsed number of random draws, or None.
        seed: The unparsed seed of the draws, or None for 0.
        source: The file that error messages name.
    """
    if not grid and not distributions:
        raise UserError(f"{source}: there is nothing to sweep. Add 'grid:' or 'random:', with settings below it.")
    for name, values in grid.items():
        if not isinstance(values, list | tuple) or not values:
            raise UserError(f"{source}: grid: '{name}' is {values!r}. Write a list of values, as in [1, 2, 3].")
    if distributions and draws is None:
        raise UserError(f"{source}: 'random:' requires the number of draws. Add a line such as 'draws: 20'.")
    if not distributions and (draws is not None or seed is not None):
        raise UserError(
            f"{source}: 'draws' and 'seed' require 'random:'. Remove them. The training seed belongs with the settings."
        )
    draw_count = 1 if draws is None else parse_setting(draws, PositiveInt, "draws", source)
    seed = 0 if seed is None else parse_setting(seed, int, "seed", source)
    if (trial_count := math.prod(map(len, grid.values())) * draw_count) > MAX_TRIALS:
        raise UserError(f"{source}: has {trial_count} trials, and a sweep can have at most {MAX_TRIALS}. Split it.")
    for index in range(draw_count):
        # Each value has a separate generator, so that adding draws or settings does not change the other values.
        drawn = {
            name: _sample_value(name, distribution, random.Random(f"{seed} {name} {index}"), f"{source}: random")
            for name, distribution in distributions.items()
        }
        yield from (dict(zip(grid, point, strict=True)) | drawn for point in itertools.product(*grid.values()))


def _sample_value(name: str, distribution: Any, rng: random.Random, source: str) -> Any:
    if isinstance(distribution, list | tuple) and distribution:
        return distribution[int(rng.random() * len(distribution))]
    if not isinstance(distribution, Mapping) or list(distribution) not in (["uniform"], ["log_uniform"]):
        raise UserError(
            f"{source}: '{name}' is {distribution!r}. "
            "Write a list of choices, {uniform: [LOW, HIGH]} or {log_uniform: [LOW, HIGH]}."
        )
    [(kind, bounds)] = distribution.items()
    low, high = parse_setting(bounds, tuple[float, float], name, source)
    if kind == "log_uniform" and min(low, high) <= 0:
        raise UserError(f"{source}: '{name}' has the bounds {low} and {high}. log_uniform requires bounds above 0.")
    value = rng.uniform(low, high) if kind == "uniform" else math.exp(rng.uniform(math.log(low), math.log(high)))
    return float(f"{value:.4g}")  # short enough to copy into a config
