"""The authors' five BioSR subsets: their checksums, and the constants that the checkpoints do not store."""

from dataclasses import dataclass

from resmatch_jax.errors import UserError

SCALE = 2
INPUT_PIXEL_SIZE = 0.0626  # µm
EULER_STEPS = 19  # the paper's "20 steps" are 20 time points from 0 to 1


@dataclass(frozen=True)
class Subset:
    """The constants of one subset.

    Attributes:
        target: the mean and standard deviation that standardize the targets, in counts.
        input: the same for the inputs.
        data_sha256: the checksum of the data archive.
        weights_sha256: the checksum of the checkpoint.
    """

    target: tuple[float, float]
    input: tuple[float, float]
    data_sha256: str
    weights_sha256: str


SUBSETS = {
    "ccp": Subset(
        (310.15253, 2256.7798),
        (102.429474, 3.7435353),
        "13eff82a3cdd155b4c3b553e067c2d58bc2d8218918532efe88c14ae5d4dbb56",
        "5e0d06074b3fad83000bf18f8ed18d4fa286aa36c31acaa41bc96df356045d85",
    ),
    "er": Subset(
        (7221.413, 6812.191),
        (101.77709, 4.962002),
        "959a930728b131d1783ba60b39a7ed71b1d2cfc873bdaa911a0466e11f985d9d",
        "dbd629fef8460a340940dde4b74881874124d121cebaea997a350ad0e101fb16",
    ),
    "factin": Subset(
        (6608.2, 5541.5005),
        (112.05498, 10.140036),
        "4401482869d4f6af741c1880e8b9c63d7182172cf0b0cae5ff0f882f01bdf641",
        "34a59b21bdda3039a24a2c4d3b64985fb128903b993bdbf1f62c851f114663ed",
    ),
    "mt": Subset(
        (5753.911, 5985.273),
        (110.81242, 9.165207),
        "b164261bd2b737cb7f1b72d585c20ade56d8e18ffc8bbb8df5bb0753b8f72d4a",
        "a5d2269738007c7cd966ab9d4f26b0ea2ed93839f3315dbb89bc0f079ba5de7e",
    ),
    "mt_noisy": Subset(
        (5753.911, 5985.273),
        (110.81217, 22.127481),
        "9f80e586a24548e863f854e98ff42822b9cd5218d414c575c6a69859332336c9",
        "64083cb0fefb9f6875066d42ad6df386c6fa0c9e0cf6321a2c1f2265a8a68d10",
    ),
}


def get_subset(name: str) -> Subset:
    """Return the constants of the subset `name`, or raise `UserError` if there is none."""
    if name not in SUBSETS:
        raise UserError(f"Unknown subset {name!r}. Pass one of: {', '.join(SUBSETS)}.")
    return SUBSETS[name]
