"""A classifier's prediction, and the split of its entropy.

    H[E p]   =   E H[p]    +   I(y; w)
    total        aleatoric     epistemic

p is the probability of class 1 under one draw of the weights, and E averages over the draws. The
epistemic part is the mutual information of the label and the weights. All three are in bits.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from truepost.arrays import Array, blocks


@dataclass(frozen=True, eq=False)
class Belief:
    """The predictions at N rows, with the aleatoric part of their entropy.

    `log_odds` are those of E p. Unlike E p, they tell apart predictions that round to 1.
    """

    log_odds: Array
    aleatoric: Array

    @classmethod
    def of(cls, logits: Array) -> "Belief":
        """Average the predictions of (draw, N) or (chain, draw, N) logits."""
        logits = logits.reshape(-1, logits.shape[-1])
        if len(logits) == 1:  # Rounding must not leave a point estimate an epistemic part.
            return cls(logits[0], _entropy(logits[0]))
        log_odds, aleatoric = np.empty((2, logits.shape[1]))
        for part in blocks(*logits.T.shape):
            f = logits[:, part]
            one, zero = (np.logaddexp.reduce(special.log_expit(side)) for side in (f, -f))
            log_odds[part], aleatoric[part] = one - zero, _entropy(f).mean(axis=0)
        return cls(log_odds, aleatoric)

    def __getitem__(self, rows: Any) -> "Belief":
        return Belief(self.log_odds[rows], self.aleatoric[rows])

    @property
    def probability(self) -> Array:
        """The probability of class 1."""
        return special.expit(self.log_odds)

    @property
    def confidence(self) -> Array:
        """The probability of the likelier class."""
        return special.expit(abs(self.log_odds))

    @property
    def entropy(self) -> Array:
        return _entropy(self.log_odds)

    @property
    def epistemic(self) -> Array:
        return np.maximum(self.entropy - self.aleatoric, 0)

    def is_right(self, y: Array) -> np.ndarray:
        return (self.log_odds > 0) == (y == 1)

    def log_loss(self, y: Array) -> Array:
        """−log p(y), in nats."""
        return -special.log_expit((2 * y - 1) * self.log_odds)


def _entropy(log_odds: Array) -> Array:
    """The entropy in bits, from the odds against the likelier class, which cannot overflow."""
    odds = np.exp(-abs(log_odds))
    return (np.log1p(odds) + abs(log_odds) * odds / (1 + odds)) / np.log(2)
