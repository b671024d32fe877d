"""Growing a rule list, one insertion at a time, so that the rows of each rule have like beliefs."""

from dataclasses import replace

import numpy as np
from scipy.special import entr

from jaxlogic.atoms import bits
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.design import groups_in_cells
from jaxlogic.rules.balancing import balanced
from jaxlogic.rules.books import MOST_ATOMS, candidate_rules
from jaxlogic.rules.counter import distinct_rules
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.parts import Book
from jaxlogic.rules.sampling import random_slots

# As a mean over all rows. Without it, rounding would decide whether a rule that gains nothing goes in.
_LEAST_GAIN_PER_ATOM = 5e-6
# A gain is divided by the rule's length to this power. Short rules then go in first, and leave room
# for an atom that splits their rows later.
_LENGTH_POWER = 0.5
_ROUNDS = 4  # Between these rounds of insertions, the list's rules suggest more candidates.
_GROWING_ROWS = 49_152  # The most training rows on which a list is grown.
_VARIED_RULES = 32
_MOST_CHECKED = 200  # The best insertions whose groups are counted, before growth gives up.
_LEAST_WEIGHT = 1e-3  # Less than this in a cell is only rounding.
_MOST_SUMS = 1 << 23  # The most candidates times rules times classes, which bounds memory and time.


