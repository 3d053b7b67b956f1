"""Streams, and folders on a disk or at s3:// behind one interface."""
