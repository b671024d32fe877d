"""What monitoring counts of each batch, and the training rows that it sets beside that."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

import numpy as np

from jaxlogic.analysis.shifts import Difference, Shift, compare_bins, compare_shares, from_to
from jaxlogic.atoms import bits
from jaxlogic.atoms.atom import AT_LEAST, CONTAINS, NOT_IN, PRESENT
from jaxlogic.data.splits import sample_rows
from jaxlogic.data.table import Column, Table
from jaxlogic.explain.counted import figure
from jaxlogic.explain.outcomes import Classes, outcomes_of
from jaxlogic.inference.blanks import is_unseen, most_gaps, most_rare
from jaxlogic.inference.book import rule_key
from jaxlogic.inference.fitted import Fitted
from jaxlogic.inference.predictor import Choices, Predictor
from jaxlogic.inference.selectors import EncodedRows

# The indices from which a change matters. A decision's is lower: 51% to 58% of declines has 0.02.
LEAST_PSI, LEAST_DECISION_PSI = 0.1, 0.02
_LEAST_RULE_CHANGE = 0.03  # Smaller ones come of rules that fit a few training rows closely.
_WATCHED_WORDS, _KEPT_RULES, _STORED_ROWS = 200, 20_000, 16_384
Finding = tuple[Shift, float]  # With the index from which it matters.


def _finding(
    kind: str, name: object, difference: Difference, change: str, least: float = LEAST_PSI
) -> Finding:
    return Shift(
        kind=kind, name=str(name), psi=difference.psi, p_value=difference.p_value, change=change
    ), least


class ColumnWatch:
    """One column's atoms, gaps and unseen values."""

    def __init__(self, fitted: Fitted, column: Column, training: np.ndarray) -> None:
        """`training` holds the packed truths of some training rows."""
        self._fitted, self._column, pool = fitted, column, fitted.pool
        own = [at for at, atom in enumerate(pool) if atom.column == column.name]
        if column.kind == "text":
            groups = [at for at in own if pool[at].op == AT_LEAST and pool[at].value == 1]
            own = groups + [at for at in own if pool[at].op == CONTAINS][:_WATCHED_WORDS]
        self._atoms = np.array(own, int)
        # Rows on which the same atoms hold share a bin. The thresholds that hold put the bins in order.
        heights = [(pool[at].bound or (pool[at].op,))[0] == ">=" for at in own]
        self._marks = np.random.default_rng(0).integers(2**36, size=len(own)) + (
            np.array(heights, np.int64) << 50
        )
        self._old, self._new = self._tally(training), self._tally(training[:0])
        self._rows, self._old_rows, self._gaps, self._unseen = (
            0,
            len(training),
            0,
            Counter[object](),
        )

    def _tally(self, truth: np.ndarray) -> tuple[np.ndarray, Counter[int]]:
        holds = (truth[:, self._atoms >> 3] >> (self._atoms & 7).astype(np.uint8)) & 1
        keys, counts = np.unique(
            holds @ self._marks if self._column.kind != "text" else [], return_counts=True
        )
        return holds.sum(axis=0, dtype=np.int64), Counter(
            dict(zip(keys.tolist(), counts.tolist(), strict=True))
        )

    def add(self, table: Table, truth: np.ndarray) -> None:
        """Counts a part of the batch."""
        cells, (atoms, bins) = table.columns[self._column.name], self._tally(truth)
        self._new, self._rows = (self._new[0] + atoms, self._new[1] + bins), self._rows + len(truth)
        self._gaps += int(
            (
                cells.missing | (cells.values == "")
                if self._column.kind == "text"
                else cells.missing
            ).sum()
        )
        for code, rows in zip(
            *np.unique(cells.values[is_unseen(self._column, cells)], return_counts=True),
            strict=True,
        ):
            label = cells.labels[code]
            self._unseen[
                label if label in self._unseen or len(self._unseen) < 1000 else "others"
            ] += int(rows)

    def _excess(self, kind: str, rows: int, most: int, what: str) -> Iterator[Finding]:
        """Training has only an upper bound for these counts, so only more than that is a change."""
        size, copies = self._fitted.index.size, self._fitted.tuning.copies
        if rows / self._rows > max(most / size, 0.01):
            change = from_to(what, most / size, rows / self._rows).replace(
                ": ", ": at most " if most else ": ", 1
            )
            yield _finding(
                kind,
                self._column.name,
                compare_shares(most / copies, size / copies, rows / copies, self._rows / copies),
                change,
            )

    def findings(self) -> Iterator[Finding]:
        """The comparisons, before any adjustment for their number."""
        fitted, column, copies = self._fitted, self._column, self._fitted.tuning.copies
        yield from self._excess("gaps", self._gaps, most_gaps(fitted, column), "gaps")
        examples = ", ".join(repr(label) for label, _ in self._unseen.most_common(3))
        yield from self._excess(
            "unseen values",
            self._unseen.total(),
            most_rare(fitted, column),
            f"rare or new values, such as {examples}",
        )
        if not len(self._atoms):
            return
        before, after = self._old[0] / self._old_rows, self._new[0] / self._rows
        changes = [
            from_to(str(fitted.pool[at]), *pair)
            for at, *pair in zip(self._atoms, before, after, strict=True)
        ]
        if column.kind == "text":
            for change, old, new in zip(
                changes, self._old[0] / copies, self._new[0] / copies, strict=True
            ):
                yield _finding(
                    "column",
                    column.name,
                    compare_shares(old, self._old_rows / copies, new, self._rows / copies),
                    change,
                )
            return
        keys = sorted(self._old[1].keys() | self._new[1].keys())
        old, new = (
            np.array([bins[key] for key in keys]) / copies for _, bins in (self._old, self._new)
        )
        is_plain = [fitted.pool[at].op not in ("!=", NOT_IN, PRESENT) for at in self._atoms]
        yield _finding(
            "column",
            column.name,
            compare_bins(old, new),
            changes[np.argmax(np.abs(after - before) * is_plain)],
        )


