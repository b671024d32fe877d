"""Slices: rules under which a number is unusually high, found on half the rows and confirmed on the rest."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax.sharding import Mesh
from jaxtyping import Array
from scipy import special

from jaxlogic.analysis.exports import sql_frame, write_sql_table
from jaxlogic.analysis.sql import SqlWriter, check_dialect
from jaxlogic.atoms import bits
from jaxlogic.atoms.discovery import discover_atoms, find_min_support
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config.changes import flatten, make_settings
from jaxlogic.config.settings import Settings
from jaxlogic.data.design import Design, as_weights
from jaxlogic.data.frames import ColumnLike, InMemory, TableLike, as_frame, text_names
from jaxlogic.data.kinds import Declared, left_out_notes
from jaxlogic.data.schema import Schema
from jaxlogic.data.splits import sample_rows
from jaxlogic.data.table import Name, Table, plain
from jaxlogic.data.training_set import Labelled, TrainingSet, prepare_rows, read_labelled
from jaxlogic.errors import InputError, check_alpha, listing, unknown_name, warn_all
from jaxlogic.functional import count_by_class
from jaxlogic.functional.kernels import WORD
from jaxlogic.models.base import Folder
from jaxlogic.rules.index import sorted_slots
from jaxlogic.runtime import AXIS, check_process, make_mesh, place

Rule = tuple[int, ...]  # Atom indices in rising order, without padding.
_BEAM_WIDTH = 12
# Rows are sorted into this many bins of their residuals. A rule's count in each bin then gives the sum of
# its residuals: exactly for a few distinct values, and otherwise closely enough to steer a search.
_BINS = 16

# A value is an outlier if it lies beyond the most extreme of this share of the values by so many times
# their distance from the median.
_TAIL_SHARE, _FENCE = 0.005, 3


def _bins_of(values: np.ndarray) -> np.ndarray:
    """Bins from the lowest value up: half of them of equal width, and half with equal numbers of rows."""
    shares = np.arange(1, _BINS // 2) / (_BINS // 2)
    low, high = np.quantile(values, [0.001, 0.999])
    edges = np.unique([*np.quantile(values, shares), *(low + shares * (high - low)), values.mean()])
    return np.searchsorted(edges, values)


@dataclass(frozen=True)
class SliceSearch:
    """Finds the rule whose rows have the most significant excess.

    Attributes:
        pool: The atoms.
        truth: Their packed truths on the rows that are searched.
        residuals: Each row's value less what is expected of it, times its weight. They add up to 0.
        max_length: The most atoms in a rule.
        min_rows: The fewest of these rows under a rule.
        group_effect: How many rows are worth one independent row.
        mesh: The devices that share the rows; None for one.
    """

    pool: AtomPool
    truth: np.ndarray
    residuals: np.ndarray
    max_length: int
    min_rows: int
    group_effect: float
    mesh: Mesh | None

    @cached_property
    def _bins(self) -> np.ndarray:
        return _bins_of(self.residuals)

    @cached_property
    def _packed(self) -> tuple[Array, Array]:
        """The truth table and each word's bin. Its size does not depend on the residuals."""
        words = len(self.truth) // WORD + _BINS + 1
        words += -words % (self.mesh.size if self.mesh else 1)
        slots, word_bins = sorted_slots(self.residuals[:, None], self._bins, 1, words)
        atom_bits = bits.to_atom_bits(self.truth, slots)
        return place(atom_bits, self.mesh, None, AXIS), place(word_bins, self.mesh, AXIS)

    @cached_property
    def _moments(self) -> np.ndarray:
        """`[bins, 3]`: 1, and the mean and mean square of each bin's residuals in standard deviations."""
        scaled = self.residuals / self.residuals.std()
        sums = np.column_stack([np.bincount(self._bins, scaled**n, _BINS) for n in range(3)])
        return sums / sums[:, :1].clip(1)

    @cached_property
    def _atom_cost(self) -> float:
        """About the largest gain in a squared z-score that the best of all atoms gets by chance."""
        return 2 * float(np.log(len(self.pool) + 1))

    def _extensions(self, rule: Rule) -> np.ndarray:
        """The score of the rule with each further atom: its squared z-score, less its atoms' costs."""
        rules = np.zeros((self.pool.width, self.max_length), np.int32)
        rules[:, : len(rule)], rules[:, -1] = rule, np.arange(self.pool.width)
        atom_bits, word_bins = self._packed
        counts = np.asarray(count_by_class(atom_bits, place(rules, self.mesh), word_bins, _BINS))
        rows, sums, squares = (counts @ self._moments).T
        # Where residuals vary more than usual, so does the gain that a further atom gets by chance.
        variance = (squares / rows.clip(1) - np.square(sums / rows.clip(1))).clip(1)
        costs = self._atom_cost * (1 + len(rule) * variance * self.group_effect)
        scores = sums.clip(0) ** 2 / (rows * (1 - rows / len(self.truth))).clip(1) - costs
        return np.where((self.min_rows <= rows) & (rows < rows[0]), scores.round(6), -np.inf)

    def _grown(self, rules: Sequence[Rule]) -> dict[Rule, float]:
        """The best extensions of some rules. Of those that differ only in their cuts, one is kept."""
        scores = np.array([self._extensions(rule) for rule in rules])
        best: dict[frozenset[object], tuple[Rule, float]] = {}
        order = np.argsort(-scores, axis=None, kind="stable")
        for parent, atom in zip(*np.unravel_index(order, scores.shape), strict=True):
            if len(best) == _BEAM_WIDTH or scores[parent, atom] == -np.inf:
                break
            rule = tuple(sorted((*rules[parent], int(atom))))
            tests = frozenset(
                (a.column, a.op) if a.op in (">=", "<") else a for a in self.pool.rule(rule)
            )
            best.setdefault(tests, (rule, float(scores[parent, atom])))
        return dict(best.values())

    def improved(self, rule: Rule, score: float = -np.inf) -> tuple[Rule, float]:
        """Replaces or adds one atom at a time, for as long as that raises the rule's score."""
        while True:
            shorter = [rule[:at] + rule[at + 1 :] for at in range(len(rule))]
            found = self._grown(shorter + [rule] * (len(rule) < self.max_length))
            best = next(iter(found), rule)
            if found.get(best, -np.inf) <= score:
                return rule, score
            rule, score = best, found[best]

    def best(self) -> Rule | None:
        """The best rule found; None if none is better than chance would give."""
        beam: dict[Rule, float] = {(): -np.inf}
        scores = dict(beam)
        for _ in range(self.max_length):
            beam = self._grown(list(beam)) if beam else beam
            scores |= beam
        first = max(scores, key=scores.__getitem__)
        rule, score = self.improved(first, scores[first])
        return rule if score > 0 else None


