"""The public verbs. ``rung`` exports them, each on first use."""

from rung.core.cores import limit_threads

limit_threads()