def training_truths(fitted: Fitted, most: int) -> np.ndarray:
    """The packed truths of at most so many training rows, drawn evenly."""
    slots = fitted.index.slots
    return bits.to_row_bits(
        fitted.index.atom_bits, slots[sample_rows(np.zeros(len(slots), int), most, 0)]
    )


def usual_choices(predictor: Predictor) -> Choices | None:
    """The rules of rows like the training ones, if the model stores enough to tell.

    A backbone is surer of the rows that it has learned from, so unseen ones are taken where there are any.
    """
    fitted, index = predictor.fitted, predictor.index
    if fitted.unseen is not None and not (fitted.steering.bans or fitted.is_list):
        return predictor.choose([fitted.unseen])
    slots = index.slots[sample_rows(np.zeros(index.size, int), _STORED_ROWS, 0)]
    rows, backbone = index.rows(slots), predictor.backbone
    if backbone.reads_truth_alone:
        return predictor.choose(
            [EncodedRows(rows.truth, *backbone.run(backbone.featurize(Table.empty(), rows.truth)))]
        )
    is_recounted = fitted.book is not None and fitted.book.earlier is not None
    if fitted.is_list or (
        not predictor.selector.generator and (is_recounted or not fitted.pool.schema.texts)
    ):
        return predictor.choose([EncodedRows(rows.truth, rows.beliefs, rows.beliefs)])
    return None


