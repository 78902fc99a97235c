"""Series as a network's input: scaled windows of the history before each forecast's origin."""
