"""The stated limits on input."""

MAX_LINE_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 128 << 20  # a .json file that is one value, which is parsed whole
MAX_NESTING = 32
MAX_FIELDS = 2_000
MAX_NAME_LENGTH = 256  # of a field or an entity
MAX_ENTITIES = 100_000

LONG_LINE = f"the line is longer than the limit of {MAX_LINE_BYTES:,} bytes"
TOO_DEEP = f"the record is nested deeper than the limit of {MAX_NESTING} levels"
TOO_MANY_FIELDS = f"there are more fields than the limit of {MAX_FIELDS:,}"
