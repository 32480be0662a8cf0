"""Keeping users' text as text, wherever it is shown."""

import re

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with the characters that could drive a terminal written as escapes. Line feeds stay."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """`printable`, for a name or value that must not start a line of its own."""
    return printable(text).replace("\n", "\\n")
