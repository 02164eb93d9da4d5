"""Format result tables as Markdown, and write them to docs/benchmarks.md."""

from pathlib import Path

import pandas as pd

PAGE_PATH = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def write_section(name, text):
    """Replace the text between the page's two `<!-- name -->` comments."""
    marker = f"<!-- {name} -->"
    prefix, _, suffix = PAGE_PATH.read_text().split(marker)
    PAGE_PATH.write_text(marker.join([prefix, f"\n{text}\n", suffix]))


def format_markdown_table(table):
    """Return a data frame as a Markdown table, without its index."""
    cells = pd.DataFrame({name: _format_column(column) for name, column in table.items()})
    lines = [list(cells.columns), ["---"] * cells.shape[1], *cells.to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_column(column):
    """Return the column as strings, with fewer decimals for larger numbers."""
    if column.dtype.kind not in "iuf":
        return column.fillna("").astype(str)
    is_integral = not (column.dropna() % 1).any()
    small_value_decimals = 1 if column.abs().min() > 1.5 else 3

    def format_number(value):
        if pd.isna(value):
            return ""
        decimals = 0 if is_integral or abs(value) >= 20 else small_value_decimals
        return f"{value:,.{decimals}f}"

    return column.map(format_number)
