"""Time series: their frequency, their values on a regular grid of periods, and their seasons."""
