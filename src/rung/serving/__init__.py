"""Model serving: answering requests, keeping a log of them, and monitoring from that log.

Only ``serving.http`` needs the extra ``serve``.
"""
