"""The Zarr store: its arrays, shards and index, and the reader."""
