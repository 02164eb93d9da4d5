"""Run every benchmark, and rewrite its table in docs/benchmarks.md.

For one table, run its script with the table's name: python benchmarks/peers.py veritas
"""

import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from page import write_section

SCRIPTS = (
    "speed",
    "defences",
    "independent",
    "fuzz",
    "text",
    "transformer",
    "peers",
    "networks",
    "uncertainty",
    "baselines",
    "command_line",
)
LIBRARIES = ("scikit-learn", "lightgbm", "pandas", "torch")


def describe_machine():
    """Return a sentence that names the CPU, the operating system and the library versions."""
    cpu_info_path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpu_info_path.read_text() if cpu_info_path.exists() else "")
    cpu_name = match[1] if match else platform.machine()
    versions = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    hardware = f"{os.cpu_count()} cores ({cpu_name}) under {platform.system()}"
    return f"Measured on {hardware}, with Python {platform.python_version()}, {versions}."


if __name__ == "__main__":
    write_section("machine", describe_machine())
    for script in SCRIPTS:
        subprocess.run([sys.executable, Path(__file__).with_name(f"{script}.py")], check=True)
