"""Language models of running text, of items such as names, and of tunes."""
