"""`python -m experiments` is the `descant` command, for a checkout that is not installed."""

from experiments.cli import main

main()
