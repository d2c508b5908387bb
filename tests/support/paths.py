"""The directories that tests read."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = REPOSITORY_ROOT / "tests/data"
SHARED_DIRECTORY = REPOSITORY_ROOT.parent / "shared"  # optional; see checkpoints.py
