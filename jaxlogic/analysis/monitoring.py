"""Monitoring without labels: whether a batch is still like the training rows.

The batch is counted as it streams by. Its counts are then compared with those of each *view* of the training
rows, and a change raises an alarm only if it shows against all of them.
"""

import datetime
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxlogic.analysis.differences import compare_counts
from jaxlogic.analysis.pages import render_page
from jaxlogic.atoms.atom import CYCLES, MISSING, NOT_IN, PRESENT
from jaxlogic.atoms.custom import as_list
from jaxlogic.data.design import Design
from jaxlogic.data.frames import ColumnLike, TableLike
from jaxlogic.data.kinds import median_of
from jaxlogic.data.table import FEWEST_TO_NAME, Name
from jaxlogic.errors import InputError, check_alpha, listing, printable, unknown_name
from jaxlogic.explain.counted import figure, percent
from jaxlogic.explain.references import ColumnCounts, RuleUse, references_of, use_of
from jaxlogic.io.manifest import model_fingerprint
from jaxlogic.models.base import Folder, RuleModel, fitted_of
from jaxlogic.rules.digest import ColumnReference, Reference
from jaxlogic.rules.fitted import CHUNK_ROWS, Fitted
from jaxlogic.rules.parts import rule_key

# The smallest population stability index (PSI) that counts as a shift. The limit for decisions is
# lower, because a rise from 51% to 58% of applications declined has a PSI of only 0.02.
LEAST_PSI, LEAST_DECISION_PSI = 0.1, 0.02
# Rules whose use did not change yield no finding, but were compared too. The Bonferroni correction
# allows this many comparisons for them.
_RULE_COMPARISONS = 30
_DECISIONS_ALPHA_SHARE = 1 / 3  # The decisions matter most, so they get this share of `alpha`.
_COLUMN_KINDS = ("gaps", "unseen values", "column")  # From the most specific cause to the least.
_NEXT_STEPS = {
    "gaps": "Ask the column's source why its gaps changed, and restore them. A filled gap gets other rules.",
    "unseen values": "If these are new names for old values, restore the old ones. Otherwise fit again.",
    "column": "Check the column's unit and source. If the change is real, audit once outcomes are known.",
    "predictions": "Look at any changed column first. If the change is real, audit once outcomes are known.",
    "rule": "Look at the rows that get this rule, and audit it once their outcomes are known.",
}
_LEAST_RULE_CHANGE = 0.03  # Smaller changes are expected of rules that overfit a few training rows.
# A rare decision has a small index however much it changes, so any change by this factor counts.
_RARE_SHARE, _LEAST_FACTOR = 0.2, 1.5
_NAMED_RULES = 5
_STEPS_IN_A_DEVIATION = 20


@dataclass(frozen=True, kw_only=True)
class Shift:
    """One comparison of a batch with training.

    Attributes:
        kind: `"column"`, `"gaps"`, `"unseen values"`, `"predictions"` or `"rule"`.
        name: The column, the target, or the rule.
        psi: The population stability index.
        p_value: The probability of so large a difference if nothing had changed, adjusted for the
            number of comparisons.
        change: What changed most, in words.
        before: For a column of numbers or dates, its median in training, if the model knows that.
        after: Its median in the batch.
        rules: In an alarm on a column, the rules that test it and whose use changed most.
        other_rules: How many further rules in use test that column.
        next_step: In an alarm, what to do about it.
    """

    kind: str
    name: str
    psi: float
    p_value: float
    change: str
    before: float | str | None = None
    after: float | str | None = None
    rules: tuple[str, ...] = ()
    other_rules: int = 0
    next_step: str = ""

    @property
    def levels(self) -> str:
        """The medians in words; empty if there are none."""
        if self.before is None or self.after is None:
            return ""
        before, after = (v if isinstance(v, str) else figure(v) for v in (self.before, self.after))
        return f"Its median was {before} in training, and is {after} now."

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, PSI {self.psi:.2f}): {self.change}"

    def lines(self) -> list[str]:
        """An alarm as it is printed."""
        others = (
            f"It affects {self.other_rules:,} more of the rules in use." if self.other_rules else ""
        )
        more = (
            self.levels,
            *(f"It affects {rule}" for rule in self.rules),
            others,
            self.next_step,
        )
        return [f"- {self}", *(f"  {line}" for line in more if line)]


