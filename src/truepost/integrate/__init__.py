"""The integral over θ. The algebra and the graph share only this package and `posterior`.

`integrate` finds the modes of a `Conditional` (`modes`), and chooses by size and cost (`effort`)
between a `Lattice` (`quadrature`) and an `ImportanceSample` (`importance`). `search` finds starts
for a density that gives no hint of its own. The package may import `posterior`.
"""

from truepost.integrate.effort import Effort
from truepost.integrate.errors import EndlessTail, IntegrationError
from truepost.integrate.integral import integrate
from truepost.integrate.modes import find_peak

__all__ = ["Effort", "EndlessTail", "IntegrationError", "find_peak", "integrate"]
