"""Errors that have an HTTP status of their own. Any other ``RungError`` is a 422."""

from rung.core.errors import RungError


class Refusal(RungError):
    """An error that is answered with the HTTP ``status``."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def over_limit(what: str, limit: float, unit: str, setting: str) -> Refusal:
    """The 413 for a request past a limit, which names the flag that raises it."""
    flag = f"--{setting.replace('_', '-')}"
    return Refusal(
        413,
        f"{what}, and the limit is {limit:,.10g} {unit}. Send less, or raise it with {flag}.",
    )


def json_name(value: object) -> str:
    """What a value is, without repeating it."""
    names = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
    names |= {int: "a number", float: "a number", type(None): "null"}
    return names.get(type(value), f"of type {type(value).__name__}")
