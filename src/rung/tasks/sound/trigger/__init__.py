"""Keyword spotting: finding one trigger word in a stream of sound."""
