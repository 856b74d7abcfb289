"""The settings of a run of NUTS. A fit can hold them without importing the sampler."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Self

type Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Run:
    """How NUTS is to be run: its seed, its length, and whether it samples the `plain` model.

    `progress` is called now and then with the steps done and the steps in all. With `all_effects`,
    the groups' effects are drawn however many there are.
    """

    seed: int
    draws: int = 1000
    tune: int = 1000
    chains: int = 4
    progress: Progress | None = None
    plain: bool = False
    all_effects: bool = False

    @classmethod
    def of(
        cls,
        seed: int | None = None,
        draws: int = 1000,
        tune: int | None = None,
        chains: int = 4,
        plain: bool = False,
        progress: Progress | None = None,
        all_effects: bool = False,
    ) -> Self:
        """Fill in the defaults. The fast sampler starts out whitened, and so needs less tuning."""
        seed = secrets.randbelow(2**31) if seed is None else seed
        tune = (1000 if plain else 400) if tune is None else tune
        return cls(seed, draws, tune, chains, progress, plain, all_effects)

    def __post_init__(self) -> None:
        for name, least in {"seed": 0, "draws": 1, "tune": 1, "chains": 1}.items():
            value = getattr(self, name)
            if not isinstance(value, Integral) or not least <= int(value) < 2**63:
                raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}.")