def within_fences(values: np.ndarray) -> np.ndarray:
    """The values with their outliers clipped, so that a few rows cannot make up all the variance.

    >>> float(within_fences(np.append(np.arange(1000.0) % 3, 9999)).max())
    5.0
    """
    low = np.quantile(values, _TAIL_SHARE, method="higher")
    high, middle = np.quantile(values, 1 - _TAIL_SHARE, method="lower"), np.median(values)
    # Where nearly all values are equal, the others are the very events that are looked for.
    reach = _FENCE * max(high - middle, middle - low) or np.inf
    return values.clip(low - reach, high + reach)


@dataclass(frozen=True)
class Excess:
    """Some rows' values. Each slice is taken to add an amount of its own to the rows that are in it.

    Slices are given as masks of these rows.
    """

    values: np.ndarray
    design: Design

    def _left_by(self, slices: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
        """The residuals of a weighted least-squares fit of the values on the slices."""
        terms = np.array([np.ones(len(values), bool), *slices], np.float64)
        weighted = terms * self.design.relative
        return values - np.linalg.lstsq(weighted @ terms.T, weighted @ values, 1e-10)[0] @ terms

    def residuals(self, slices: Sequence[np.ndarray]) -> np.ndarray:
        """What the slices leave of each row's value, times its weight."""
        left = self._left_by(slices, self.values)
        return self.design.relative * np.where(np.abs(left) > 1e-9 * self.values.std(), left, 0)

    def share(self, members: np.ndarray, earlier: Sequence[np.ndarray]) -> float:
        """The excess that earlier slices leave in this one, as a share of all that lies above the mean."""
        return float(self.residuals(earlier)[members].sum() / self.residuals([]).clip(0).sum())

    def p_value(self, members: np.ndarray, others: Sequence[np.ndarray]) -> float:
        """The one-sided p-value of a score test that this slice adds to what the others give.

        Its variance is the larger of two estimates. The cluster-robust one is too small where a slice's
        values happen to be all alike, and the pooled one where they vary more than the others.
        """
        residuals = self.residuals(others)
        contrast = self._left_by(others, members.astype(np.float64))
        groups = np.arange(len(contrast)) if self.design.groups is None else self.design.groups
        robust = np.square(np.bincount(groups, contrast * residuals)).sum()
        weighted, correlation = self.design.relative * contrast, self.design.correlation
        pairs = correlation * np.square(np.bincount(groups, weighted)).sum()
        pairs += (1 - correlation) * np.square(weighted).sum()
        pooled = pairs * np.square(residuals).sum() / np.square(self.design.relative).sum()
        if np.abs(contrast).max() < 1e-6 or not pooled:
            return 1.0
        freedom = max(np.count_nonzero(np.bincount(groups, members)) - 1, 1)
        return float(special.stdtr(freedom, -(contrast @ residuals) / np.sqrt(max(robust, pooled))))


COLUMNS = (
    "rule",
    "atoms",
    "rows",
    "mean",
    "others_mean",
    "confirmed_mean",
    "share_of_excess",
    "p_value",
    "sql",
    "members",
)
MOST_SLICES = 100
_FEWEST_ROWS = 20
_MOST_SEARCHED_ROWS = 131_072
_SETTINGS = {"max_length": 3, "validation_share": 0.5, "loss": "squared"}


class SliceOptions(NamedTuple):
    """The arguments of `slices` that say what is wanted."""

    settings: Settings = make_settings(_SETTINGS)
    direction: Literal["high", "low"] = "high"
    max_slices: int = 10
    alpha: float = 0.05
    dialect: str = "sqlite"
    sql_table: Folder | None = None


def _numbers(values: ColumnLike, rows: int) -> np.ndarray:
    """Checks the user's values, and returns them in float64, with NaN for those that are missing."""
    if isinstance(values, str):
        raise InputError(
            f"values must hold a number for each row. Pass the column, not {values!r}."
        )
    array = np.asarray(values)
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"values has the shape {array.shape}, but X has {rows:,} rows. Pass one number for each row."
        )
    series = pd.Series(array.reshape(rows)).infer_objects()
    if array.dtype.kind not in "biuf" and not all(
        isinstance(value, numbers.Real | np.bool_) for value in series.dropna()
    ):
        raise InputError(
            f"values must hold numbers or booleans, but has {listing(map(plain, series.unique()[:4]))}. "
            "For the errors of a classifier, pass `predictions != y`."
        )
    found = series.to_numpy(np.float64, na_value=np.nan)
    if np.isinf(found).any():
        raise InputError(
            f"values is infinite in {np.isinf(found).sum():,} row(s), first in row "
            f"{np.isinf(found).argmax():,} (counting from 0). Clip them, or make them NaN to leave them out."
        )
    return found


