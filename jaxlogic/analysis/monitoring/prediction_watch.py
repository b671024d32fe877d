"""What monitoring counts of the predictions, in a batch and in rows like the training ones."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from jaxlogic.analysis.monitoring.shifts import (
    LEAST_DECISION_PSI,
    LEAST_PSI,
    Discount,
    Finding,
    from_to,
)
from jaxlogic.counting.book import rule_key
from jaxlogic.data.splits import sample_rows
from jaxlogic.explain.counted import figure
from jaxlogic.explain.outcomes import Classes, outcomes_of
from jaxlogic.inference.predictor import Choices, Predictor

_LEAST_RULE_CHANGE = 0.03  # Smaller changes are expected of rules that overfit a few training rows.
# A rare decision has a small index however much it changes, so any change by this factor counts.
_RARE_SHARE, _LEAST_FACTOR = 0.2, 1.5
_NAMED_RULES = 3
_KEPT_RULES, _STORED_ROWS, _SECOND_SAMPLE_ROWS = 20_000, 16_384, 4096


def stored_choices(predictor: Predictor, slots: np.ndarray) -> Choices | None:
    """The rules that the training rows in these slots get, if the model stores enough to tell."""
    fitted, selector = predictor.fitted, predictor.fitted.selector
    if predictor.backbone.reads_truth_alone:
        return predictor.choose(predictor.encode_stored(slots))
    # The index has no `z`. Its beliefs about texts are too sure, unless they come from a recount.
    is_recounted = selector.book is not None and selector.book.earlier is not None
    beliefs_will_do = not selector.learns and (is_recounted or not fitted.pool.schema.texts)
    if beliefs_will_do or not selector.weighs_costs:
        return predictor.choose([selector.stored_rows(fitted, slots)])
    return None


def usual_choices(predictor: Predictor) -> list[Choices]:
    """The rules of up to two samples of rows like the training ones.

    Neither is quite like new rows. The backbone is more confident on its training rows. The stored
    validation rows were new to it, but it has been trained further since it read them.
    """
    fitted = predictor.fitted

    def of_sample(most: int) -> Choices | None:
        drawn = sample_rows(np.zeros(fitted.index.size, int), most, 0)
        return stored_choices(predictor, fitted.index.slots[drawn])

    if fitted.unseen is None or not fitted.selector.weighs_costs or fitted.steering.bans:
        found = [of_sample(_STORED_ROWS)]
    else:
        found = [
            predictor.choose([fitted.unseen]),
            of_sample(_SECOND_SAMPLE_ROWS),
        ]
    return [choices for choices in found if choices is not None]


class _Tally(NamedTuple):
    """Rows by their decision, by the bin of what is stated of them, and by their rule."""

    by_side: np.ndarray
    by_bin: np.ndarray
    by_rule: Counter[tuple[int, ...]]

    @property
    def rows(self) -> float:
        return self.by_side.sum()


class PredictionWatch:
    """The decisions, the stated probabilities or values, and the use of each rule."""

    def __init__(self, predictor: Predictor, usual: Choices, discount: Discount) -> None:
        self._discount = discount
        self._predictor, self._outcomes = predictor, outcomes_of(predictor)
        scores = self._scores(usual)[usual.given]
        self._edges = np.unique(np.quantile(scores, np.arange(1, 40) / 40))
        self._middle = float(np.median(scores))
        self._old = self._tally(usual)
        self._new = _Tally(0 * self._old.by_side, 0 * self._old.by_bin, Counter())

    def _scores(self, choices: Choices) -> np.ndarray:
        """Each rule's value, its probability of the later class, or with more classes its highest."""
        stated = self._outcomes.stated(choices.rules)
        return stated[:, -1] if stated.shape[1] <= 2 else stated.max(axis=1)

    def _tally(self, choices: Choices) -> _Tally:
        outcomes, scores = self._outcomes, self._scores(choices)
        used = np.bincount(choices.given, minlength=len(choices.rules))
        if isinstance(outcomes, Classes):
            sides = outcomes.decide(outcomes.stated(choices.rules))
        else:
            sides = scores > self._middle
        return _Tally(
            np.bincount(sides, used, max(outcomes.target.outputs, 2)),
            np.bincount(np.searchsorted(self._edges, scores), used, len(self._edges) + 1),
            Counter(dict(zip(map(rule_key, choices.rules), used.tolist(), strict=True))),
        )

    def add(self, choices: Choices) -> None:
        """Counts a part of the batch."""
        so_far, part = self._new, self._tally(choices)
        common = Counter(dict((so_far.by_rule + part.by_rule).most_common(_KEPT_RULES)))
        self._new = _Tally(so_far.by_side + part.by_side, so_far.by_bin + part.by_bin, common)

    def _of_share(
        self, kind: str, name: object, what: str, old: float, new: float, least_psi: float
    ) -> Finding:
        difference = self._discount.compare_shares(old, self._old.rows, new, self._new.rows)
        change = from_to(what, old / self._old.rows, new / self._new.rows)
        return Finding.of(kind, name, difference, change, least_psi)

    def _decisions(self, name: object) -> Iterator[tuple[Hashable, Finding]]:
        """Compares each decision's share. Of two, only a rare one is tested, or else the one that grew."""
        old, new = self._old.by_side, self._new.by_side
        before, after, middle = old / old.sum(), new / new.sum(), figure(self._middle)
        sides = self._outcomes.target.classes or (f"up to {middle}", f"above {middle}")
        one = np.argmin(before) if before.min() < _RARE_SHARE else np.argmax(after - before)
        for at in range(len(sides)) if len(sides) > 2 else [one]:
            fewer, more = sorted([before[at], after[at]])
            least_psi = 0 if more > _LEAST_FACTOR * fewer else LEAST_DECISION_PSI
            what = f"predicted {sides[at]}"
            finding = self._of_share("predictions", name, what, old[at], new[at], least_psi)
            yield (at if len(sides) > 2 else "decision"), finding._replace(is_decision=True)

    def _stated(self, name: object) -> Finding:
        old, new, classes = self._old.by_bin, self._new.by_bin, self._outcomes.target.classes
        before, after = (bins.cumsum()[:-1] / bins.sum() for bins in (old, new))
        at = np.argmax(np.abs(after - before))
        if len(classes) == 2:
            what = f"a probability of {classes[1]}"
        else:
            what = "a confidence" if classes else "a prediction"
        change = from_to(f"{what} of at most {figure(self._edges[at])}", before[at], after[at])
        return Finding.of("predictions", name, self._discount.compare_bins(old, new), change)

    def _rule_text(self, rule: tuple[int, ...]) -> str:
        book = self._predictor.book
        return (f"rule {book.by_rule[rule]}: " if book else "") + self._predictor.fitted.pool.text(
            rule
        )

    def _columns_of(self, rule: tuple[int, ...]) -> frozenset[str]:
        atoms = self._predictor.fitted.pool.rule(rule)
        return frozenset(str(leaf.column) for atom in atoms for leaf in atom.leaves())

    def _rules(self) -> Iterator[tuple[Hashable, Finding]]:
        old, new = self._old.by_rule, self._new.by_rule
        for rule in sorted(old.keys() | new.keys()):
            if abs(old[rule] / self._old.rows - new[rule] / self._new.rows) >= _LEAST_RULE_CHANGE:
                text = self._rule_text(rule)
                finding = self._of_share("rule", text, "given to", old[rule], new[rule], LEAST_PSI)
                yield rule, finding._replace(columns=self._columns_of(rule))

    def rules_testing(self, column: str) -> tuple[str, ...]:
        """The rules that test a column, with their use before and now. Those that moved most come first."""
        old, new = self._old, self._new
        shares = {
            rule: (old.by_rule[rule] / old.rows, new.by_rule[rule] / new.rows)
            for rule in sorted(old.by_rule.keys() | new.by_rule.keys())
            if column in self._columns_of(rule)
        }
        most = sorted(shares, key=lambda rule: -abs(shares[rule][1] - shares[rule][0]))[
            :_NAMED_RULES
        ]
        return tuple(from_to(f"{self._rule_text(rule)}, given to", *shares[rule]) for rule in most)

    def findings(self) -> dict[Hashable, Finding]:
        """The comparisons by their subject, before any adjustment for their number."""
        name = self._outcomes.target.name or "the target"
        return dict([*self._decisions(name), ("stated", self._stated(name)), *self._rules()])


def _shared(findings: list[Finding]) -> Finding:
    """One comparison as it is in the watch that finds it least certain.

    A rare decision occurs too seldom among the few validation rows to prove its change. So if it has changed
    as against every watch, the most certain one counts.
    """
    pick = max if any(finding.least_psi for finding in findings) else min
    chosen = pick(findings, key=lambda finding: finding.shift.p_value)
    return chosen._replace(least_psi=max(finding.least_psi for finding in findings))


def shared_findings(watches: list[PredictionWatch]) -> list[Finding]:
    """The comparisons that every watch has made."""
    found = [watch.findings() for watch in watches]
    subjects = (
        subject for subject in (found[0] if found else ()) if all(subject in f for f in found)
    )
    return [_shared([own[subject] for own in found]) for subject in subjects]
