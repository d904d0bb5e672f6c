"""Mutate JSON values to simulate editing mistakes: a wrong type, a missing key, an empty or unusual value."""

import copy
import random

INVALID_VALUES = [None, 5, 0.5, True, "", "text", "a\nb", "[", [], ["a"], [None], [[]], [{}], {}, {"a": "b"}, {"a": {}}]


def _iterate_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from _iterate_paths(child, (*path, key))


def generate_mutations(original, count, seed=1):
    """Yield `count` copies of `original`, each with one value replaced or deleted."""
    rng, paths = random.Random(seed), list(_iterate_paths(original))
    for _ in range(count):
        *parents, key = rng.choice(paths)
        parent = result = copy.deepcopy(original)
        for parent_key in parents:
            parent = parent[parent_key]
        if rng.random() < 0.1:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(rng.choice(INVALID_VALUES))
        yield result
