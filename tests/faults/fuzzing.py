"""Seeded damage. Every run of the suite tries the same few cases. To search for longer, and elsewhere:

FUZZ=100 FUZZ_SEED=7 .venv/bin/pytest --timeout 0 tests/faults/test_fuzz*.py
"""

import os
import random
from contextlib import contextmanager

FACTOR, SEED = float(os.environ.get("FUZZ", "1")), int(os.environ.get("FUZZ_SEED", "0"))
# None is an address, so that no damage can send the gateway anywhere.
ODD_TEXTS = ["", " ", "\0", "\n", "-1", "0", "9" * 30, "1e999", "²", "٣", "İ", "😀", "%", "{}", "[", "../", "a" * 3000]
ODD_VALUES = [None, True, 0, -1, 1.5, 2**63, -(2**70), 1e300, [], {}, [None], [[]], [{}], {"": {}}, *ODD_TEXTS]


def chances(count):
    return (random.Random(f"{SEED} {number}") for number in range(max(1, round(count * FACTOR))))


@contextmanager
def trying(case, *refusals):
    """Only these errors may come of it. Any other is shown with the case."""
    try:
        yield
    except refusals:
        pass
    except Exception as error:
        error.add_note(f"The case: {case!r}"[:3000])
        raise


def joined(chance, pieces, most=20):
    return "".join(chance.choices(pieces, k=chance.randint(1, most)))


def damaged(chance, data, pieces=()):
    """Text or bytes, with a few stretches cut out, repeated, moved or replaced."""
    odd = [*pieces, *ODD_TEXTS]
    if isinstance(data, bytes):
        odd = [*(piece.encode() for piece in odd), b"\xff" * 8, b"\0" * 4, chance.randbytes(1), chance.randbytes(4)]
    for _ in range(chance.choice([1, 1, 2, 5])):
        start, other, length = *(chance.randint(0, len(data)) for _ in range(2)), chance.choice([0, 1, 1, 4, 30])
        new = chance.choice(
            [data[:0], data[other : other + length], data[start : start + length] * 3, *chance.sample(odd, 3)]
        )
        data = data[:start] + new + data[start + chance.choice([length, len(new)]) :]
    return data


def altered(chance, value):
    """A copy of a JSON value, with one member at any depth left out or replaced."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        keeps_its_type = isinstance(value, str) and chance.random() < 0.6
        if keeps_its_type and "://" not in value and chance.random() < 0.5:
            return damaged(chance, value)
        return chance.choice(ODD_TEXTS if keeps_its_type else ODD_VALUES)
    copy = value.copy()
    keys = list(copy) if isinstance(copy, dict) else range(len(copy))
    [key] = chance.choices(keys, [len(repr(copy[key])) ** 0.7 for key in keys])
    if chance.random() < 0.1:
        del copy[key]
    else:
        copy[key] = altered(chance, copy[key])
    return copy


def cut_up(chance, data):
    cuts = sorted(chance.randint(0, len(data)) for _ in range(chance.choice([1, 3, len(data)])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True) if start < end]
