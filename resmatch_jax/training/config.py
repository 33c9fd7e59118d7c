"""The settings of the training loop."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

PositiveInt = Annotated[int, Meta(ge=1, le=1_000_000_000)]
PositiveFloat = Annotated[float, Meta(gt=0, le=1e38)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]


@dataclass(frozen=True)
class TrainingConfig:
    """The `training` section of a config.

    Attributes:
        steps: The budget in updates. If it is None, `minutes` is the budget.
        minutes: The budget in wall-clock minutes.
        batch_size: Examples per update, over all devices.
        optimizer: The update rule.
        learning_rate: The peak learning rate.
        warmup_steps: The number of steps over which the learning rate rises linearly.
        cooldown: The final fraction of the budget, over which the learning rate decays linearly to zero.
        weight_decay: The decoupled weight decay.
        clip_norm: The maximum global norm of the gradient, or None for no clipping.
        ema: The decay of the parameters' exponential moving average.
        seed: The seed of the initialization, the batches and the noise.
        checkpoint_seconds: The interval between checkpoints.
        validations: The number of validations in a run.
    """

    steps: PositiveInt | None = None
    minutes: PositiveFloat = 10.0
    batch_size: Annotated[int, Meta(ge=1, le=65_536)] = 8
    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: PositiveFloat = 3e-3
    warmup_steps: Annotated[int, Meta(ge=0)] = 20
    cooldown: Fraction = 0.7
    weight_decay: Fraction = 0.0
    clip_norm: PositiveFloat | None = 1.0
    ema: Annotated[float, Meta(ge=0, lt=1)] = 0.99
    seed: Seed = 0
    checkpoint_seconds: PositiveFloat = 60.0
    validations: PositiveInt = 8
