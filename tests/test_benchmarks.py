import numpy as np

from benchmarks.simulated_inputs import compute_octave_powers


def test_a_waves_power_lies_in_its_octave():
    wave = np.sin(2 * np.pi * 6 / 64 * np.arange(64)) * np.ones((32, 1))  # between 1/16 and 1/8 cycles a pixel
    np.testing.assert_allclose(compute_octave_powers(wave, 4), [0, 0, 0.5, 0], atol=1e-12)