def _candidates(
    data: TrainingSet, pool: AtomPool, table: Table, excess: Excess, options: SliceOptions
) -> list[Rule]:
    """Finds rules on the searched rows, each for the excess that the earlier ones leave."""
    settings, truth = options.settings, pool.evaluate(table)
    design = replace(excess.design, weights=None)
    min_rows = -(-find_min_support(data, settings) // 2)
    mesh, atom_bits = make_mesh(jax.local_devices(), settings.devices), bits.in_order(truth)

    def left_by(rules: Sequence[Rule]) -> np.ndarray:
        members = [
            bits.unpack(np.bitwise_and.reduce(atom_bits[[*rule]]))[: len(table)] for rule in rules
        ]
        return excess.residuals(members)

    def search_beside(rules: Sequence[Rule]) -> SliceSearch | None:
        if not (residuals := left_by(rules)).any():
            return None
        return SliceSearch(
            pool, truth, residuals, settings.max_length, min_rows, design.effect, mesh
        )

    rules: list[Rule] = []
    while len(rules) < options.max_slices and (search := search_beside(rules)):
        if (rule := search.best()) is None:
            break
        rules.append(rule)
    # An early rule may have bent its cuts towards excess that a later one now accounts for.
    for at, rule in enumerate(rules[:-1]):
        if search := search_beside(rules[:at] + rules[at + 1 :]):
            changed = [*rules[:at], search.improved(rule)[0], *rules[at + 1 :]]
            # The others may only have taken over part of its rows, and then the change explains no more.
            before, after = (
                np.square(left_by(own)) @ (1 / excess.design.relative) for own in (rules, changed)
            )
            rules = changed if after < (1 - 1e-6) * before else rules
    return list(dict.fromkeys(rules))


def _confirmed(
    members: Mapping[Rule, np.ndarray], excess: Excess, options: SliceOptions
) -> dict[Rule, float]:
    """The adjusted p-values of the rules that each add to all the others. The least certain go first."""
    kept = dict(members)
    while kept:
        p_values = {
            rule: options.max_slices * excess.p_value(own, [kept[r] for r in kept if r != rule])
            for rule, own in kept.items()
        }
        if p_values[worst := max(reversed(kept), key=p_values.__getitem__)] < options.alpha:
            return p_values
        del kept[worst]
    return {}


def _worst_first(members: Mapping[Rule, np.ndarray], excess: Excess) -> dict[Rule, float]:
    """Each rule's share of the excess, where the rule that accounts for most of what is left goes next."""
    shares: dict[Rule, float] = {}
    while rest := [rule for rule in members if rule not in shares]:
        earlier = [members[rule] for rule in shares]
        found = {rule: round(excess.share(members[rule], earlier), 12) for rule in rest}
        rule = max(found, key=found.__getitem__)
        shares[rule] = found[rule]
    return dict(sorted(shares.items(), key=lambda pair: -pair[1]))


def _members(pool: AtomPool, rules: Sequence[Rule], table: Table) -> dict[Rule, np.ndarray]:
    """Marks each rule's rows. Only the atoms of these rules are evaluated."""
    used = AtomPool.of((atom for rule in rules for atom in pool.rule(rule)), pool.schema, pool.code)
    truth = bits.unpack(used.evaluate(table))
    places = {rule: [used.places[atom] for atom in pool.rule(rule)] for rule in rules}
    return {rule: np.asarray(truth[:, own].all(axis=1)) for rule, own in places.items()}


def find_slices(data: TrainingSet, values: np.ndarray, options: SliceOptions) -> pd.DataFrame:
    """The result of `slices`, for prepared rows whose held-out half confirms."""
    pool, sign = (
        discover_atoms(data, options.settings, {}),
        1 if options.direction == "high" else -1,
    )
    table = data.schema.read(data.corpus.take(np.arange(len(values))))
    if options.sql_table is not None:
        write_sql_table(options.sql_table, "data", sql_frame(table, data.schema))

    fenced = within_fences(values)

    def excess_of(rows: np.ndarray | slice) -> Excess:
        return Excess(sign * fenced[rows], data.design.take(rows))

    searched, seed = np.flatnonzero(~data.held), options.settings.random_state
    searched = searched[sample_rows(np.zeros(len(searched), int), _MOST_SEARCHED_ROWS, seed)]
    rules = _candidates(data, pool, table.take(searched), excess_of(searched), options)
    members, whole = _members(pool, rules, table), excess_of(slice(None))
    held = {rule: own[data.held] for rule, own in members.items()}
    p_values = _confirmed(held, excess_of(data.held), options)
    writer, lines = SqlWriter(pool.schema, options.dialect), []
    positions = np.arange(len(values)) if data.design.kept_rows is None else data.design.kept_rows
    for rule, share in _worst_first({rule: members[rule] for rule in p_values}, whole).items():
        own, atoms = members[rule], pool.rule(rule)
        means = [
            float(np.average(values[rows], weights=whole.design.relative[rows]))
            for rows in (own, ~own, own & data.held)
        ]
        # A rule can add to the others and yet lie below the mean, as the exception to one of them.
        if share > 0 and whole.residuals([])[own].sum() > 0:
            described = pool.text(rule), [atom.to_record() for atom in atoms], int(own.sum())
            rest = share, p_values[rule], writer.condition(atoms), positions[own]
            lines.append((*described, *means, *rest))
    return pd.DataFrame(lines, columns=COLUMNS)


def prepared(
    rows: Labelled, options: SliceOptions, columns: Schema | Declared
) -> TrainingSet | str:
    """The rows, with half of them held out; or else why they can have no slice."""
    if len(rows.values) < _FEWEST_ROWS:
        return f"{len(rows.values):,} row(s) are too few to find a slice and confirm it. Pass more."
    if np.ptp(rows.values) == 0:
        return f"The values are {rows.values[0]:g} in every row, so no slice can differ from the others."
    rows = rows._replace(values=within_fences(rows.values))
    return prepare_rows(rows, options.settings, owner="slices", task="regression", columns=columns)


def _checked_options(options: SliceOptions) -> SliceOptions:
    if options.direction not in ("high", "low"):
        raise unknown_name("direction", options.direction, ["high", "low"])
    check_dialect(options.dialect)
    count = options.max_slices
    if not (isinstance(count, numbers.Integral) and 1 <= count <= MOST_SLICES):
        raise InputError(
            f"max_slices must be a whole number from 1 to {MOST_SLICES}, not {count!r}."
        )
    check_alpha(options.alpha)
    if not options.settings.validation_share:
        raise InputError("Slices are confirmed on held-out rows. Set validation_share above 0.")
    return options


def slices(
    X: TableLike,
    values: ColumnLike,
    *,
    groups: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
    text_columns: Sequence[Name] | Name | None = None,
    direction: Literal["high", "low"] = "high",
    max_slices: int = 10,
    max_length: int = 3,
    alpha: float = 0.05,
    random_state: int = 0,
    dialect: str = "sqlite",
    sql_table: Folder | None = None,
    settings: Mapping[str, object] | None = None,
) -> pd.DataFrame:
    """Finds the rules under which a number is unusually high, or low. It needs no model.

    Rules are searched on half of the rows, and only those that the other half confirms are returned.

    Args:
        X: A pandas, Polars or Arrow table as it comes, a 2D array, or a list of texts.
        values: A number or a boolean for each row, such as an error, a loss or a residual. Rows where it
            is missing are left out, with a warning.
        groups: As for `fit`. No group is on both sides, and the test counts groups and not rows.
        sample_weight: As for `fit`. The means are then weighted.
        text_columns: The columns of free text. Undeclared ones are detected, with a warning.
        direction: `"low"` for the slices where the values are unusually low.
        max_slices: The most slices that are tried. The p-values are adjusted for this number.
        max_length: The most conditions in a rule.
        alpha: The accepted chance of finding any slice where there is none.
        random_state: The seed of the split.
        dialect: That of the column `sql`: `"sqlite"`, `"duckdb"` or `"postgresql"`.
        sql_table: A new `.sqlite` or `.parquet` file, to get the rows as the SQL reads them, in the table
            `data`. Conditions on words need it.
        settings: Further settings by name, such as `min_support`, `devices` and those of `atoms`.

    Returns:
        A line for each slice, the worst first, with its `rule`, its `atoms` as records, its `rows`, their
        `mean`, the `others_mean`, the `confirmed_mean` of those that were not searched, its
        `share_of_excess`, the adjusted `p_value`, its condition as `sql`, and its `members` as positions
        in `X`. docs/your-model.md defines them.
    """
    check_process()
    given = {"max_length": max_length, "random_state": random_state} | flatten(settings or {})
    options = SliceOptions(
        make_settings(_SETTINGS | given), direction, max_slices, alpha, dialect, sql_table
    )
    options, (frame, named) = _checked_options(options), as_frame(X)
    numbers = _numbers(values, len(frame))
    if (is_missing := np.isnan(numbers)).all():
        raise InputError("values has no number at all. Pass rows for which it is known.")
    if is_missing.any():
        warn_all([f"values is missing in {is_missing.sum():,} row(s), which are left out."])
        weights = as_weights(sample_weight, len(frame))
        sample_weight = ~is_missing * (1.0 if weights is None else weights)
    rows = read_labelled(InMemory(frame), numbers, sample_weight, groups, owner="slices")
    data = prepared(rows, options, Declared(named, text_names(X, named, text_columns)))
    if isinstance(data, str):
        warn_all([data])
        return pd.DataFrame([], columns=COLUMNS)
    warn_all(left_out_notes(data.schema.left_out))
    return find_slices(data, rows.values, options)
