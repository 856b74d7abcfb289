"""The one-sided formula of a noise that varies, such as `~ x`."""

import re
from itertools import pairwise

from truepost.features.formula.formula import Formula
from truepost.features.formula.tokens import tokenize
from truepost.features.kinds import KINDS


def parse_noise(noise: str, mean: Formula, columns: list[str], weights: object = None) -> Formula:
    """Read the one-sided `noise`, whose ~ is optional, as a formula for `mean`'s first response."""
    response = mean.responses[0]
    if not isinstance(noise, str) or not (terms := noise.strip().removeprefix("~").strip()):
        raise ValueError(f"The noise is a formula such as '~ x', not {noise!r}.")
    if re.fullmatch(r"[\d.]+", terms) and terms != "1":
        raise ValueError(
            f"The noise is a formula such as '~ x', not {terms}: give a known sd as --noise-sd, or "
            "noise_sd in Python."
        )
    try:
        tokens = [token.text for token in tokenize(terms)]
        if "~" in tokens:
            raise ValueError("It must have nothing on the left of its ~, as in '~ x'.")
        for name, following in pairwise(tokens):
            if following == "(" and name in KINDS:
                KINDS[name].require_allowed("noise", name)
        parsed = Formula.parse(f"{response.label} ~ {terms}", columns, weights)
        if parsed.groups:
            raise ValueError("It takes no group term: write ~ g for a noise sd at each level of g.")
        if parsed.series:
            raise ValueError("It gives the noise's size alone: add ar(...) to the main formula.")
        if parsed.offsets:
            raise ValueError("It takes no offset: give the rows weights instead.")
        if () not in parsed.terms:
            raise ValueError("It needs its intercept, which carries the units of the response.")
    except ValueError as error:
        raise ValueError(f"In the noise formula: {error}") from None
    return parsed
