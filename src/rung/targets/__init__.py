"""The kinds of target: how each is fitted, scored and written."""