@dataclass(frozen=True, kw_only=True)
class Monitoring:
    """What `monitor` found. Each alarm and check is a `Shift`.

    Attributes:
        rows: The rows of the batch.
        alarms: The changes that are both large and beyond chance, the worst first. A column has at
            most one.
        checks: For each column, and for the predictions, the largest change, alarming or not.
        notes: What could not be checked, and why.
        shares: For each decision and for the empty rule, its `name`, and its share of the rows `before`
            (in training) and `after` (in the batch).
        fingerprint: The model's.
        date: The day of the comparison, in ISO 8601.
    """

    rows: int
    alarms: list[Shift]
    checks: list[Shift]
    notes: list[str]
    shares: list[dict[str, Any]]
    fingerprint: str
    date: str

    @property
    def passed(self) -> bool:
        """Whether there is no alarm."""
        return not self.alarms

    def __str__(self) -> str:
        count = len(self.alarms)
        verdict = {0: "no alarm", 1: "1 alarm"}.get(count, f"{count:,} alarms, the worst first")
        return "\n".join(
            [
                f"{self.rows:,} rows: {verdict}.",
                *(printable(line) for alarm in self.alarms for line in alarm.lines()),
                *map(printable, self.notes),
            ]
        )

    def to_record(self) -> dict[str, object]:
        """The fields as plain JSON values."""
        return {"passed": self.passed, **asdict(self)}

    def to_html(self, path: Folder | None = None, *, title: str = "Monitoring") -> str:
        """The findings as one offline page, which is also written to `path` if there is one."""
        return render_page("monitor.html", {"found": self, "title": title}, path)


class _Finding(NamedTuple):
    """A shift before its p-value is adjusted, and the smallest PSI at which it is reported.

    `subject` tells the comparisons of one kind and name apart. `columns` are those that a rule tests.
    """

    shift: Shift
    subject: Hashable = None
    least_psi: float = LEAST_PSI
    columns: frozenset[str] = frozenset()


def _from_to(what: str, before: float, after: float, bound: str = "") -> str:
    return f"{what}: {bound}{percent(before)} of the rows in training, {percent(after)} now"


def _compare(
    kind: str, name: object, old: Any, new: Any, effects: np.ndarray, change: str
) -> Shift:
    """Compares two histograms. `effects` says for each how many of its rows are worth an independent one."""
    psi, p_value = compare_counts(np.divide(old, effects[0]), np.divide(new, effects[1]))
    return Shift(kind=kind, name=str(name), psi=psi, p_value=p_value, change=change)


def _compare_shares(
    kind: str,
    name: object,
    what: str,
    hits: Any,
    rows: Any,
    effects: np.ndarray,
    bound: str = "",
) -> Shift:
    """Compares how many of the old rows and of the new ones have something."""
    old, new = np.column_stack([hits, np.subtract(rows, hits)])
    return _compare(
        kind, name, old, new, effects, _from_to(what, hits[0] / rows[0], hits[1] / rows[1], bound)
    )


def _column_shifts(
    old: ColumnReference,
    new: ColumnCounts,
    sizes: np.ndarray,
    effects: np.ndarray,
) -> Iterator[Shift]:
    """The comparisons of one column.

    Args:
        old: Its counts in training.
        new: Its counts in the batch.
        sizes: The rows in a typical group, in training and in the batch.
        effects: The same, as far as the column's values are alike within a group.
    """
    column, atoms, rows, ops = (
        new.column,
        new.atoms,
        (old.rows, new.rows),
        [atom.op for atom in new.atoms],
    )

    def of_atom(kind: str, at: int, what: str) -> Shift:
        return _compare_shares(
            kind, column.name, what, (old.by_atom[at], new.by_atom[at]), rows, effects
        )

    examples = listing(
        label for label, count in new.unseen.most_common(3) if count >= FEWEST_TO_NAME
    )
    for kind, what, most, count in (
        ("gaps", "gaps", old.most_gaps, new.gaps),
        (
            "unseen values",
            "rare or new values" + (examples and f", such as {examples}"),
            old.most_unseen,
            new.unseen.total(),
        ),
        ("unseen values", "infinities", 0, new.infinities),
    ):
        if count / new.rows > max(most / old.rows, 0.01):
            # Training may have had none, and so cannot show whether they come in whole groups.
            yield _compare_shares(
                kind, column.name, what, (most, count), rows, sizes, "at most " if most else ""
            )
    # Gaps that were filled, as with zeros, would hide among the lowest values.
    if MISSING in ops and new.gaps / new.rows < old.by_atom[ops.index(MISSING)] / old.rows:
        shift = of_atom("gaps", ops.index(MISSING), "gaps")
        if column.kind == "number" and (is_zero := np.concatenate(new.values) == 0).any():
            shift = replace(
                shift, change=f"{shift.change}; {percent(is_zero.mean())} of its values are now 0"
            )
        yield shift
    if (has_moved_on := new.has_moved_on(old)) or column.kind == "text":
        yield from (
            of_atom("column", at, str(a))
            for at, a in enumerate(atoms)
            if a.op in CYCLES or not has_moved_on
        )
    elif atoms:
        old_bins = Counter(dict(old.by_bin))
        keys = sorted(old_bins.keys() | new.by_bin.keys())
        before, after = np.divide(old.by_atom, old.rows), new.by_atom / new.rows
        at = np.argmax(np.abs(after - before) * [op not in ("!=", NOT_IN, PRESENT) for op in ops])
        bins = ([own[key] for key in keys] for own in (old_bins, new.by_bin))
        yield _compare(
            "column",
            column.name,
            next(bins),
            next(bins),
            effects,
            _from_to(str(atoms[at]), before[at], after[at]),
        )


