"""Integrals: over θ, by the kinds of `Nodes`, and over a dense Gaussian block, by `least_squares`.

`quadrature` makes a `Lattice`, which with no θ is one point. `importance` makes an
`ImportanceSample`, and `GivenDraws` come from a sampler. The algebra and the graph share this
package and nothing else. It may import `posterior`.
"""
