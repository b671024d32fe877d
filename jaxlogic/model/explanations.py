"""Explanations: a rule with its record, for one row and for many."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd

from jaxlogic.atoms.atom import Atom, rule_text
from jaxlogic.atoms.words import word_spans
from jaxlogic.data.table import Name
from jaxlogic.errors import printable

_SHOWN = 5


@dataclass(frozen=True)
class CountedRule:
    """A rule and its record on the training rows.

    Attributes:
        atoms: The tests, joined by AND. Empty for the empty rule, which gives the base rate.
        prediction: The label, as it was given at training.
        probabilities: For each label, from the counts alone.
        support: The training rows that the rule covers.
        counts: Those rows by label.
        interval: The 95% Wilson interval of the predicted label's share.
        sufficiency: How much of what the network knows the rule says: 1 for all, 0 for nothing.
        thresholds: With `class_weight`, the weights as shares: the prediction is the label whose
            probability is the largest multiple of its threshold.
    """

    atoms: tuple[Atom, ...]
    prediction: Any
    probabilities: Mapping[Any, float]
    support: int
    counts: Mapping[Any, int]
    interval: tuple[float, float]
    sufficiency: float
    thresholds: Mapping[Any, float] | None = None

    @property
    def rule(self) -> str:
        """The rule as text."""
        return rule_text(self.atoms)

    def outcome(self) -> str:
        """The prediction and the record behind it, in words."""
        hits, (low, high) = self.counts[self.prediction], self.interval
        text = (
            f"{printable(str(self.prediction))}: {hits / self.support:.1%} of the {self.support:,} "
            f"training rows that match (95% interval {low:.1%} to {high:.1%})"
        )
        if self.thresholds:
            text += f"; weighted decision, threshold {self.thresholds[self.prediction]:.1%}"
        return text

    def __str__(self) -> str:
        return f"IF   {self.rule}\nTHEN {self.outcome()}"

    def to_record(self) -> dict[str, Any]:
        """The fields as plain JSON values; labels that are keys become strings."""
        record = {
            "prediction": self.prediction,
            "probabilities": _by_text(self.probabilities),
            "rule": self.rule,
            "atoms": [atom.to_record() for atom in self.atoms],
            "support": self.support,
            "counts": _by_text(self.counts),
            "interval": list(self.interval),
            "sufficiency": self.sufficiency,
        }
        if self.thresholds:
            record["thresholds"] = _by_text(self.thresholds)
        return record


def _by_text(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(label): value for label, value in values.items()}


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(CountedRule):
    """The rule behind one row's prediction. It has the fields of `CountedRule`.

    Attributes:
        row: The position in the input, from 0.
        spans: Where the rule's words stand in this row's texts, as `column`, `value`, `start` and
            `end`. None if the model reads no text.
    """

    row: int
    spans: list[dict[str, Any]] | None = None

    def __repr__(self) -> str:
        return f"Row {self.row}\n{self}"

    def to_record(self) -> dict[str, Any]:
        spans = {} if self.spans is None else {"spans": self.spans}
        return {"row": self.row, **super().to_record(), **spans}


def flat_frame(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Records as a table, with a column for each label's figure and each end of the interval."""
    singular = {"probabilities": "probability", "counts": "count", "thresholds": "threshold"}

    def cells(record: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, value in record.items():
            if name in singular:
                yield from ((f"{singular[name]}_{label}", item) for label, item in value.items())
            elif name == "interval":
                yield from zip(("interval_low", "interval_high"), value, strict=True)
            else:
                yield name, value

    return pd.DataFrame([dict(cells(record)) for record in records])


class Explanations(Sequence[Explanation]):
    """One `Explanation` for each row. Rows with the same rule share its storage."""

    def __init__(
        self,
        rules: Sequence[CountedRule],
        given: np.ndarray,
        rows: np.ndarray,
        texts: Mapping[Name, np.ndarray],
    ) -> None:
        self._rules, self._given, self._rows, self._texts = rules, given, rows, texts

    def __len__(self) -> int:
        return len(self._given)

    @overload
    def __getitem__(self, at: int) -> Explanation: ...
    @overload
    def __getitem__(self, at: slice) -> "Explanations": ...
    def __getitem__(self, at: int | slice) -> "Explanation | Explanations":
        if isinstance(at, slice):
            texts = {name: column[at] for name, column in self._texts.items()}
            return Explanations(self._rules, self._given[at], self._rows[at], texts)
        rule = self._rules[self._given[at]]
        own = {name: column[at] for name, column in self._texts.items()}
        spans = word_spans(rule.atoms, own) if own else None
        return Explanation(**vars(rule), row=int(self._rows[at]), spans=spans)

    def __repr__(self) -> str:
        more = [f"... and {len(self) - _SHOWN:,} more rows"] if len(self) > _SHOWN else []
        return "\n\n".join([*map(repr, self[:_SHOWN]), *more]) or "No rows"

    def _shifted(self, start: int) -> "Explanations":
        """The same explanations, for a batch that begins at row `start` of a longer input."""
        return Explanations(self._rules, self._given, self._rows + start, self._texts)

    def to_records(self) -> list[dict[str, Any]]:
        """One dictionary of plain JSON values for each row; docs/records.md lists the fields."""
        return [explanation.to_record() for explanation in self]

    def to_frame(self) -> pd.DataFrame:
        """One line for each row, with a column for each label's probability and count."""
        frame = flat_frame([rule.to_record() for rule in self._rules]).take(self._given)
        frame.insert(0, "row", self._rows)
        if self._texts:
            frame["spans"] = [explanation.spans for explanation in self]
        return frame.reset_index(drop=True)
