"""Growing a rule list whose rows' mean beliefs say as much as they can of the backbone's."""

import dataclasses

import numpy as np
from scipy.special import entr

from jaxlogic.atoms import bits
from jaxlogic.inference.book import Book
from jaxlogic.inference.counter import distinct_rules
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.index import Rows
from jaxlogic.inference.predictor import Predictor

_ATOM_TOLL = 5e-6  # What each atom must gain, as a mean over all rows.
_ROUNDS = 4  # Of insertions. Between them, the list's own rules suggest further candidates.
_VARIED_RULES = 32
_MOST_SUMS = 1 << 23  # Of candidates by rules by classes, which bounds the memory and the time.


def _loss(sums: np.ndarray) -> np.ndarray:
    """From `[rows, targets, *beliefs]` sums along the first axis, the rows times their impurity."""
    if len(sums) == 3:
        return -np.square(sums[2]) / np.maximum(sums[0], 1)
    return entr(np.maximum(sums[2:], 0)).sum(axis=0) - entr(sums[0])


class _Growth:
    """A list in the making. A *cell* is the rows that take one of its rules.

    Attributes:
        rules: The list so far, without the empty rule.
        cells: Each row's position in it.
        totals: `[values, cells]`, the sums of each cell.
        shares: `[values, cells, candidates]`, the part of them that each candidate is true of.
    """

    def __init__(self, fitted: Fitted, candidates: np.ndarray, rows: Rows) -> None:
        self._fitted, self._atom_bits = fitted, bits.in_order(rows.truth)
        self._values = np.vstack([np.ones(len(rows.truth)), rows.targets, rows.beliefs.T]).astype(
            np.float32
        )
        self._falls = fitted.pool.directions.any()
        self.rules: list[np.ndarray] = []
        self.cells, self.totals = (
            np.zeros(len(rows.truth), int),
            self._values.sum(axis=1, keepdims=True, dtype=float),
        )
        self._offer(candidates)

    def _offer(self, candidates: np.ndarray) -> None:
        self.candidates, self._holds = candidates, self._truth(candidates)
        self.shares = self._sums(self._holds, np.arange(len(self.cells)))

    def _truth(self, rules: np.ndarray) -> np.ndarray:
        """`[rows, rules / 8]`, packed."""
        covers = np.bitwise_and.reduce(
            self._atom_bits[np.pad(rules, [(0, -len(rules) % 8), (0, 0)])], axis=1
        )
        return bits.to_row_bits(covers, np.arange(self._values.shape[1]))

    def _sums(self, holds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sums = np.zeros((*self.totals.shape, 8 * holds.shape[1]))
        for cell in np.unique(self.cells[rows]):
            own = rows[self.cells[rows] == cell]
            for part in np.array_split(own, 1 + len(own) // 2048):
                sums[:, cell] += self._values[:, part] @ bits.unpack(holds[part]).astype(np.float32)
        return sums

    def _rate(self, sums: np.ndarray) -> np.ndarray:
        """The smoothed share of the second class, or the mean target."""
        added = self._fitted.tuning.beta * self._fitted.target.outputs
        return (sums[1] + added * self.totals[1].sum() / self.totals[0].sum()) / (sums[0] + added)

    def _gains(self, shares: np.ndarray) -> np.ndarray:
        """`[places, candidates]`: what each gains by going in before each cell, if it may."""

        def from_here_on(values: np.ndarray) -> np.ndarray:
            return values[..., ::-1, :].cumsum(axis=-2)[..., ::-1, :]

        taken = from_here_on(shares)
        left = self.totals[..., None] - shares
        fewest = self._fitted.tuning.min_support
        gains = from_here_on(_loss(self.totals)[:, None] - _loss(left)) - _loss(taken)
        spoils, fits = left[0] < fewest, taken[0] >= fewest
        if self._falls:
            new = self._rate(taken)
            rest = self._rate(left)
            above = np.append(np.inf, self._rate(self.totals)[:-1])
            spoils[:-1] |= rest[:-1] < rest[1:]
            fits &= (above[:, None] >= new) & (new >= rest)
        return np.where(fits & (from_here_on(spoils) == 0), gains, -np.inf)

    def _best(self, rules: np.ndarray, shares: np.ndarray) -> tuple[float, int, np.ndarray]:
        # A short rule goes first, as it leaves room for an atom that parts its rows later.
        lengths = np.count_nonzero(rules, axis=1)
        gains = self._gains(shares)[:, : len(rules)] - _ATOM_TOLL * len(self.cells) * lengths
        gains /= np.sqrt(lengths)
        place, at = np.unravel_index(gains.argmax(), gains.shape)
        return float(gains[place, at]), int(place), rules[at]

    def _narrowed(self, rule: np.ndarray, atoms: np.ndarray) -> tuple[float, int, np.ndarray]:
        """`_best` of the rules that add one of these atoms."""
        sizes = self._fitted.pool.sizes
        if not len(fitting := atoms[sizes[atoms] <= len(rule) - sizes[rule].sum()]):
            return -np.inf, 0, rule
        longer = np.tile(rule, (len(fitting), 1))
        longer[:, rule.argmin()] = fitting
        return self._best(longer, self._sums(self._truth(longer), self._under(rule)))

    def vary(self, atoms: np.ndarray) -> None:
        """Adds the candidates that change or add one atom of the rules which take the most rows."""
        parents = [
            np.where(np.arange(len(self.rules[at])) == place, 0, self.rules[at])
            for at in np.argsort(-self.totals[0, :-1], kind="stable")[:_VARIED_RULES]
            for place in range(len(self.rules[at]))
        ]
        found = (self._narrowed(parent, atoms) for parent in distinct_rules(np.array(parents))[0])
        self._offer(np.vstack([self.candidates, *(rule for gain, _, rule in found if gain > 0)]))

    def insert(self, atoms: np.ndarray) -> bool:
        """Puts in the rule that gains most, narrowed by any of `atoms` that help. False if none gains."""
        gain, place, rule = self._best(self.candidates, self.shares)
        while gain > 0 and (better := self._narrowed(rule, atoms))[0] > gain:
            gain, place, rule = better
        if gain <= 0:
            return False
        rows = self._under(rule)
        rows = rows[self.cells[rows] >= place]
        shares = self._sums(self._holds, rows)
        totals = np.array(
            [
                np.bincount(self.cells[rows], line[rows], self.totals.shape[1])
                for line in self._values
            ]
        )
        self.shares = np.insert(self.shares - shares, place, shares.sum(axis=1), axis=1)
        self.totals = np.insert(self.totals - totals, place, totals.sum(axis=1), axis=1)
        self.cells += self.cells >= place
        self.cells[rows] = place
        self.rules.insert(place, rule)
        return True

    def _under(self, rule: np.ndarray) -> np.ndarray:
        return bits.covered(self._atom_bits, rule)


def _lean(atom_bits: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """The list without the atoms that keep out none of the training rows which reach their rule."""
    rules, left = rules.copy(), atom_bits[0]
    for rule in rules:
        covered = left & np.bitwise_and.reduce(atom_bits[rule])
        for at in np.flatnonzero(rule)[::-1]:
            rest = np.where(np.arange(len(rule)) == at, 0, rule)
            if np.array_equal(left & np.bitwise_and.reduce(atom_bits[rest]), covered):
                rule[at] = 0
        left = left & ~covered
    distinct, places = distinct_rules(rules)
    return distinct[places]


def first_rise(predictor: Predictor) -> int | None:
    """The position of the first rule of a list that states less than the next one, if any does."""
    assert predictor.book is not None
    (rises,) = np.nonzero(np.diff(predictor.stated(predictor.book.rules)[:, -1]) > 0)
    return int(rises[0]) if len(rises) else None


def grow_list(predictor: Predictor, candidates: np.ndarray, rows: Rows, most: int) -> np.ndarray:
    """At most `most` rules, from the top down. With directions, all point up and their rates fall."""
    fitted, directions = predictor.fitted, predictor.fitted.pool.directions
    candidates = candidates[np.isin(directions[candidates], (0, 1)).all(axis=1)]
    if not len(candidates):
        return candidates
    lengths = np.count_nonzero(candidates, axis=1)
    atoms = candidates[lengths == 1, 0][: 1024 * (not fitted.settings.atoms.rules)]
    room = max(_MOST_SUMS // ((most + 1) * (fitted.target.outputs + 2)), 256)
    growth = _Growth(fitted, candidates[np.argsort(lengths, kind="stable")[:room]], rows)
    for number in range(1, _ROUNDS + 1):
        if growth.rules:
            growth.vary(atoms)
        while len(growth.rules) < most * number / _ROUNDS and growth.insert(atoms):
            pass
    rules = np.array(growth.rules, np.int32).reshape(-1, candidates.shape[1])
    # The rates were judged on a sample, and must fall on all rows.
    while (
        directions.any()
        and (at := first_rise(Predictor(dataclasses.replace(fitted, book=Book.of(rules)))))
        is not None
    ):
        rules = np.delete(rules, at, axis=0)
    return _lean(fitted.index.atom_bits, rules)
