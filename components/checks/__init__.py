"""Comparing a tuned backend with the reference: at start-up, in `descant doctor`, and in the tests."""
