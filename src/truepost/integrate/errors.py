"""What `integrate` raises."""


class IntegrationError(ValueError):
    """The density could not be integrated. The message is a clause that says why."""


class EndlessTail(IntegrationError):
    """The density has no integral, or none that floating point can reach, by any method."""
