"""Word vectors: their files, their corpora, and the questions that test them."""
