"""Size limits, checked early so that oversized data uses no memory. See docs/limits.md."""

from jaxlogic.errors import InputError

# The number of rows read from a file at a time.
BATCH_ROWS = 32_768
MAX_COLUMNS = 20_000
MAX_CLASSES = 1000
MAX_CELL = 10_000_000
# A category or a word that fewer rows have could single out a person, so it is neither stored nor
# printed. Ten is the usual floor in statistical disclosure control.
FEWEST_TO_NAME = 10
MAX_ROWS = 2**31 - 2**20  # Counts and slots are int32.


def check_width(columns: int, name: object) -> None:
    """Raises if a table has too many columns."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Select fewer."
        )


def check_length(rows: int, name: object) -> int:
    """Raises if a table has too many rows to train on. Returns their number."""
    if rows > MAX_ROWS:
        raise InputError(f"{name} has {rows:,} rows, and the limit is {MAX_ROWS:,}. Pass a sample.")
    return rows
