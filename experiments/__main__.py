"""`python -m experiments` is the `descant` command, for a checkout that is not installed."""

from experiments.shadowing import exit_if_shadowed

exit_if_shadowed()

from experiments.cli import main  # noqa: E402

main()
