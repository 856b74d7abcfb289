"""Read a command's flags from its --help, as its user would."""

import re


def flags_in(text):
    """Each flag, with the default that is shown for it, or None."""
    found = {}
    for entry in re.split(r"\n  (?=--)", text)[1:]:
        default = re.search(r"\[default: ([^;\]]+)", " ".join(entry.split()))
        found[entry.split()[0]] = default and default[1]
    return found
