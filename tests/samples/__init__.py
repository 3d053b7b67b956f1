"""What earlier releases stored. Every later one must open it."""

from pathlib import Path

SAMPLES = Path(__file__).parent
