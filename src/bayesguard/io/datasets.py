"""Public data sets, which are downloaded and verified, or read from a directory.

docs/papers.md credits their authors.
"""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pooch
from numpy.typing import NDArray

from bayesguard.io.tables import read_table
from bayesguard.utils.settings import check_choice

PAPER_URL_TEMPLATE = "https://raw.githubusercontent.com/roinaveiro/aml_bayes/{}/operations/data/{}.csv"
UCI_URL = "https://archive.ics.uci.edu/"


class DatasetSource(NamedTuple):
    """The locations of a data set, and the checksum of its download."""

    relative_path: str
    url: str
    sha256: str


SOURCES = {
    "reviews": DatasetSource(
        "paper/reviews.csv",
        PAPER_URL_TEMPLATE.format("233e0bbd157b1c5a8b10e2b322a80268bbb8db30", "clean_imdb_sent_2"),
        "0bf253755528055fdee369204b4580bdc21a6efdbc27c19fb9569f596b594839",
    ),
    "spam_binary": DatasetSource(
        "paper/spam_binary.csv",
        PAPER_URL_TEMPLATE.format("bc4e7667fc041e68c667d20fc80725f45c213125", "uciData"),
        "c499be8adb991a04afa76f560b9b3bedbe864a40e0f83ab791a2d4a6153d2790",
    ),
    "malware": DatasetSource(
        "paper/malware.csv",
        PAPER_URL_TEMPLATE.format("bc4e7667fc041e68c667d20fc80725f45c213125", "malware"),
        "0e23a760d5f497ad73a4c89d5cb10c8f40491cd7f71802d980c8b34b9feeb474",
    ),
    "spambase": DatasetSource(
        "spambase/spambase.csv",
        UCI_URL + "ml/machine-learning-databases/spambase/spambase.data",
        "b1ef93de71f97714d3d7d4f58fc9f718da7bbc8ac8a150eff2778616a8097b12",
    ),
    "sms_spam": DatasetSource(
        "sms_spam/SMSSpamCollection",
        UCI_URL + "static/public/228/sms+spam+collection.zip",
        "1587ea43e58e82b14ff1f5425c88e17f8496bfcdb67a583dbff9eefaf9963ce3",
    ),
    "phishing_url": DatasetSource(
        "phishing_url/dataset_phishing.csv",
        "https://data.mendeley.com/public-files/datasets/c2gw7fy2j4/files/575316f4-ee1d-453e-a04f-7b950915b61b/file_downloaded",
        "21093e2902e5441c86a6daf95e86e7c332046e477fdf109a579d7bd81e586d6c",
    ),
}


def load_dataset(
    name: str, folder: str | PathLike[str] | None = None
) -> tuple[pd.DataFrame | list[str], NDArray[np.int_ | np.str_]]:
    """Load a public data set.

    Parameters
    ----------
    name : {"reviews", "spam_binary", "malware", "spambase", "sms_spam", "phishing_url"}
        The data set.
    folder : str, path-like or None, default=None
        Directory that contains the file, either directly or in the data set's subdirectory; nothing is
        downloaded. If None, the file is downloaded once to the user's cache directory, and its SHA-256
        checksum is verified.

    Returns
    -------
    X : DataFrame or list of str
        The features. For `"sms_spam"`, the messages.
    y : ndarray of shape (row_count,)
        The labels, as integers or strings.

    Raises
    ------
    ValueError
        If `name` is unknown, the file is not in `folder`, or the checksum of the download is wrong.
    """
    check_choice("The data set", name, list(SOURCES))
    source = SOURCES[name]
    table = read_table(_download_file(source) if folder is None else _find_local_file(source, Path(folder)))
    if name == "sms_spam":
        return table["1"].tolist(), table["0"].to_numpy(str)
    y = table.pop(table.columns[-1])
    return table.drop(columns="url", errors="ignore"), y.to_numpy(str if y.dtype == object else int)


def _find_local_file(source: DatasetSource, directory: Path) -> Path:
    nested_path = directory / source.relative_path
    return nested_path if nested_path.exists() else directory / nested_path.name


def _download_file(source: DatasetSource) -> Path:
    """Return the path of the cached file, after downloading and extracting it if necessary."""
    file_name = Path(source.relative_path).name
    unzip = pooch.Unzip([file_name]) if source.url.endswith(".zip") else None
    result = pooch.retrieve(
        source.url, source.sha256, file_name, pooch.os_cache("bayesguard"), processor=unzip
    )
    return Path(result[0] if unzip else result)
