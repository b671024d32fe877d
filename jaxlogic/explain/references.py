"""The counts by which monitoring knows a batch, and the same counts of the training rows."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, CONTAINS, DAY, IN, MISSING, MONTH, PRESENT
from jaxlogic.atoms.pool import AtomPool
from jaxlogic.backbones.row_arrays import EncodedRows
from jaxlogic.data.design import Design
from jaxlogic.data.kinds import quantities
from jaxlogic.data.schema import is_gap, is_unseen
from jaxlogic.data.splits import sample_rows, shuffle_keys
from jaxlogic.data.table import Cells, Column
from jaxlogic.rules.digest import ColumnReference, Reference
from jaxlogic.rules.fitted import Choices, Fitted
from jaxlogic.rules.sampling import slots_by_weight

_REFERENCE_ROWS, _WEIGHTED_ROWS = 131_072, 16_384
_STORED_ROWS = 8192  # The training rows whose rules are taken as the usual ones.
_WATCHED_WORDS = 200
# A later batch is of another month, and often of only some days of it.
_SEASONS = (DAY, MONTH)
# Dates have moved on if this share of them lies after the middle of the training dates.
_MOVED_ON_SHARE = 0.95
_KEPT_VALUES = 100_000  # The batch's median is that of its first values.
_NAMED_VALUES = 1000  # Further unseen values are counted together.

RuleUse = Counter[tuple[int, ...]]  # How many rows get each rule.


class ColumnCounts:
    """What is counted of one column: its atoms, and bins of the rows on which the same atoms hold."""

    def __init__(self, pool: AtomPool, column: Column) -> None:
        own = [
            at
            for at, atom in enumerate(pool)
            if atom.column == column.name and atom.op not in _SEASONS
        ]
        if column.kind == "text":
            groups = [at for at in own if pool[at].op == AT_LEAST and pool[at].value == 1]
            own = groups + [at for at in own if pool[at].op == CONTAINS][:_WATCHED_WORDS]
        self.column, self.places, self.atoms = column, np.array(own, int), [pool[at] for at in own]
        # A bin is known by the sum of its atoms' marks. Their low bits tell the bins apart, and the
        # thresholds that hold put them in order.
        heights = np.array([(atom.bound or (atom.op,))[0] == ">=" for atom in self.atoms], np.int64)
        self._marks = (shuffle_keys(np.arange(len(own)), 0) % 2**36).astype(np.int64) + (
            heights << 50
        )
        self.rows, self.by_atom, self.by_bin = 0, np.zeros(len(own), np.int64), Counter[int]()
        self.gaps, self.infinities, self.unseen, self.values = (
            0,
            0,
            Counter[object](),
            list[np.ndarray](),
        )

    def add_truth(self, truth: np.ndarray) -> np.ndarray:
        """Counts some rows' packed truths, and returns those of the column's atoms."""
        holds = bits.columns_of(truth, self.places)
        self.rows += len(truth)
        self.by_atom += holds.sum(axis=0)
        self.by_bin.update((holds @ self._marks).tolist() if self.column.kind != "text" else ())
        return holds

    def add_cells(self, cells: Cells) -> None:
        """Counts what the atoms do not show of a part of the batch."""
        column = self.column
        self.gaps += int(is_gap(column, cells).sum())
        if cells.values.dtype.kind == "f" and not column.has_infinities:
            self.infinities += int(np.isinf(cells.values[~cells.missing]).sum())
        if column.kind in ("number", "date"):
            self.values.append(
                quantities(column, cells)[: _KEPT_VALUES - sum(map(len, self.values))].copy()
            )
        for code, rows in Counter(cells.values[is_unseen(column, cells)].tolist()).items():
            is_named = cells.labels[code] in self.unseen or len(self.unseen) < _NAMED_VALUES
            self.unseen[cells.labels[code] if is_named else "others"] += rows

    def has_moved_on(self, old: ColumnReference) -> bool:
        """Whether these are dates that are simply later than those of training."""
        cuts = [at for at, atom in enumerate(self.atoms) if atom.op == ">="]
        if self.column.kind != "date" or not cuts:
            return False
        middle = min(cuts, key=lambda at: abs(old.by_atom[at] / old.rows - 0.5))
        return bool(self.by_atom[middle] >= _MOVED_ON_SHARE * max(self.rows - self.gaps, 1))


def use_of(choices: Choices) -> RuleUse:
    used = np.bincount(choices.given, minlength=len(choices.rules)).tolist()
    return Counter(dict(zip(map(tuple, choices.rules.tolist()), used, strict=True)))


def _usual_rules(fitted: Fitted, slots: np.ndarray, with_unseen: bool) -> list[RuleUse]:
    """The rules of the validation rows and of the training rows in these slots, as far as the model can tell.

    Neither is quite like new rows. The backbone is more confident on its training rows. The stored
    validation rows were new to it, but it has been trained further since it read them.
    """
    samples: list[Iterable[EncodedRows]] = []
    if (
        with_unseen
        and fitted.unseen is not None
        and not (fitted.is_printed or fitted.steering.bans)
    ):
        samples.append([fitted.unseen])
    # The index has no `z`. Its beliefs about texts are too sure, unless they come from a recount.
    is_recounted = fitted.book is not None and fitted.book.earlier is not None
    if fitted.backbone.reads_truth_alone:
        samples.append(fitted.encode_stored(slots))
    elif fitted.is_printed or (
        fitted.form != "generator" and (is_recounted or not fitted.pool.schema.texts)
    ):
        samples.append([fitted.stored_rows(slots)])
    return [use_of(fitted.choose(chunks)) for chunks in samples]


def _column_reference(
    fitted: Fitted, column: Column, truth: np.ndarray, view: Design | None
) -> ColumnReference:
    """`view` has the groups of these rows, if they have any."""
    counts = ColumnCounts(fitted.pool, column)
    holds, ops = counts.add_truth(truth), [atom.op for atom in counts.atoms]

    def without(wanted: Collection[str]) -> int:
        return len(truth) - int(holds[:, [op in wanted for op in ops]].any(axis=1).sum())

    # The atoms give only upper bounds on the gaps and the rare categories.
    return ColumnReference(
        rows=len(truth),
        by_atom=counts.by_atom.tolist(),
        by_bin=sorted(counts.by_bin.items()),
        most_gaps=without([PRESENT] if PRESENT in ops else {*ops} - {MISSING})
        if column.has_gaps
        else 0,
        most_unseen=without(("=", IN, MISSING)),
        correlation=1.0 if view is None else float(view.correlations(holds).max(initial=0)),
    )


def _reference(fitted: Fitted, slots: np.ndarray, uses: list[RuleUse]) -> Reference:
    rows, design, truth = (
        fitted.index.positions[slots],
        fitted.index.design,
        fitted.index.rows(slots).truth,
    )
    # A row that was drawn more than once is a group by itself.
    view = Design(size=len(rows), groups=rows if design.groups is None else design.groups[rows])
    is_whole = len(set(rows.tolist())) == len(rows)
    grouped = None if is_whole and design.groups is None else view
    return Reference(
        group_size=design.typical_size if is_whole else view.typical_size,
        columns={
            str(c.name): _column_reference(fitted, c, truth, grouped) for c in fitted.read_columns
        },
        uses=[sorted(use.items()) for use in uses],
    )


def references_of(fitted: Fitted) -> list[Reference]:
    """The views of the training rows. A change raises an alarm only if it shows against all of them.

    After downsampling, a batch is like the weighted training rows. With exposures, it is like the plain ones.
    """
    if fitted.digest:
        return fitted.digest.references
    index = fitted.index
    plain, stored = (
        index.slots[sample_rows(0 * index.slots, most, 0)]
        for most in (_REFERENCE_ROWS, _STORED_ROWS)
    )
    views = [_reference(fitted, plain, _usual_rules(fitted, stored, with_unseen=True))]
    if index.design.is_weighted:
        weighted = slots_by_weight(fitted, min(index.size, _WEIGHTED_ROWS))
        views.append(
            _reference(fitted, weighted, _usual_rules(fitted, weighted, with_unseen=False))
        )
    return views
