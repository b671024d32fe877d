"""A rule with its statistics on the training rows, and their text and JSON forms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxlogic.atoms.atom import Atom, rule_text
from jaxlogic.data.design import DesignNames
from jaxlogic.data.table import Label
from jaxlogic.errors import printable

LOW_SUFFICIENCY, SPANS_DECISION = "low sufficiency", "the interval spans the decision"
FAR_FROM_BELIEF = "far from what is believed of this row"
NO_REASON = "no reason was found"
NO_EARLIER_RULE = "(no earlier rule of the list holds)"

_MAY_BE_NULL = (
    "spread",
    "mean",
    "interval",
    "sufficiency",
)  # Other fields are left out of a record.


def figure(value: float, scale: float = 0.0) -> str:
    """A number with four significant digits, or more if it is far larger than its `scale`."""
    extra = len(f"{abs(value) / scale:.0f}") - 1 if scale else 0
    return f"{float(f'{value:.{min(4 + extra, 15)}g}'):,.15g}"


def percent(share: float) -> str:
    """Formats a share with one decimal, but never rounds it to 0% or 100%.

    >>> percent(1), percent(0.9999), percent(0.0001)
    ('100.0%', 'over 99.9%', 'under 0.1%')
    """
    if 0.999 < share < 1:
        return "over 99.9%"
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


@dataclass(frozen=True, kw_only=True)
class CountedRule:
    """A rule and its record on the training rows. docs/records.md describes the fields.

    Those that do not apply, such as `counts` in regression, are None.
    """

    atoms: tuple[Atom, ...]
    prediction: Any
    support: int
    interval: tuple[float, float] | None
    sufficiency: float | None
    probabilities: Mapping[Label, float] | None = None
    counts: Mapping[Label, int] | None = None
    mean: float | None = None
    spread: float | None = None
    thresholds: Mapping[Label, float] | None = None
    estimated_support: float | None = None
    weak: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    rule_id: int | None = None
    reached: bool = False
    weight: float | None = None
    weighted_counts: Mapping[Label, float] | None = None
    weighted_sum: float | None = None
    groups: int | None = None
    effective_rows: float | None = None
    _names: DesignNames = field(default=DesignNames(), compare=False, repr=False)
    _interval_is_of_stated: bool = field(default=False, compare=False, repr=False)

    @property
    def rule(self) -> str:
        """The rule as text."""
        if self.reached and not self.atoms:
            return NO_EARLIER_RULE
        return rule_text(self.atoms)

    def _outcome(self) -> str:
        """The prediction and the record behind it, in words."""
        verb = "match"
        if self.reached:
            verb = "reach this rule and match" if self.atoms else "reach this rule"
        rows, spread = f"the {self.support:,} training rows that {verb}", self.spread or 0.0
        if groups := groups_text(self):
            rows += f", {groups},"
        weight = f"; {weight_text(self)}" if self.weight else ""
        if self._names.is_rate:
            text = f"a rate of {figure(self.prediction)}"
            record = f"{weight_text(self)}, over {rows.removesuffix(',')}"
            if self.interval:
                record += " (95% interval {} to {})".format(*map(figure, self.interval))
            if not math.isclose(self.mean or 0, self.prediction, rel_tol=0.01):
                record += f"; smoothed from {figure(self.mean or 0)}"
        elif self.counts is None:
            text = figure(self.prediction, spread)
            mean = f"{'weighted ' * bool(weight)}mean {figure(self.mean or 0, spread)}"
            record = f"{rows} have {mean} and spread {figure(spread)}{weight}"
        else:
            text = printable(str(self.prediction))
            low, high = self.interval or (0, 1)
            share = percent(observed(self) or 0) + " by weight" * bool(weight)
            interval = f"95% interval {low:.1%} to {high:.1%}"
            record = f"{share} of {rows.removesuffix(',')} ({interval}{weight})"
            if self._interval_is_of_stated and self.probabilities:
                stated = percent(self.probabilities[self.prediction])
                record = f"{stated} ({interval}), smoothed from {share} of {rows.removesuffix(',')}{weight}"
        record = record if self.support else "no training row matches"
        if self.estimated_support is not None:
            stated = f"{self.probabilities[self.prediction]:.1%} of" if self.probabilities else "on"
            record = f"estimated {stated} {self.estimated_support:,.0f} rows; counted, {record}"
        elif self.probabilities and self.support and not self._interval_is_of_stated:
            smoothed = percent(self.probabilities[self.prediction])
            record += f"; smoothed to {smoothed}" * (smoothed != percent(observed(self) or 0))
        if self.thresholds:
            record += (
                f"; weighted decision, threshold {self.thresholds[self.prediction]:.1%} for {text}"
            )
        return f"{text}: {record}"

    def _conditions(self) -> str:
        return self.rule

    def _lines(self) -> list[tuple[str, str]]:
        """Each printed line's heading and text."""
        lines = [("IF", self._conditions()), ("THEN", self._outcome())]
        if NO_REASON in self.weak:
            note = "No reason was found: no word of the text clearly argues for the prediction."
            lines = [("NOTE", note), ("THEN", self._outcome()), ("FROM", self._conditions())]
        if self.rule_id is not None:
            lines.insert(0, ("RULE", str(self.rule_id)))
        if self.weak:
            lines.append(("WEAK", printable("; ".join(self.weak))))
        if self.hidden:
            hidden = printable(", ".join(self.hidden))
            lines.append(
                ("NOTE", f"hidden from the rules, but still read by the network: {hidden}")
            )
        return lines

    def _brief(self, name: object = None) -> str:
        return f"{name or self.rule} -> {self._outcome()}" + (" [weak]" if self.weak else "")

    def __str__(self) -> str:
        return "\n".join(f"{heading:<4} {text}" for heading, text in self._lines())

    def to_record(self) -> dict[str, Any]:
        """The fields as plain JSON values; labels that are keys become strings."""
        is_numeric = self.probabilities is None
        fields = {
            "prediction": self.prediction,
            **({"spread": self.spread, "mean": self.mean} if is_numeric else {}),
            "probabilities": by_text(self.probabilities),
            "rule": self.rule,
            "atoms": [atom.to_record() for atom in self.atoms],
            "support": self.support,
            "counts": by_text(self.counts),
            "weight": self.weight,
            "weighted_counts": by_text(self.weighted_counts),
            "weighted_sum": self.weighted_sum,
            "groups": self.groups,
            "effective_rows": self.effective_rows,
            "interval": self.interval and list(self.interval),
            "sufficiency": self.sufficiency,
            "weak": list(self.weak),
            "rule_id": self.rule_id,
            "reached": self.reached or None,
            "thresholds": by_text(self.thresholds),
            "estimated": self.estimated_support is not None or None,
            "estimated_support": self.estimated_support,
            "hidden": list(self.hidden) or None,
        }
        return {
            name: value
            for name, value in fields.items()
            if value is not None or name in _MAY_BE_NULL
        }


