"""``rung tune``: a study on dev, and then an ordinary run of its winner."""
