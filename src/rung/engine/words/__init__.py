"""Compiled kernels for word vectors: cutting text into words, word2vec and GloVe."""
