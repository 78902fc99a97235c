"""The public verbs. ``rung`` exports them, each on first use."""

from rung.cores import limit_threads

limit_threads()
