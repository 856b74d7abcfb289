"""What the classifier studies share: a network in PyMC, ways to fit it, and ways to score fits."""
