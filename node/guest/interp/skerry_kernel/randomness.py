"""Gives each clone of a snapshot random generators of its own.

A generator that the user has seeded is left alone. Its state does not show where it came from, so
the ways in are watched from the start. A Jupyter kernel runs this file by itself, so it imports
nothing of ours.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib.util
import os
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from typing import Any


class Generators:
    """All of an interpreter's. Make only one."""

    def __init__(self) -> None:
        self._libraries: list[_Standard | _NumPy | _Torch] = [_Standard()]
        AfterImport("numpy.random", lambda module: self._libraries.append(_NumPy(module)))
        AfterImport("torch", lambda module: self._libraries.append(_Torch(module)))

    def reseed(self) -> None:
        for library in self._libraries:
            library.reseed()
        if ssl := sys.modules.get("ssl"):
            ssl.RAND_add(os.urandom(32), 32)


class AfterImport:
    """Calls a function with a module, once that has been imported."""

    def __init__(self, name: str, then: Callable[[Any], None]) -> None:
        self._name = name
        self._then = then
        self._searching = False
        if name in sys.modules:
            self._call(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            self._watch(spec.loader)
        return spec

    def _watch(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            if module.__name__ == self._name and self in sys.meta_path:
                # Not in place, since another thread may be going through the list.
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
                self._call(module)

        loader.exec_module = exec_module

    def _call(self, module: Any) -> None:
        with suppress(AttributeError):  # a module of the user's own may have that name
            self._then(module)


class _Unchosen:
    """The seeds and states that came from the kernel's randomness, and not from the user.

    They are known by identity. So one that is put back or copied still counts, and the same value
    does not once the user has typed it or loaded it from a file.
    """

    _MIN_LIMIT = 64

    def __init__(self) -> None:
        self._values: dict[int, Any] = {}
        self._limit = self._MIN_LIMIT
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._unlock)

    def _unlock(self) -> None:
        self._lock = threading.RLock()

    def __contains__(self, value: object) -> bool:
        return id(value) in self._values

    def add(self, value: Any) -> Any:
        with self._lock:
            if len(self._values) >= self._limit:
                self._forget_unused()
            self._values[id(value)] = value
        return value

    def in_use(self) -> list[Any]:
        with self._lock:
            self._forget_unused()
            return list(self._values.values())

    def _forget_unused(self) -> None:
        # Numbers and tuples have no weak references. Key 0 shows the count of one that only we hold.
        self._values[0] = object()
        counts = {key: sys.getrefcount(self._values[key]) for key in list(self._values)}
        for key, count in counts.items():
            if count <= counts[0]:
                del self._values[key]
        self._limit = max(self._MIN_LIMIT, 2 * len(self._values))


class _Standard:
    """The instances of random.Random and its subclasses, with the module's own."""

    def __init__(self) -> None:
        self._unseeded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._states = _Unchosen()
        self._watch(random.Random)
        self._watch_subclasses(random.Random)
        shared = random.seed.__self__  # type: ignore[attr-defined]
        self._mark(shared, unseeded=True)
        for name in "seed", "getstate", "setstate":
            setattr(random, name, getattr(shared, name))

    def _mark(self, generator: Any, unseeded: bool) -> None:
        if unseeded:
            self._unseeded[id(generator)] = generator
        else:
            self._unseeded.pop(id(generator), None)

    def _watch_subclasses(self, base: Any) -> None:
        prepare = vars(base)["__init_subclass__"].__func__

        def init_subclass(cls: type, /, **options: Any) -> None:
            prepare(cls, **options)
            self._watch(cls)

        base.__init_subclass__ = classmethod(init_subclass)

    def _watch(self, cls: type) -> None:
        # Each marks before it calls on, so that what a subclass tells its base has the last word.
        def seed(generator: Any, *args: Any, **options: Any) -> Any:
            given = [*args[:1], *(value for name, value in options.items() if name != "version")]
            self._mark(generator, unseeded=all(value is None for value in given))
            return own["seed"](generator, *args, **options)

        def getstate(generator: Any, *args: Any, **options: Any) -> Any:
            state = own["getstate"](generator, *args, **options)
            return self._states.add(state) if id(generator) in self._unseeded else state

        def setstate(generator: Any, state: Any, *args: Any, **options: Any) -> Any:
            self._mark(generator, unseeded=state in self._states)
            return own["setstate"](generator, state, *args, **options)

        own = dict(vars(cls))
        for watched in seed, getstate, setstate:
            name = watched.__name__
            if isinstance(own.get(name), type(watched)):
                setattr(cls, name, functools.wraps(own[name])(watched))

    def reseed(self) -> None:
        for reference in self._unseeded.valuerefs():
            generator = reference()
            if generator is not None:
                with suppress(Exception):  # a subclass's fault must not fail the next cell
                    generator.seed()


class _NumPy:
    """The module's own generator, and all that come from a SeedSequence that was given no entropy.

    That is what default_rng(), RandomState() and each BitGenerator make when they get no seed.
    """

    def __init__(self, module: Any) -> None:
        self._module = module
        self._entropies = _Unchosen()
        self._states = _Unchosen()
        self._shared = module.mtrand._rand
        self._first_sequence = self._shared._bit_generator._seed_seq
        # None until the user calls seed or set_state.
        self._shared_is_unseeded: bool | None = None
        self._draw = module.bit_generator.randbits
        module.bit_generator.randbits = self._new_entropy
        self._watch_shared()

    def _new_entropy(self, bits: int) -> Any:
        return self._entropies.add(self._draw(bits))

    def _watch_shared(self) -> None:
        def seed(seed: Any = None) -> None:
            own["seed"](seed)
            self._shared_is_unseeded = seed is None

        def get_state(legacy: bool = True) -> Any:
            state = own["get_state"](legacy)
            return self._states.add(state) if self._may_reseed_shared() else state

        def set_state(state: Any) -> None:
            own["set_state"](state)
            self._shared_is_unseeded = state in self._states

        own = dict(vars(self._module))
        for watched in seed, get_state, set_state:
            name = watched.__name__
            functools.update_wrapper(watched, own[name])
            watched.__module__, watched.__qualname__ = self._module.__name__, name  # for pickle
            setattr(self._module, name, watched)

    def _may_reseed_shared(self) -> bool:
        bits = self._shared._bit_generator
        if not isinstance(bits, self._module.MT19937):
            return False  # the user has put in another, which is found like the rest
        if self._shared_is_unseeded is not None:
            return self._shared_is_unseeded
        return bits._seed_seq is self._first_sequence  # seeding it in any way discards that

    def reseed(self) -> None:
        if self._may_reseed_shared():
            key = memoryview(os.urandom(624 * 4)).cast("I").tolist()
            self._shared.set_state(("MT19937", key, len(key)))

        module = self._module
        sequences = _holders(module.SeedSequence, self._entropies.in_use(), "entropy")
        generators = self._without_foreign(_holders(module.BitGenerator, sequences, "_seed_seq"))
        self._reseed_sequences(sequences)
        for bits in generators:
            bits.state = type(bits)(bits._seed_seq).state
        for legacy in _holders(module.RandomState, generators, "_bit_generator"):
            # It keeps every second normal deviate for the next call.
            legacy.set_state({**legacy.get_state(legacy=False), "has_gauss": 0})

    def _reseed_sequences(self, sequences: list[Any]) -> None:
        replacements: dict[int, int] = {}  # a family shares its entropy
        for sequence in sequences:
            if sequence.entropy not in replacements:
                replacements[sequence.entropy] = self._new_entropy(32 * sequence.pool_size)
            sequence.__init__(**{**sequence.state, "entropy": replacements[sequence.entropy]})

    @staticmethod
    def _without_foreign(generators: list[Any]) -> list[Any]:
        """Leaves out those that were given the state of a seeded one, where the state shows that."""

        def stream_of(bits: Any) -> str:
            state = bits.state["state"]  # PCG's increment and Philox's key stay as they were seeded
            return str(state["key"] if "counter" in state else state.get("inc"))

        streams = {}
        unseeded = set()
        for bits in generators:
            with suppress(Exception):  # another package's kind may be made in another way
                unseeded.add(stream_of(type(bits)(bits._seed_seq)))
                streams[bits] = stream_of(bits)
        return [bits for bits, stream in streams.items() if stream in unseeded]


def _holders(kind: type, held: list[Any], attribute: str) -> list[Any]:
    """Returns the objects of a kind that have one of held in an attribute."""
    if not held:
        return []
    # get_referrers writes to no object, so the clone goes on sharing their pages. But its time
    # grows with the number that it looks for.
    candidates = gc.get_referrers(*held) if len(held) <= 16 else gc.get_objects()
    wanted = set(map(id, held))
    return [
        candidate
        for candidate in candidates
        if issubclass(type(candidate), kind) and id(getattr(candidate, attribute)) in wanted
    ]


class _Torch:
    """The default generator and each torch.Generator. They remember the seed that they began with."""

    def __init__(self, module: Any) -> None:
        self._default = module.default_generator
        self._kind = module.Generator
        self._unchosen = {self._default.initial_seed(), self._kind().initial_seed()}
        own_seed = self._kind.seed

        @functools.wraps(own_seed)
        def seed(generator: Any) -> Any:
            drawn = own_seed(generator)
            self._unchosen.add(drawn)
            return drawn

        # The class is written in C, and takes no assignment.
        gc.get_referents(vars(self._kind))[0]["seed"] = seed
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(self._kind))

    def reseed(self) -> None:
        for generator in {self._default, *_instances(self._kind)}:
            if generator.initial_seed() in self._unchosen:
                generator.seed()


def _instances(kind: type) -> Iterator[Any]:
    """Finds those of a class that the collector does not list, through what holds them."""
    holders = gc.get_objects()
    while holders:
        batch = holders[-1000:]
        del holders[-1000:]
        for held in gc.get_referents(*batch):
            if issubclass(type(held), kind):
                yield held
            elif type(held) in (dict, tuple) and not gc.is_tracked(held):
                holders.append(held)
