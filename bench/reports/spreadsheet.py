"""Tables as CSV, in which users' text stays text."""

from typing import Any

import pandas as pd


def csv(table: pd.DataFrame, header: bool = True) -> bytes:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def as_text(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    texts = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    safe = table.assign(**{name: table[name].map(as_text) for name in texts})
    return str(safe.rename(columns=as_text).to_csv(index=False, header=header)).encode()
