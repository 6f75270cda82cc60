"""How long OpenMP's threads spin while they wait for each other."""

import os

SPINS = 500  # some 10 microseconds; GNU OpenMP's default is 300,000


def shorten_spin_waits() -> None:
    """On a busy machine, a spinning thread takes the core from the one that it waits for.

    OpenMP reads this when torch is imported. A user's own setting stands.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
