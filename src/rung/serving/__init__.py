"""Runs at work: answering requests, keeping a log of them, and reading that log.

Only ``serving.http`` needs the extra ``serve``.
"""
