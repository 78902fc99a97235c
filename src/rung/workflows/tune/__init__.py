"""``rung tune``: a hyperparameter search on dev, and then an ordinary run of its winner."""
