"""The kinds of `Nodes`: ways to integrate over θ. It may import `posterior`."""
