"""The `descant` command, which `python -m descant` runs too."""

import sys

from descant.shadowing import check_packages


def main() -> None:
    try:
        check_packages()
    except ImportError as error:
        print(f"descant: error: {error}", file=sys.stderr)
        sys.exit(2)
    from experiments import cli

    cli.main()


if __name__ == "__main__":
    main()
