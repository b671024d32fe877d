"""Explanations: a rule with its record, for one row and for many; as text, records and HTML."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, overload

import numpy as np
import pandas as pd

from jaxlogic.atoms.atom import Atom
from jaxlogic.data.table import Label, Name
from jaxlogic.errors import printable, public
from jaxlogic.explain.cited_words import TextReader
from jaxlogic.explain.counted import CountedRule, by_text, figure, percent
from jaxlogic.explain.counterfactuals import Change

# A text above the first length is shortened to the second length on each side of a highlight.
_MAX_FULL_TEXT_CHARS, _CONTEXT_CHARS = 1200, 150
_CARD = "border:1px solid #8885;border-radius:6px;padding:.6em .9em;margin:.6em 0;overflow-wrap:anywhere"
_LINE = '<div{style}><b style="display:inline-block;min-width:3.2em">{heading}</b> {text}</div>'
_WARNING = ' style="border-left:3px solid #d9822b;padding-left:.5em"'

_ROWS_SHOWN = 5


def _unmarked_html(text: str, shorten: bool) -> str:
    cut = shorten and len(text) > 2 * _CONTEXT_CHARS
    return escape(f"{text[:_CONTEXT_CHARS]} \u2026 {text[-_CONTEXT_CHARS:]}" if cut else text)


def highlight(text: str, spans: Sequence[tuple[int, int]]) -> Iterator[str]:
    """Yields HTML for the text with its spans marked. A long text is cut to the parts near them."""
    position, shorten = 0, len(text) > _MAX_FULL_TEXT_CHARS
    for start, end in sorted(spans)[:50]:
        if end > position:
            yield _unmarked_html(text[position:start], shorten)
            yield f"<mark>{escape(text[max(start, position) : end])}</mark>"
            position = end
    yield _unmarked_html(text[position:], shorten)


def card(
    title: str,
    lines: Sequence[tuple[str, str]],
    texts: Mapping[Name, str],
    spans: Sequence[Mapping[str, Any]],
) -> str:
    """A titled box with an explanation's lines, and its texts with the rule's words marked."""
    parts = [f'<div style="opacity:.75">{escape(title)}</div>']
    for heading, text in lines:
        style = _WARNING if heading in ("WEAK", "NOTE", "REFER") else ""
        parts.append(_LINE.format(style=style, heading=escape(heading), text=escape(text)))
    for column, text in texts.items():
        column_spans = [(span["start"], span["end"]) for span in spans if span["column"] == column]
        marked = "".join(highlight(text, column_spans))
        parts.append(f'<p style="margin:.5em 0 0"><i>{escape(str(column))}:</i> {marked}</p>')
    # The first class keeps a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore card" style="{_CARD}">{"".join(parts)}</div>'


def _mixed_record(weight: float, rule: CountedRule) -> dict[str, object]:
    """Here `weight` is the rule's part in the mixture, so that of its rows takes another name."""
    own = {"rows_weight" if k == "weight" else k: value for k, value in rule.to_record().items()}
    return {"weight": weight, **own}