class PredictionWatch:
    """The decisions, the stated probabilities or values, and the use of each rule."""

    def __init__(self, predictor: Predictor, usual: Choices) -> None:
        self._predictor, self._outcomes = predictor, outcomes_of(predictor)
        self._edges = np.unique(
            np.quantile(self._scores(usual)[usual.given], np.arange(1, 40) / 40)
        )
        self._middle = float(np.median(self._scores(usual)[usual.given]))
        self._old = self._tally(usual)
        self._new = 0 * self._old[0], 0 * self._old[1], Counter[tuple[int, ...]]()

    def _scores(self, choices: Choices) -> np.ndarray:
        """Each rule's value, its probability of the later class, or with more classes its highest."""
        stated = self._outcomes.stated(choices.rules)
        return stated[:, -1] if stated.shape[1] <= 2 else stated.max(axis=1)

    def _tally(self, choices: Choices) -> tuple[np.ndarray, np.ndarray, Counter[tuple[int, ...]]]:
        outcomes, scores, used = (
            self._outcomes,
            self._scores(choices),
            np.bincount(choices.given, minlength=len(choices.rules)),
        )
        sides = (
            outcomes.decide(outcomes.stated(choices.rules))
            if isinstance(outcomes, Classes)
            else scores > self._middle
        )
        return (
            np.bincount(sides, used, max(outcomes.target.outputs, 2)),
            np.bincount(np.searchsorted(self._edges, scores), used, len(self._edges) + 1),
            Counter(dict(zip(map(rule_key, choices.rules), used.tolist(), strict=True))),
        )

    def add(self, choices: Choices) -> None:
        """Counts a part of the batch."""
        sides, bins, rules = self._tally(choices)
        common = Counter(dict((self._new[2] + rules).most_common(_KEPT_RULES)))
        self._new = self._new[0] + sides, self._new[1] + bins, common

    def findings(self) -> Iterator[Finding]:
        """The comparisons, before any adjustment for their number."""
        fitted, book = self._predictor.fitted, self._predictor.book
        (old_sides, old_bins, old_rules), (new_sides, new_bins, new_rules) = self._old, self._new
        old_rows, new_rows, copies, name = (
            old_sides.sum(),
            new_sides.sum(),
            fitted.tuning.copies,
            fitted.target.name or "the target",
        )

        def of_share(
            kind: str, name: object, what: str, old: float, new: float, least: float
        ) -> Finding:
            difference = compare_shares(
                old / copies, old_rows / copies, new / copies, new_rows / copies
            )
            return _finding(
                kind, name, difference, from_to(what, old / old_rows, new / new_rows), least
            )

        sides = fitted.target.classes or (
            f"up to {figure(self._middle)}",
            f"above {figure(self._middle)}",
        )
        for at in (
            range(len(sides))
            if len(sides) > 2
            else [np.argmax(new_sides / new_rows - old_sides / old_rows)]
        ):
            yield of_share(
                "predictions",
                name,
                f"predicted {sides[at]}",
                old_sides[at],
                new_sides[at],
                LEAST_DECISION_PSI,
            )
        before, after = old_bins.cumsum()[:-1] / old_rows, new_bins.cumsum()[:-1] / new_rows
        at, classes = np.argmax(np.abs(after - before)), fitted.target.classes
        what = (
            "a prediction"
            if not classes
            else f"a probability of {classes[1]}"
            if len(classes) == 2
            else "a confidence"
        )
        change = from_to(f"{what} of at most {figure(self._edges[at])}", before[at], after[at])
        yield _finding(
            "predictions", name, compare_bins(old_bins / copies, new_bins / copies), change
        )
        for rule in sorted(old_rules.keys() | new_rules.keys()):
            if abs(old_rules[rule] / old_rows - new_rules[rule] / new_rows) >= _LEAST_RULE_CHANGE:
                text = (f"rule {book.by_rule[rule]}: " if book else "") + fitted.pool.text(rule)
                yield of_share(
                    "rule", text, "given to", old_rules[rule], new_rules[rule], LEAST_PSI
                )


def adjusted(findings: list[Finding], comparisons: int) -> list[Finding]:
    """The findings with Bonferroni's p-values."""
    return [
        (dataclasses.replace(shift, p_value=min(shift.p_value * comparisons, 1.0)), least)
        for shift, least in findings
    ]