class _Growth:
    """A list in the making. A *cell* is the rows that take one of its rules.

    Attributes:
        rules: The list so far, without the empty rule.
        cells: Each row's position in it.
        totals: `[values, cells]`, the sums of each cell.
        shares: `[values, cells, candidates]`, the same sums over the rows that satisfy each candidate.
    """

    def __init__(
        self, fitted: Fitted, candidates: np.ndarray, rows: EncodedRows, slots: np.ndarray
    ) -> None:
        self._fitted, self._atom_bits = fitted, bits.in_order(rows.truth)
        index, ones = fitted.index, np.ones(len(slots))
        weighted = index.slot_weights[slots].astype(np.float32) * np.vstack(
            [ones, index.targets[slots], rows.beliefs.T]
        )
        # The plain number of rows comes last, and only if it differs from their weight.
        self._count_at = len(weighted) * index.design.is_weighted
        self._values = np.vstack([weighted, ones] if self._count_at else weighted).astype(
            np.float32
        )
        self._design = index.design.take(index.positions[slots])
        self._must_fall = fitted.pool.directions.any()
        self.rules: list[np.ndarray] = []
        self.cells, self.totals = (
            np.zeros(len(rows.truth), int),
            self._values.sum(axis=1, keepdims=True, dtype=float),
        )
        self._set_candidates(candidates)

    def _set_candidates(self, candidates: np.ndarray) -> None:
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
            members = rows[self.cells[rows] == cell]
            for part in np.array_split(members, 1 + len(members) // 2048):
                sums[:, cell] += self._values[:, part] @ bits.unpack(holds[part]).astype(np.float32)
        return sums

    def _loss(self, sums: np.ndarray) -> np.ndarray:
        """The loss of a cell's rows, but for a constant: their weight times their mean belief's impurity.

        Along its first axis, `sums` holds their weight, and the weighted sums of targets and beliefs.
        """
        if (outputs := self._fitted.target.outputs) > 1:
            return entr(np.maximum(sums[2 : 2 + outputs], 0)).sum(axis=0) - entr(sums[0].clip(0))
        rows, deviance = np.maximum(sums[0], _LEAST_WEIGHT), self._fitted.target.deviance
        believed = sums[2] / rows
        loss = rows * deviance.impurity(believed)
        if deviance.is_for_amounts:
            # One huge amount can lift a small cell's figure far above what is believed of its rows.
            loss += rows * deviance(believed, np.maximum(sums[1] / rows, believed))
        return loss

    def _rate(self, sums: np.ndarray) -> np.ndarray:
        """The smoothed share of the second class, or the mean target."""
        added = self._fitted.tuning.beta * self._fitted.target.outputs
        return (sums[1] + added * self.totals[1].sum() / self.totals[0].sum()) / (sums[0] + added)

    def _gains(self, shares: np.ndarray) -> np.ndarray:
        """`[places, candidates]`: what each candidate gains by going in before each cell.

        It is -inf where the new rule or a later one would lack support, or where a monotone
        list's predictions would stop falling.
        """

        def from_here_on(values: np.ndarray) -> np.ndarray:
            return values[..., ::-1, :].cumsum(axis=-2)[..., ::-1, :]

        taken = from_here_on(shares)
        left = self.totals[..., None] - shares
        fewest = self._fitted.tuning.min_support
        gains = from_here_on(self._loss(self.totals)[:, None] - self._loss(left)) - self._loss(
            taken
        )
        harms, fits = left[self._count_at] < fewest, taken[self._count_at] >= fewest
        if self._must_fall:
            new = self._rate(taken)
            rest = self._rate(left)
            above = np.append(np.inf, self._rate(self.totals)[:-1])
            harms[:-1] |= rest[:-1] < rest[1:]
            fits &= (above[:, None] >= new) & (new >= rest)
        return np.where(fits & (from_here_on(harms) == 0), gains, -np.inf)

    def _leaves_enough_groups(self, place: int, rule: np.ndarray) -> bool:
        """Whether every cell would have `min_groups` if the rule went in at this place."""
        cells, taken = self.cells + (self.cells >= place), self._under(rule)
        cells[taken[self.cells[taken] >= place]] = place
        groups = groups_in_cells(self._design, cells, len(self.rules) + 2)
        return bool((groups >= self._fitted.tuning.min_groups).all())

    def _best(self, rules: np.ndarray, shares: np.ndarray) -> tuple[float, int, np.ndarray]:
        lengths = np.count_nonzero(rules, axis=1)
        gains = (
            self._gains(shares)[:, : len(rules)] - _LEAST_GAIN_PER_ATOM * len(self.cells) * lengths
        )
        gains /= lengths**_LENGTH_POWER
        for _ in range(_MOST_CHECKED):
            place, at = map(int, np.unravel_index(gains.argmax(), gains.shape))
            is_checked = self._fitted.counts_groups and gains[place, at] > 0
            if not is_checked or self._leaves_enough_groups(place, rules[at]):
                return float(gains[place, at]), place, rules[at]
            gains[place, at] = -np.inf
        return -np.inf, 0, rules[0]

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
        self._set_candidates(
            np.vstack([self.candidates, *(rule for gain, _, rule in found if gain > 0)])
        )

    def insert(self, atoms: np.ndarray) -> bool:
        """Inserts the best candidate, with any of `atoms` that improve it. False if no candidate gains."""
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


def grow_list(
    fitted: Fitted, candidates: np.ndarray, rows: EncodedRows, slots: np.ndarray
) -> np.ndarray:
    """The rules from the top down, without the empty one, as they suit the training rows in `slots`."""
    directions, most = fitted.pool.directions, (fitted.settings.max_rules or 1) - 1
    candidates = candidates[np.isin(directions[candidates], (0, 1)).all(axis=1)]
    if not len(candidates):
        return candidates
    lengths = np.count_nonzero(candidates, axis=1)
    atoms = candidates[lengths == 1, 0][: 0 if fitted.settings.atoms.rules else MOST_ATOMS]
    room = max(_MOST_SUMS // ((most + 1) * (fitted.target.outputs + 2)), 256)
    growth = _Growth(fitted, candidates[np.argsort(lengths, kind="stable")[:room]], rows, slots)
    for number in range(1, _ROUNDS + 1):
        if growth.rules:
            growth.vary(atoms)
        while len(growth.rules) < most * number / _ROUNDS and growth.insert(atoms):
            pass
    return np.array(growth.rules, np.int32).reshape(-1, candidates.shape[1])


def _lean(atom_bits: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """The list without the atoms that remove none of the training rows that reach their rule."""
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


def first_rise(fitted: Fitted) -> int | None:
    """The position of the first rule of a list that predicts less than the next one, if any does."""
    assert fitted.book is not None
    (rises,) = np.nonzero(np.diff(fitted.figures(fitted.book.rules)[:, -1]) > 0)
    return int(rises[0]) if len(rises) else None


def with_list(fitted: Fitted) -> Fitted:
    """The model with a new, balanced list.

    With monotone columns, every atom must support the higher outcome, and the predictions must
    decrease down the list.
    """
    slots = random_slots(fitted, _GROWING_ROWS)
    rows = fitted.stored_rows(slots)
    rules = grow_list(
        fitted, candidate_rules(fitted, fitted.context, rows, with_singles=True), rows, slots
    )
    # The predictions decrease on the sample that the list was grown on. Delete rules until they
    # also decrease when counted on all rows.
    while fitted.pool.directions.any():
        if (at := first_rise(replace(fitted, whole_book=Book.of(rules)))) is None:
            break
        rules = np.delete(rules, at, axis=0)
    return balanced(replace(fitted, whole_book=Book.of(_lean(fitted.index.atom_bits, rules))))
