"""Mean and standard deviation of samples that are never all in memory."""

import numpy as np


class RunningMoments:
    """Welford's update, one sample at a time."""

    def __init__(self) -> None:
        self.sample_count = 0
        self.mean = np.zeros(())
        self._squares = np.zeros(())

    def add_sample(self, sample: np.ndarray) -> None:
        """Update the moments with `sample`. All samples must have one shape."""
        self.sample_count += 1
        deviation = sample - self.mean
        self.mean = self.mean + deviation / self.sample_count
        self._squares = self._squares + deviation * (sample - self.mean)

    @property
    def std(self) -> np.ndarray:
        """The sample standard deviation of each element, with Bessel's correction. It requires two samples."""
        return np.sqrt(self._squares / (self.sample_count - 1))
