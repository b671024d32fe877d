"""The public function `slices`: it searches on half of the rows, and confirms on the other half."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxlogic.analysis.exporting.sql import SqlWriter, check_dialect
from jaxlogic.analysis.exporting.tables import sql_frame, write_sql_table
from jaxlogic.analysis.slicing.excess import Excess, within_fences
from jaxlogic.analysis.slicing.slice_search import Rule, SliceSearch
from jaxlogic.atoms import bits
from jaxlogic.atoms.discovery import discover_atoms, find_min_support
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.config import Settings, flatten, make_settings
from jaxlogic.data.corpus import InMemory
from jaxlogic.data.design import as_weights
from jaxlogic.data.frames import ColumnLike, TableLike, as_frame, text_names
from jaxlogic.data.schema import Declared, Schema, left_out_notes
from jaxlogic.data.splits import sample_rows
from jaxlogic.data.table import Name, Table, plain
from jaxlogic.data.training_set import Labelled, TrainingSet, prepare_rows, read_labelled
from jaxlogic.errors import InputError, check_alpha, listing, unknown_name, warn_all
from jaxlogic.models.base import Folder
from jaxlogic.runtime.forks import check_process
from jaxlogic.runtime.meshes import make_mesh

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
    design = dataclasses.replace(excess.design, weights=None)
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
                np.square(left_by(own)) @ (1 / excess.weights) for own in (rules, changed)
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
    positions = np.arange(len(values)) if data.design.kept is None else data.design.kept
    for rule, share in _worst_first({rule: members[rule] for rule in p_values}, whole).items():
        own, atoms = members[rule], pool.rule(rule)
        means = [
            float(np.average(values[rows], weights=whole.weights[rows]))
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
        in `X`. docs/slices.md defines them.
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
