"""Explanations: a rule with its record, for one row and for many."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np
import pandas as pd

from jaxlogic.atoms.atom import Atom
from jaxlogic.data.table import Label, Name
from jaxlogic.errors import printable
from jaxlogic.explain import markup
from jaxlogic.explain.cited_words import TextReader
from jaxlogic.explain.counted import CountedRule, by_text, figure
from jaxlogic.explain.counterfactuals import Change
from jaxlogic.naming import public

_ROWS_SHOWN = 5


def _mixed_record(weight: float, rule: CountedRule) -> dict[str, object]:
    """Here `weight` is the rule's part in the mixture, so that of its rows takes another name."""
    own = {"rows_weight" if k == "weight" else k: value for k, value in rule.to_record().items()}
    return {"weight": weight, **own}


@public
@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(CountedRule):
    """The rule behind one row's prediction. docs/records.md describes the fields.

    `belief` is the backbone's own prediction for the row. `spans` is None unless the model reads text. The
    fields after it are None unless they were requested.
    """

    row: int
    belief: Mapping[Label, float] | float | None = None
    spans: list[dict[str, Any]] | None = None
    mixture: list[tuple[float, CountedRule]] | None = None
    rival: CountedRule | None = None
    without: list[tuple[Atom, CountedRule]] | None = None
    change: Change | None = None
    precedents: list[int] | None = None
    reasons: list[dict[str, Any]] | None = None
    _asked: tuple[str, ...] = field(default=(), compare=False)
    _texts: Mapping[Name, str] = field(default_factory=dict, compare=False)
    _reader: TextReader = field(default=TextReader(), compare=False)

    @property
    def rule_with_words(self) -> str:
        """The rule as it reads for this row, where each word group leads with the text's own words."""
        return self._reader.rule_with_words(self.atoms, self.rule, self._texts, self.spans or [])

    def _conditions(self) -> str:
        return self.rule_with_words

    def _lines(self) -> list[tuple[str, str]]:
        lines = super()._lines()
        if self.mixture:
            stated = (
                figure(self.prediction)
                if self.probabilities is None
                else (
                    f"{printable(str(self.prediction))}: {self.probabilities[self.prediction]:.1%}"
                )
            )
            parts = [(f"{weight:.0%}", rule._brief()) for weight, rule in self.mixture]
            notes = [line for line in lines if line[0] in ("WEAK", "NOTE")]
            return [("MIX", f"{stated}, from these rules by weight"), *parts, *notes]
        lines += [
            (f"Reason {n}", printable(reason["text"]))
            for n, reason in enumerate(self.reasons or (), 1)
        ]
        lines += [("Without", rule._brief(atom)) for atom, rule in self.without or ()]
        if "rival" in self._asked:
            lines.append(("Rival", self.rival._brief() if self.rival else "none found"))
        if "change" in self._asked:
            lines.append(("Change", str(self.change or "none found in the rule's columns")))
        if self.precedents:
            lines.append(("Precedents", "training rows " + ", ".join(map(str, self.precedents))))
        return lines

    def __repr__(self) -> str:
        return f"Row {self.row}\n{self}"

    def _repr_html_(self) -> str:
        return markup.card(f"Row {self.row}", self._lines(), self._texts, self.spans or [])

    def _extra_records(self) -> dict[str, object]:
        record: dict[str, object] = {}
        if (belief := self.belief) is not None:
            record["belief"] = by_text(belief) if isinstance(belief, Mapping) else belief
        if self.spans is not None:
            record |= {"spans": self.spans, "rule_with_words": self.rule_with_words}
        if self.mixture:
            record["mixture"] = [_mixed_record(weight, rule) for weight, rule in self.mixture]
        if self.reasons is not None:
            record["reasons"] = self.reasons
        if self.without is not None:
            record["without"] = [
                {"atom": atom.to_record(), **rule.to_record()} for atom, rule in self.without
            ]
        for name, value in (("rival", self.rival), ("change", self.change)):
            if name in self._asked:
                record[name] = value and value.to_record()
        return record if self.precedents is None else record | {"precedents": self.precedents}

    def to_record(self) -> dict[str, Any]:
        return {"row": self.row, **super().to_record(), **self._extra_records()}


