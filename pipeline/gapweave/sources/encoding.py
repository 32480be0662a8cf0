"""Bytes in any encoding and with any line ends, as the UTF-8 lines that the parsers take."""

import codecs
import json
from dataclasses import dataclass

# Among more code pages than this, a few letters in a sea of digits leave detection to chance.
_CANDIDATES = ["ascii", "utf_8", "utf_16", "cp1252"]


def detect(data: bytes) -> str:
    """The encoding of a table. Where none fits it is UTF-8, whose rejects then name the `encoding` key."""
    from charset_normalizer import from_bytes

    match = from_bytes(data, cp_isolation=_CANDIDATES, preemptive_behaviour=False).best()
    return codecs.lookup(match.encoding).name if match else "utf-8"


@dataclass(frozen=True)
class TextForm:
    encoding: str  # "ascii" leaves it open until a byte beyond ASCII turns up
    line_end: str

    @classmethod
    def of(cls, head: bytes, declared: str | None, is_table: bool) -> "TextForm":
        end = head.rfind(b"\n")  # so as not to stop inside a character; UTF-16 needs an even length
        sample = head if end < 0 else head[: end + end % 2]
        encoding = declared or (detect(sample) if is_table else json.detect_encoding(head))
        if encoding in ("utf-16", "utf-32"):
            encoding += "-be" if head.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
        encoding = encoding.removesuffix("-sig")
        text = head.decode(encoding, "replace")
        return cls(encoding, "\r" if "\r" in text[:-1] and "\n" not in text else "\n")

    @property
    def newline(self) -> bytes:
        return self.line_end.encode(self.encoding)

    def settled(self, data: bytes) -> "TextForm":
        return (
            TextForm(detect(data), self.line_end) if self.encoding == "ascii" and not data.isascii() else self
        )

    def lines(self, data: bytes) -> bytes:
        """`data` as UTF-8 that ends with a line feed. Damaged UTF-8 stays, for a parser to reject."""
        if self.encoding not in ("ascii", "utf-8"):
            data = data.decode(self.encoding, "replace").encode()
        data = data.removeprefix(codecs.BOM_UTF8)
        if self.line_end == "\r":
            data = data.replace(b"\r", b"\n")
        return data if data.endswith(b"\n") else data + b"\n"
