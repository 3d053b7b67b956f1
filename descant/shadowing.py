"""Our packages have common names, which a user's own module may take. This file imports none of them."""

import importlib.util
from pathlib import Path

# A file that tells each package from a stranger, even in a copy that is shipped with a job.
_LANDMARKS = {
    "components": "doctor.py",
    "experiments": "session.py",
    "runner": "events.py",
    "storage": "errors.py",
}


def check_packages() -> None:
    """Raise an ImportError if another module of the same name would be imported in place of a package."""
    for name, landmark in _LANDMARKS.items():
        spec = importlib.util.find_spec(name)
        if spec and not any(
            Path(folder, landmark).exists() for folder in spec.submodule_search_locations or ()
        ):
            raise ImportError(
                f"{spec.origin} hides Descant's package `{name}`: rename it, or move it off Python's path",
                name=name,
            )
