"""Pairs the sentences of a text and its translation by their lengths alone, after Gale and Church (1993)."""

from itertools import accumulate

import numpy as np

BEADS = {(1, 1): 0.89, (2, 1): 0.045, (1, 2): 0.045, (2, 2): 0.011, (3, 1): 0.002, (1, 3): 0.002}
"""So many lines of the text go with so many of the translation, so often."""
VARIANCE = 6.8
"""Of the difference in length, for each character."""
LEFT_OUT = 7.0
"""The cost of a line that the other side lacks."""


def beads(first: list[str], second: list[str]) -> list[tuple[range, range]]:
    """The likeliest way to cut both into stretches of lines that say the same."""
    ends = np.array([0, *accumulate(map(len, first))], float)
    other_ends = np.array([0, *accumulate(map(len, second))], float)
    other_ends *= ends[-1] / other_ends[-1]
    shapes = [*BEADS, (1, 0), (0, 1)]
    skipping = LEFT_OUT * np.arange(len(other_ends))
    costs = [skipping]
    choices = np.full((len(ends), len(other_ends)), len(shapes) - 1, np.int8)
    for i in range(1, len(ends)):
        ways = np.full((len(shapes), len(other_ends)), np.inf)
        for way, ((ours, theirs), share) in zip(ways, BEADS.items(), strict=False):
            if ours <= i:
                length, other = ends[i] - ends[i - ours], other_ends[theirs:] - other_ends[:-theirs]
                way[theirs:] = costs[-ours][:-theirs] + (length - other) ** 2 / (VARIANCE * (length + other))
                way -= np.log(share)
        ways[-2] = costs[-1] + LEFT_OUT
        ways[-1, 1:] = np.minimum.accumulate(ways.min(0) - skipping)[:-1] + skipping[1:]
        choices[i] = ways.argmin(0)
        costs = [*costs[-2:], ways.min(0)]
    found, i, j = [], len(first), len(second)
    while i or j:
        ours, theirs = shapes[choices[i, j]]
        found.append((range(i - ours, i), range(j - theirs, j)))
        i, j = i - ours, j - theirs
    return found[::-1]


def sure_pairs(first: list[str], second: list[str]) -> list[tuple[str, str]]:
    """The lines that go one to one, between others that do. Mistakes gather around the other beads."""
    found = beads(first, second)
    single = [len(ours) == len(theirs) == 1 for ours, theirs in found]
    return [
        (first[ours[0]], second[theirs[0]])
        for place, (ours, theirs) in enumerate(found)
        if all(single[max(place - 1, 0) : place + 2])
    ]
