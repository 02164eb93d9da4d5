"""Tables and a reading helper for the tests of `bayesguard.io`."""

import numpy as np
import pandas as pd

from bayesguard.cli.demo import simulate_payments
from bayesguard.io.tables import read_chunks

MESSAGES = ["win a big prize now", "see you at lunch", "claim your cash today", "the train is late"]


def make_payment_table():
    """Return 300 rows with missing amounts, a non-ASCII category with a comma, and the category "NA"."""
    table = simulate_payments(300).replace({"shop": "épicerie, café", "phone": "NA"})
    table.loc[[3, 250], "amount"] = np.nan
    return table


def read_all_rows(path, **options):
    """Read a table as `predict` does: in chunks, including its empty rows."""
    return pd.concat(read_chunks(path, 40, keep_all_rows=True, **options))