@public
@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(CountedRule):
    """The rule behind one row's prediction. docs/records.md describes the fields.

    `belief` is the backbone's own prediction for the row. `points` and `score` are those of a book's
    scorecard. `spans` is None unless the model reads text. The fields after it are None unless they were
    requested.
    """

    row: int
    belief: Mapping[Label, float] | float | None = None
    points: Mapping[Label, int] | int | None = None
    score: Mapping[Label, float] | float | None = None
    referred: bool | None = None
    spans: list[dict[str, Any]] | None = None
    mixture: list[tuple[float, CountedRule]] | None = None
    rival: CountedRule | None = None
    without: list[tuple[Atom, CountedRule]] | None = None
    change: Change | None = None
    precedents: list[int] | None = None
    reasons: list[dict[str, Any]] | None = None
    choice: dict[str, Any] | None = None
    uncited: list[dict[str, Any]] | None = None
    _asked: tuple[str, ...] = field(compare=False)
    _texts: Mapping[Name, str] = field(compare=False)
    _reader: TextReader = field(compare=False)

    @property
    def rule_with_words(self) -> str:
        """The rule as it reads for this row, where each word group leads with the text's own words."""
        return self._reader.rule_with_words(self.atoms, self.rule, self._texts, self.spans or [])

    def _conditions(self) -> str:
        return self.rule_with_words

    def _card_lines(self) -> Iterator[tuple[str, str]]:
        """The row's score; and if they were asked for, the terms and the sums behind its rule."""

        def shown(points: Any) -> str:
            if isinstance(points, Mapping):
                return printable(", ".join(f"{label} {own:+}" for label, own in points.items()))
            return f"{points:+}"

        if isinstance(self.score, Mapping):
            top = max(self.score, key=self.score.__getitem__)
            yield "CARD", f"a score of {percent(self.score[top])} for {printable(str(top))}"
        elif self.score is not None and self.probabilities:
            later = printable(str([*self.probabilities][1]))
            yield "CARD", f"{self.points:,} points, a score of {percent(self.score)} for {later}"
        elif self.score is not None:
            yield (
                "CARD",
                f"{self.points:,} points, a score of {figure(self.score, self.spread or 0)}",
            )
        if self.choice:
            yield from (
                ("Term", f"{term['term']}: {shown(term['points'])}")
                for term in self.choice["terms"]
            )
            for at, rule in enumerate(self.choice["rules"]):
                total = f"distance {rule['distance']} + charge {rule['charge']} = {rule['sum']}"
                yield (
                    "Lost" if at else "Won",
                    f"rule {rule['rule_id']}, at {shown(rule['points'])}: {total}",
                )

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
        if self.referred:
            lines.append(("REFER", "to a person: the promised precision does not cover this row"))
        lines += self._card_lines()
        lines += [
            (f"Reason {n}", printable(reason["text"]))
            for n, reason in enumerate(self.reasons or (), 1)
        ]
        lines += [("Without", rule._brief(atom)) for atom, rule in self.without or ()]
        if "rival" in self._asked:
            lines.append(("Rival", self.rival._brief() if self.rival else "none found"))
        if "change" in self._asked:
            lines.append(("Change", str(self.change or "none found in the rule's columns")))
        for move in self.uncited or ():
            shift = (
                f"{100 * move['shift']:+.1f} percentage points"
                if self.probabilities
                else f"{figure(move['shift'])}"
            )
            lines.append(
                (
                    "Uncited",
                    printable(
                        f"if {move['column']} were {move['value']}, the figure would move by {shift}"
                    ),
                )
            )
        if self.precedents:
            lines.append(("Precedents", "training rows " + ", ".join(map(str, self.precedents))))
        return lines

    def __repr__(self) -> str:
        return f"Row {self.row}\n{self}"

    def _repr_html_(self) -> str:
        return card(f"Row {self.row}", self._lines(), self._texts, self.spans or [])

    def to_record(self) -> dict[str, Any]:
        record = {"row": self.row, **super().to_record(), "belief": by_text(self.belief)}
        if self.score is not None:
            record["score"] = by_text(self.score)
        if self.referred is not None:
            record["referred"] = self.referred
        if self.spans is not None:
            record |= {"spans": self.spans, "rule_with_words": self.rule_with_words}
        details = {
            "mixture": [_mixed_record(weight, rule) for weight, rule in self.mixture or ()],
            "reasons": self.reasons,
            "without": [
                {"atom": atom.to_record(), **rule.to_record()} for atom, rule in self.without or ()
            ],
            "rival": self.rival and self.rival.to_record(),
            "change": self.change and self.change.to_record(),
            "precedents": self.precedents,
            "choice": self.choice,
            "uncited": self.uncited,
        }
        return record | {name: value for name, value in details.items() if name in self._asked}


def flat_frame(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Converts records to a table, with per-class values and interval ends in separate columns."""
    singular = {"probabilities": "probability", "counts": "count", "thresholds": "threshold"}
    singular |= {
        "weighted_counts": "weighted_count",
        "belief": "belief",
        "score": "score",
    }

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
@dataclass(frozen=True, eq=False, repr=False)
class Explanations(Sequence[Explanation]):
    """One `Explanation` for each row. Rows with the same rule share its storage.

    Its fields are internal. After the distinct rules and what reads their words, each has an entry for each
    row: the position of its rule, its number, its label in the input's index, its belief and any points
    and score as `[rows, outputs]`, its texts, any details, and if the model checks words, those that matter.
    """

    _rules: Sequence[CountedRule]
    _reader: TextReader
    _given: np.ndarray
    _rows: np.ndarray
    _labels: pd.Index
    _figures: Mapping[str, np.ndarray]
    _texts: Mapping[Name, np.ndarray]
    _extras: Mapping[str, Sequence[object]]
    _citable: np.ndarray | None

    def __len__(self) -> int:
        return len(self._given)

    @overload
    def __getitem__(self, at: int) -> Explanation: ...
    @overload
    def __getitem__(self, at: slice) -> "Explanations": ...
    def __getitem__(self, at: int | slice) -> "Explanation | Explanations":
        texts: dict[Name, Any] = {name: column[at] for name, column in self._texts.items()}
        extras: dict[str, Any] = {name: column[at] for name, column in self._extras.items()}
        citable = None if self._citable is None else self._citable[at]
        figures = {name: values[at] for name, values in self._figures.items()}
        if isinstance(at, slice):
            own = self._given[at], self._rows[at], self._labels[at], figures
            return Explanations(self._rules, self._reader, *own, texts, extras, citable)
        rule = self._rules[self._given[at]]
        by_label: dict[str, Any] = {
            name: dict(zip(rule.probabilities or (), line.tolist(), strict=True))
            if len(line) > 1
            else line.item()
            for name, line in figures.items()
        }
        return Explanation(
            **vars(rule) | extras | by_label,
            row=int(self._rows[at]),
            spans=self._reader.spans(rule.atoms, texts, citable) if texts else None,
            _asked=tuple(extras),
            _texts=texts,
            _reader=self._reader,
        )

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
        if self._extras:
            return flat_frame(self.to_records()).set_axis(self._labels)
        frame = flat_frame([rule.to_record() for rule in self._rules]).take(self._given)
        frame.insert(0, "row", self._rows)
        for name in (name for name in self._figures if self._rules and name != "points"):
            values = self._figures[name]
            labels = self._rules[0].probabilities or ()
            frame[[f"{name}_{label}" for label in labels] if values.shape[1] > 1 else [name]] = (
                values
            )
        if self._texts:
            own = [(explanation.spans, explanation.rule_with_words) for explanation in self]
            frame[["spans", "rule_with_words"]] = pd.DataFrame(own, frame.index, range(2))
        return frame.set_axis(self._labels)
