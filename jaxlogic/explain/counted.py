"""A rule with its statistics on the training rows, and their text and JSON forms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxlogic.atoms.atom import Atom, rule_text
from jaxlogic.data.table import Label
from jaxlogic.errors import printable

LOW_SUFFICIENCY, SPANS_DECISION = "low sufficiency", "the interval spans the decision"
FAR_FROM_BELIEF = "far from what is believed of this row"
NO_EARLIER_RULE = "(no earlier rule of the list holds)"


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
    _bands: bool = field(default=False, compare=False, repr=False)

    @property
    def rule(self) -> str:
        """The rule as text."""
        if self.reached and not self.atoms:
            return NO_EARLIER_RULE
        return rule_text(self.atoms, self._bands)

    def _outcome(self) -> str:
        """The prediction and the record behind it, in words."""
        verb = "reach this rule" + " and match" * bool(self.atoms) if self.reached else "match"
        rows, spread = f"the {self.support:,} training rows that {verb}", self.spread or 0.0
        if self.counts is None:
            text = figure(self.prediction, spread)
            record = (
                f"{rows} have mean {figure(self.mean or 0, spread)} and spread {figure(spread)}"
            )
        else:
            text = printable(str(self.prediction))
            low, high = self.interval or (0, 1)
            record = (
                f"{percent(observed(self) or 0)} of {rows} (95% interval {low:.1%} to {high:.1%})"
            )
        record = record if self.support else "no training row matches"
        if self.estimated_support is not None:
            stated = f"{self.probabilities[self.prediction]:.1%} of" if self.probabilities else "on"
            record = f"estimated {stated} {self.estimated_support:,.0f} rows; counted, {record}"
        elif self.probabilities and self.support:
            smoothed = percent(self.probabilities[self.prediction])
            record += f"; smoothed to {smoothed}" * (smoothed != percent(observed(self) or 0))
        if self.thresholds:
            record += (
                f"; weighted decision, threshold {self.thresholds[self.prediction]:.1%} for {text}"
            )
        return f"{text}: {record}"

    def _lines(self) -> list[tuple[str, str]]:
        """Each printed line's heading and text."""
        lines = [("IF", self.rule), ("THEN", self._outcome())]
        if self.rule_id is not None:
            lines.insert(0, ("RULE", str(self.rule_id)))
        if self.weak:
            lines.append(("WEAK", "; ".join(self.weak)))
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
        record: dict[str, object] = {"prediction": self.prediction}
        if self.probabilities is None:
            record |= {"spread": self.spread, "mean": self.mean}
        else:
            record["probabilities"] = _by_text(self.probabilities)
        record |= {
            "rule": self.rule,
            "atoms": [atom.to_record() for atom in self.atoms],
            "support": self.support,
        }
        if self.counts is not None:
            record["counts"] = _by_text(self.counts)
        record |= {
            "interval": self.interval and list(self.interval),
            "sufficiency": self.sufficiency,
            "weak": list(self.weak),
        }
        if self.rule_id is not None:
            record["rule_id"] = self.rule_id
        if self.reached:
            record["reached"] = True
        if self.thresholds:
            record["thresholds"] = _by_text(self.thresholds)
        if self.estimated_support is not None:
            record |= {"estimated": True, "estimated_support": self.estimated_support}
        if self.hidden:
            record["hidden"] = list(self.hidden)
        return record


def observed(rule: CountedRule) -> float | None:
    """The predicted class's share of the covered training rows, or their mean target."""
    if rule.counts is None:
        return rule.mean
    return rule.counts[rule.prediction] / max(rule.support, 1)


def _by_text(values: Mapping[Label, float]) -> dict[str, float]:
    return {str(label): value for label, value in values.items()}
