"""Models of the examples themselves: Boltzmann machines, belief nets and autoencoders."""
