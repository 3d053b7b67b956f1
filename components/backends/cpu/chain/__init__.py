"""The chain objective on the CPU."""
