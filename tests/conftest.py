import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The directory of real data sets."""
    directory = Path(os.environ.get("BAYESGUARD_DATA", "missing"))
    if not directory.is_dir():
        pytest.skip("BAYESGUARD_DATA does not name a directory")
    return directory