def observed(rule: CountedRule) -> float | None:
    """The predicted class's share of the covered training rows, or their mean target."""
    if rule.counts is None:
        return rule.mean
    if rule.weighted_counts is not None:
        return rule.weighted_counts[rule.prediction] / (sum(rule.weighted_counts.values()) or 1)
    return rule.counts[rule.prediction] / max(rule.support, 1)


def _amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else figure(value)


def weight_text(rule: CountedRule) -> str:
    """The weight of a rule's rows in words, or the events and exposure of a rate; empty without weights."""
    if rule.weight is None:
        return ""
    if not rule._names.is_rate:
        total_weight = f"total weight {_amount(rule.weight)}"
        if rule.weighted_sum is None:
            return total_weight
        return f"weighted sum {_amount(rule.weighted_sum)}, {total_weight}"
    total, name = rule.weighted_sum or 0.0, rule._names.weights
    events = f"{round(total):,} event{'s' * (round(total) != 1)}"
    if abs(total - round(total)) > 1e-6 * max(total, 1) ** 0.5:
        events = f"a total of {_amount(total)}"
    return f"{events} in an exposure of {_amount(rule.weight)}" + (
        f" ({printable(str(name))})" if name else ""
    )


def groups_text(rule: CountedRule) -> str:
    """How many groups a rule rests on, in words; empty without groups."""
    if rule.groups is None:
        return ""
    if rule._names.are_copies:
        return f"{rule.groups:,} of them distinct"
    name = rule._names.groups
    by_name = "" if name is None else f" by {printable(str(name))}"
    return f"in {rule.groups:,} group{'s' * (rule.groups != 1)}{by_name}"


def by_text(values: Any) -> Any:
    """Values by label, with the labels as strings, as JSON needs its keys. Anything else stays as it is."""
    return {str(label): v for label, v in values.items()} if isinstance(values, Mapping) else values
