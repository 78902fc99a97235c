"""Sequence to sequence (seq2seq): translation, and any other map from text to text."""