def _rule_name(fitted: Fitted, rule: tuple[int, ...]) -> str:
    number = f"rule {fitted.book.by_rule[rule_key(np.array(rule))]}: " if fitted.book else ""
    return number + fitted.pool.text(rule)


def _columns_of(fitted: Fitted, rule: tuple[int, ...]) -> frozenset[str]:
    return frozenset(str(leaf.column) for atom in fitted.pool.rule(rule) for leaf in atom.leaves())


def _prediction_findings(
    fitted: Fitted, old: RuleUse, new: RuleUse, effects: np.ndarray
) -> Iterator[_Finding]:
    """Compares the decisions, the stated probabilities or values, and the use of each rule."""
    rules, classes, name = (
        sorted(old | new),
        fitted.target.classes,
        fitted.target.name or "the target",
    )
    used, stated = (
        np.array([[own[rule] for rule in rules] for own in (old, new)]),
        fitted.stated(np.array(rules, np.int32)),
    )
    scores, rows = stated[:, -1] if len(classes) <= 2 else stated.max(axis=1), used.sum(axis=1)
    middle = np.median(usual := scores.repeat(used[0]))

    def histograms(bins: np.ndarray, count: int) -> np.ndarray:
        return np.array([np.bincount(bins, own, count) for own in used])

    # Of two decisions, only a rare one is tested, or else the one that grew.
    sides = classes or (f"up to {figure(middle)}", f"above {figure(middle)}")
    by_side = histograms(fitted.decide(stated) if classes else scores > middle, len(sides))
    before, after = by_side / rows[:, None]
    one = np.argmin(before) if before.min() < _RARE_SHARE else np.argmax(after - before)
    for at in range(len(sides)) if len(sides) > 2 else [one]:
        fewer, more = sorted([before[at], after[at]])
        shift = _compare_shares(
            "predictions", name, f"predicted {sides[at]}", by_side[:, at], rows, effects
        )
        yield _Finding(
            shift,
            at if len(sides) > 2 else 0,
            0 if more > _LEAST_FACTOR * fewer else LEAST_DECISION_PSI,
        )

    # Figures that are all but equal share a bin, since a move among them is of no consequence.
    step = usual.std() / _STEPS_IN_A_DEVIATION or 1.0
    edges = np.unique((np.quantile(usual, np.arange(1, 40) / 40) // step + 1) * step)
    by_bin = histograms(np.searchsorted(edges, scores), len(edges) + 1)
    before, after = by_bin.cumsum(axis=1)[:, :-1] / rows[:, None]
    at, what = np.argmax(np.abs(after - before)), "a confidence" if classes else "a prediction"
    what = f"a probability of {classes[1]}" if len(classes) == 2 else what
    change = _from_to(f"{what} of at most {figure(edges[at])}", before[at], after[at])
    yield _Finding(_compare("predictions", name, by_bin[0], by_bin[1], effects, change))

    for rule, own in zip(rules, used.T, strict=True):
        if np.ptp(own / rows) >= _LEAST_RULE_CHANGE:
            shift = _compare_shares(
                "rule", _rule_name(fitted, rule), "given to", own, rows, effects
            )
            yield _Finding(shift, columns=_columns_of(fitted, rule))


def _shared(samples: list[list[_Finding]]) -> Iterator[_Finding]:
    """The comparisons that were made against every sample, each as it is where it is least certain.

    A rare decision occurs too seldom among the few validation rows to prove its change. So if it has changed
    against every sample, the most certain one counts.
    """
    by_subject = defaultdict(list)
    for finding in itertools.chain(*samples):
        by_subject[finding.shift.kind, finding.shift.name, finding.subject].append(finding)
    for found in (found for found in by_subject.values() if len(found) == len(samples)):
        least_psi = max(finding.least_psi for finding in found)
        yield (max if least_psi else min)(found, key=lambda f: f.shift.p_value)._replace(
            least_psi=least_psi
        )


def _findings(
    fitted: Fitted,
    view: Reference,
    batch: tuple[list[ColumnCounts], RuleUse, float],
    ignored: set[str],
) -> tuple[list[_Finding], list[str]]:
    """All comparisons with one view of the training rows, adjusted for their number.

    `batch` holds its counts and the size of its typical group. Also returns the dates that have moved on.
    """
    (columns, use, size), usual = batch, [Counter(dict(own)) for own in view.uses]
    sizes, found, moved_on, correlations = (
        np.array([view.group_size, size]),
        list[_Finding](),
        list[str](),
        [],
    )
    for new in columns:
        old = view.columns[str(new.column.name)]
        correlations.append(old.correlation)
        medians: dict[str, Any] = {
            "before": new.column.median,
            "after": median_of(np.concatenate(new.values)) if new.values else None,
        }
        shifts = _column_shifts(old, new, sizes, 1 + correlations[-1] * (sizes - 1))
        found += [_Finding(replace(shift, **medians)) for shift in shifts]
        moved_on += [str(new.column.name)] * new.has_moved_on(old)
    # A prediction may follow any column, so it is discounted as much as the most discounted of them.
    effects = 1 + max(correlations, default=1) * (sizes - 1)
    of_predictions = _shared([[*_prediction_findings(fitted, own, use, effects)] for own in usual])
    found += [finding for finding in of_predictions if not finding.columns & {*ignored, *moved_on}]
    decisions = sum(finding.subject is not None for finding in found)
    others = len(found) - decisions + 2 * len(columns) + _RULE_COMPARISONS
    for at, finding in enumerate(found):
        count = (
            others / (1 - _DECISIONS_ALPHA_SHARE)
            if finding.subject is None
            else decisions / _DECISIONS_ALPHA_SHARE
        )
        found[at] = finding._replace(
            shift=replace(finding.shift, p_value=min(finding.shift.p_value * count, 1.0))
        )
    return found, moved_on


def _worst_of_each(shifts: list[Shift]) -> list[Shift]:
    worst: dict[tuple[str, str], Shift] = {}
    for shift in sorted(shifts, key=lambda shift: -shift.psi):
        worst.setdefault((shift.kind, shift.name), shift)
    return list(worst.values())


def _in_all(views: list[list[Shift]]) -> list[Shift]:
    """The subjects that every view has a shift of, each with the smallest of those. The worst come first."""
    by_subject = [{(s.kind, s.name): s for s in _worst_of_each(view)} for view in views]
    shared = (key for key in by_subject[0] if all(key in view for view in by_subject))
    return _worst_of_each(
        [min((v[key] for v in by_subject), key=lambda s: s.psi) for key in shared]
    )


def _rules_testing(fitted: Fitted, column: str, old: RuleUse, new: RuleUse) -> tuple[str, ...]:
    """The rules that test a column, with their use before and now. Those that moved most come first."""
    rules = (rule for rule in sorted(old | new) if old and column in _columns_of(fitted, rule))
    totals = old.total(), new.total()
    shares = {rule: (old[rule] / totals[0], new[rule] / totals[1]) for rule in rules}
    most = sorted(shares, key=lambda rule: -np.ptp(shares[rule]))
    return tuple(_from_to(f"{_rule_name(fitted, rule)}, given to", *shares[rule]) for rule in most)


def _shares(fitted: Fitted, old: RuleUse, new: RuleUse) -> list[dict[str, Any]]:
    """The shares of the rows that get each decision, and no rule with a condition."""
    rules = sorted(old | new)
    used = np.array([[own[rule] / own.total() for rule in rules] for own in (old, new)])
    decisions = (
        fitted.decide(fitted.stated(np.array(rules, np.int32))) if fitted.target.classes else None
    )
    masks = {
        f"predicted {label}": decisions == at for at, label in enumerate(fitted.target.classes)
    }
    masks["no rule with a condition"] = np.array([not fitted.pool.rule(rule) for rule in rules])
    return [
        {"name": name, "before": float(used[0, mask].sum()), "after": float(used[1, mask].sum())}
        for name, mask in masks.items()
    ]


def _alarms(
    views: list[list[_Finding]], alpha: float, rules_testing: Callable[[str], tuple[str, ...]]
) -> list[Shift]:
    """One alarm for each changed column, and those on predictions and on the rules of other columns."""

    def alarming(view: list[_Finding]) -> list[Shift]:
        """A change in the decisions is plainer than one in the stated figures, and takes its place."""
        large = [f for f in view if f.shift.psi >= f.least_psi and f.shift.p_value < alpha]
        has_decision = any(f.subject is not None for f in large)
        return [
            f.shift
            for f in large
            if not (has_decision and f.shift.kind == "predictions" and f.subject is None)
        ]

    found = _in_all([*map(alarming, views)])
    columns: dict[str, Shift] = {}
    for kind in _COLUMN_KINDS:
        for shift in (shift for shift in found if shift.kind == kind and shift.name not in columns):
            rules = rules_testing(shift.name)
            columns[shift.name] = replace(
                shift, rules=rules[:_NAMED_RULES], other_rules=len(rules[_NAMED_RULES:])
            )
    explained = {f.shift.name for f in views[0] if f.columns & columns.keys()}
    others = (
        s
        for s in found
        if s.kind == "predictions" or (s.kind == "rule" and s.name not in explained)
    )
    alarms = sorted([*columns.values(), *others], key=lambda shift: -shift.psi)
    return [replace(shift, next_step=_NEXT_STEPS[shift.kind]) for shift in alarms]


def monitor(
    model: RuleModel,
    X: TableLike,
    *,
    alpha: float = 0.01,
    groups: ColumnLike | None = None,
    ignore: Iterable[Name] | Name = (),
) -> Monitoring:
    """Compares a batch with the training rows. It needs no labels, and no training file.

    Args:
        model: A fitted model.
        X: Rows like those of `fit`, or an iterator of such tables, which are read one at a time.
        alpha: The accepted chance of any alarm on a batch that is drawn like the training rows.
        groups: For every row of the batch, a label as for `fit`. Without them, the batch is taken to
            come in groups as large as those of training.
        ignore: Columns that raise no alarm, nor do the rules that test them. The model still reads them.
    """
    fitted, ignored = fitted_of(model), {*map(str, as_list(ignore))}
    schema = fitted.pool.schema
    check_alpha(alpha)
    if unknown := ignored - {*map(str, schema.names)}:
        raise unknown_name("column to ignore", min(unknown), schema.names)
    views = references_of(fitted)
    columns = [
        ColumnCounts(fitted.pool, c) for c in fitted.read_columns if str(c.name) not in ignored
    ]
    rows, use, usual = 0, RuleUse(), [Counter(dict(own)) for own in views[0].uses]
    for part in X if isinstance(X, Iterator) else [X]:
        whole = fitted.pool.read(part, type(model).__name__)
        for table in (
            whole.take(slice(at, at + CHUNK_ROWS)) for at in range(0, len(whole), CHUNK_ROWS)
        ):
            truth, rows = fitted.pool.evaluate(table), rows + len(table)
            for counts in columns:
                counts.add_truth(truth)
                counts.add_cells(table.columns[counts.column.name])
            if usual:
                use.update(
                    use_of(fitted.choose(fitted.encode(table, with_beliefs=not fitted.is_printed)))
                )
    if not rows:
        raise InputError("X has no rows. Pass at least one.")

    size = (fitted.census if groups is None else Design.of(rows, None, groups)).typical_size
    found, moved_on = zip(
        *(_findings(fitted, view, (columns, use, size), ignored) for view in views), strict=True
    )
    rules_testing, notes = (
        partial(_rules_testing, fitted, old=usual[-1] if usual else RuleUse(), new=use),
        [],
    )
    for name in moved_on[0]:
        notes.append(f"The dates in {name!r} are later than most in training, which is no alarm.")
        if any(f"{name} {op} " in rule for op in (">=", "<") for rule in rules_testing(name)):
            notes[-1] += (
                " Some rules have a cut on them, which now sorts all rows alike: fit again without."
            )
    if not all(view.uses for view in views):
        notes.append(
            "Predictions and rules were not compared: this model does not store how it treats rows that "
            "it has not seen. Fit it again for that."
        )
    checks = dict[tuple[str, bool], Shift]()
    for shift in _in_all([[f.shift for f in view if f.shift.kind != "rule"] for view in found]):
        checks.setdefault((shift.name, shift.kind == "predictions"), shift)
    return Monitoring(
        rows=rows,
        alarms=_alarms([*found], alpha, rules_testing),
        checks=[*checks.values()],
        notes=notes,
        shares=_shares(fitted, usual[-1], use) if usual else [],
        fingerprint=model_fingerprint(fitted),
        date=datetime.date.today().isoformat(),
    )
