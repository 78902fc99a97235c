"""Networks, as ordinary torch modules."""