def flat_frame(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Converts records to a table, with per-class values and interval ends in separate columns."""
    singular = {"probabilities": "probability", "counts": "count", "thresholds": "threshold"}
    singular |= {"weighted_counts": "weighted_count", "belief": "belief"}

    def cells(record: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
        for name, value in record.items():
            if name in singular and isinstance(value, Mapping):
                yield from ((f"{singular[name]}_{label}", item) for label, item in value.items())
            elif name == "interval":
                yield from zip(
                    ("interval_low", "interval_high"), value or (np.nan, np.nan), strict=True
                )
            elif name in ("weak", "hidden"):
                yield name, "; ".join(value)
            else:
                yield (
                    name,
                    np.nan
                    if value is None and name in ("sufficiency", "mean", "spread")
                    else value,
                )

    return pd.DataFrame([dict(cells(record)) for record in records])


@public
class Explanations(Sequence[Explanation]):
    """One `Explanation` for each row. Rows with the same rule share its storage."""

    _labels: pd.Index | None = None  # The input's own index.
    _reader = TextReader()
    _citable: np.ndarray | None = None  # Each row's words that matter, if the model checks them.
    _beliefs: np.ndarray | None = None

    def __init__(
        self,
        rules: Sequence[CountedRule],
        given: np.ndarray,
        rows: np.ndarray,
        texts: Mapping[Name, np.ndarray],
        extras: Mapping[str, Sequence[object]],
        labels: pd.Index | None = None,
        negations: frozenset[str] = frozenset(),
        reader: TextReader | None = None,
        citable: np.ndarray | None = None,
        beliefs: np.ndarray | None = None,
    ) -> None:
        self._rules, self._given, self._rows = rules, given, rows
        self._texts, self._extras, self._labels = texts, extras, labels
        self._reader = reader or TextReader(negations)
        self._citable, self._beliefs = citable, beliefs

    def __len__(self) -> int:
        return len(self._given)

    @overload
    def __getitem__(self, at: int) -> Explanation: ...
    @overload
    def __getitem__(self, at: slice) -> "Explanations": ...
    def __getitem__(self, at: int | slice) -> "Explanation | Explanations":
        texts = {name: column[at] for name, column in self._texts.items()}
        extras: dict[str, Any] = {name: column[at] for name, column in self._extras.items()}
        citable = None if self._citable is None else self._citable[at]
        beliefs = None if self._beliefs is None else self._beliefs[at]
        if isinstance(at, slice):
            labels = None if self._labels is None else self._labels[at]
            return Explanations(
                self._rules,
                self._given[at],
                self._rows[at],
                texts,
                extras,
                labels,
                reader=self._reader,
                citable=citable,
                beliefs=beliefs,
            )
        rule = self._rules[self._given[at]]
        spans = self._reader.spans(rule.atoms, texts, citable) if texts else None  # type: ignore[arg-type]
        fields = vars(rule) | extras | {"_texts": texts, "_reader": self._reader}
        if beliefs is not None:
            classes, own = rule.probabilities, beliefs.tolist()
            fields["belief"] = own[0] if classes is None else dict(zip(classes, own, strict=True))
        return Explanation(**fields, row=int(self._rows[at]), spans=spans, _asked=tuple(extras))

    def _rest(self) -> list[str]:
        return [f"... and {len(self) - _ROWS_SHOWN:,} more rows"] if len(self) > _ROWS_SHOWN else []

    def __repr__(self) -> str:
        return "\n\n".join([*map(repr, self[:_ROWS_SHOWN]), *self._rest()]) or "No rows"

    def _repr_html_(self) -> str:
        return (
            "".join([*(reason._repr_html_() for reason in self[:_ROWS_SHOWN]), *self._rest()])
            or "No rows"
        )

    def to_records(self) -> list[dict[str, Any]]:
        """One dictionary of plain JSON values for each row; docs/records.md lists the fields."""
        return [explanation.to_record() for explanation in self]

    def to_frame(self) -> pd.DataFrame:
        """A table with the input's index, and columns for each label's probability and count."""
        labels = pd.RangeIndex(len(self)) if self._labels is None else self._labels
        if self._extras:
            return flat_frame(self.to_records()).set_axis(labels)
        frame = flat_frame([rule.to_record() for rule in self._rules]).take(self._given)
        frame.insert(0, "row", self._rows)
        if self._beliefs is not None and self._rules:
            classes = self._rules[0].probabilities
            names = ["belief"] if classes is None else [f"belief_{label}" for label in classes]
            frame[names] = self._beliefs
        if self._texts:
            own = [(explanation.spans, explanation.rule_with_words) for explanation in self]
            frame[["spans", "rule_with_words"]] = pd.DataFrame(own, frame.index, range(2))
        return frame.set_axis(labels)
