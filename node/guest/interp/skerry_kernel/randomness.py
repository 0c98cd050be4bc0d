"""Gives each clone of a snapshot random generators of its own."""

import functools
import os
import random
import sys
from typing import Any


class Generators:
    """The global generators of `random` and numpy. One that the user seeded is left alone."""

    def __init__(self) -> None:
        # A generator's state does not show where it came from, so watch the ways in.
        self._user_seeded = False
        self._seed = seed = random.seed
        setstate = random.setstate

        @functools.wraps(seed)
        def watched_seed(a: Any = None, version: int = 2) -> None:
            seed(a, version)
            self._user_seeded = a is not None

        @functools.wraps(setstate)
        def watched_setstate(state: tuple[Any, ...]) -> None:
            setstate(state)
            self._user_seeded = True

        random.seed = watched_seed
        random.setstate = watched_setstate

    def reseed(self) -> None:
        if not self._user_seeded:
            self._seed()
        if numpy_random := sys.modules.get("numpy.random"):
            _reseed_numpy(numpy_random)
        if ssl := sys.modules.get("ssl"):
            ssl.RAND_add(os.urandom(32), 32)


def _reseed_numpy(numpy_random: Any) -> None:
    # numpy.random.seed() discards the generator's seed sequence, which marks it
    # as the user's. Setting the state does not.
    bits = numpy_random.get_bit_generator()
    if isinstance(bits, numpy_random.MT19937) and bits.seed_seq is not None:
        key = memoryview(os.urandom(624 * 4)).cast("I").tolist()
        numpy_random.set_state(("MT19937", key, len(key)))
