"""A book or a list as one Python file that needs no package: the model first, then how a row is read."""

import inspect
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from jaxlogic.analysis import python_cells
from jaxlogic.atoms import atom as ops
from jaxlogic.atoms.atom import Atom
from jaxlogic.data import literals
from jaxlogic.data.schema import first_gap_mark, new_value_mark, out_of_range_mark
from jaxlogic.data.table import Column
from jaxlogic.data.tokens import ELIDED, is_unspaced, phrase_tokens
from jaxlogic.errors import InputError, printable
from jaxlogic.explain.book_tables import book_of, book_records
from jaxlogic.explain.scoring import meaning_of_points, point_columns, term_texts
from jaxlogic.io.manifest import model_fingerprint
from jaxlogic.rules.fitted import Fitted
from jaxlogic.rules.scorecard import POINTS_PER_NAT, PointScale

_LAST_UNSPACED = 0x33479  # No script without spaces has a later code point.

_LIST = '''
def score(row):
    """The prediction for one row, which is a dictionary of its columns. It gets the first true rule."""
    x, marks = read_row(row, COLUMNS)
    record = next(record for holds, record in RULES if holds(x))
    return marked(record, marks)
'''
_BOOK = '''
def score(row):
    """The prediction for one row, which is a dictionary of its columns.

    It gets the true rule with the least sum of distance and charge. Of rules that tie, the first wins.
    """
    x, marks = read_row(row, COLUMNS)
    points = [sum(own) for own in zip(*(own for holds, own in CARD if holds(x)))]
    true_rules = (rule for rule in RULES if rule[0](x))
    *_, record = min(true_rules, key=lambda rule: distance(points, rule[1]) + rule[2])
    return marked(record, marks) | dict(zip(OUTPUTS, scores(points)))
'''


def _literal(value: object) -> str:
    """A value as Python source. `repr` writes an infinity as a bare name."""
    return (
        f"float('{value}')" if isinstance(value, float) and not np.isfinite(value) else repr(value)
    )


def _spaced(phrase: str) -> str:
    return f" {' '.join(phrase_tokens(phrase))} "


def _is_known(atom: Atom) -> str:
    """The condition that a simple atom's column has a usable value."""
    cell = f"x[{atom.column!r}]"
    if atom.op in ops.TEXT_OPS:
        return f"{cell}[0] == ' '"
    return f"{cell} is not GAP" + (f" and {cell} not in {atom.excepted!r}" if atom.excepted else "")


def _word_test(atom: Atom) -> str:
    cell = f"x[{atom.column!r}]"
    if atom.op in ops.GROUP_OPS:
        found = f"members({cell}, GROUPS[{(atom.column, atom.name)!r}])"
        return (
            f"{found} >= {atom.value}"
            if atom.op == ops.AT_LEAST
            else f"{found} <= {atom.value} and {_is_known(atom)}"
        )
    phrase = repr(_spaced(atom.value))
    if atom.op == ops.TWICE:
        return f"follows({cell}, {phrase}, {phrase}, 1)"
    return (
        f"{phrase} in {cell}"
        if atom.op == ops.CONTAINS
        else f"{phrase} not in {cell} and {_is_known(atom)}"
    )


def _test(atom: Atom, fitted: Fitted) -> str:
    """An atom as a Python expression of the cells `x`."""
    cell, terms = f"x[{atom.column!r}]", (_test(term, fitted) for term in atom.terms)
    if atom.op in (ops.AND, ops.FIXED, ops.OR):
        return "(" + (" or " if atom.op == ops.OR else " and ").join(terms) + ")"
    if atom.op == ops.NOT and not any(part.op == ops.CUSTOM for part in atom.parts()):
        known = (
            _is_known(leaf) for leaf in atom.leaves() if leaf.op not in (ops.MISSING, ops.PRESENT)
        )
        return " and ".join([f"not ({next(terms)})", *dict.fromkeys(known)])
    if atom.op == ops.BEFORE:
        early, late = (_spaced(term.value) for term in atom.terms)
        return f"follows(x[{atom.terms[0].column!r}], {early!r}, {late!r}, {len(early) - 1})"
    if atom.terms or atom.op == ops.CUSTOM:
        raise InputError(
            f"{atom} is Python code of your own, which cannot be written out. Hide that atom."
        )
    if atom.op in ops.TEXT_OPS:
        return _word_test(atom)
    if atom.op in (ops.MISSING, ops.PRESENT):
        return f"{cell} is {'not ' * (atom.op == ops.PRESENT)}GAP"
    if atom.op in ops.CYCLES:
        return f"date_part({cell}, {atom.op.removesuffix(' in')!r}, {atom.zone or 'UTC'!r}) in {atom.value!r}"
    if atom.op in (ops.IN, ops.NOT_IN):
        return f"{cell} {atom.op} {atom.value!r}" + f" and {_is_known(atom)}" * (
            atom.op == ops.NOT_IN
        )
    value = atom.value
    if fitted.pool.schema.column(atom.column).kind == "date":
        value = pd.Timestamp(value).tz_localize(None).to_pydatetime(warn=False)
    test = f"{cell} {'==' if atom.op == '=' else atom.op} {_literal(value)}"
    return f"{test} and {cell} not in {atom.excepted!r}" if atom.excepted else test


def _function(atoms: Sequence[Atom], fitted: Fitted) -> str:
    return "lambda x: " + (" and ".join(_test(atom, fitted) for atom in atoms) or "True")


def _unspaced_letters() -> str:
    """A pattern for the letters of the scripts that are written without spaces."""
    codes = np.array([code for code in range(_LAST_UNSPACED + 1) if is_unspaced(chr(code))])
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return "[" + "".join(f"{chr(run[0])}-{chr(run[-1])}" for run in runs) + "]"


def _column_facts(column: Column, fitted: Fitted) -> dict[str, object]:
    """What `python_cells.read_row` must know of a column."""
    facts = {
        key: getattr(column, key)
        for key in ("categories", "written", "percent", "missing", "zoned", "zone")
    }
    if column.dtype:  # A cell may hold a cut as single precision rounds it.
        cuts = [
            a.value for a in fitted.pool if a.column == column.name and isinstance(a.value, float)
        ]
        with np.errstate(over="ignore"):
            twins = zip(np.array(cuts).astype(column.dtype).tolist(), cuts, strict=True)
        facts["single_precision"] = {
            twin: cut for twin, cut in twins if twin != cut and np.isfinite(twin)
        }
    if column.kind == "text":
        rules = fitted.pool.schema.word_rules
        facts |= {"unspaced": _unspaced_letters(), "elided": rules.splits_elisions and ELIDED}
        facts["ignores_turkish_dots"] = rules.ignores_turkish_dots
    facts["if_new"] = column.kind == "category" and new_value_mark(column)
    if column.bounds:
        facts |= {key: getattr(column, key) for key in ("bounds", "special", "has_infinities")}
        facts["if_outside"] = out_of_range_mark(column)
    facts["if_missing"] = not column.has_gaps and first_gap_mark(column)
    return {"name": column.name, "kind": column.kind} | {
        key: value for key, value in facts.items() if value
    }


def _scores(scale: PointScale) -> str:
    """The score as an expression of the list `points`."""
    if scale.is_linear:
        return (
            f"[points[0] * {scale.step!r}]"
            if scale.step >= 1
            else f"[points[0] / {round(1 / scale.step)}]"
        )
    if scale.columns > 1:
        return f"[1 / sum(math.exp((other - own) / {POINTS_PER_NAT}) for other in points) for own in points]"
    if scale.target.classes:
        return f"[1 / (1 + math.exp(-points[0] / {POINTS_PER_NAT}))]"
    return f"[math.exp(points[0] / {POINTS_PER_NAT})]"


def _model_lines(fitted: Fitted) -> Iterator[str]:
    book, card, cited = book_of(fitted, "This"), fitted.scorecard, list[Atom]()
    if card:
        yield f"# Each term's condition and points. {printable(meaning_of_points(fitted))}\nCARD = ["
        for term, text, points in zip(
            card.terms, term_texts(fitted), card.points.tolist(), strict=True
        ):
            cited += fitted.pool.rule(term)
            yield f"    # {printable(text)}\n    ({_function(fitted.pool.rule(term), fitted)}, {points}),"
        yield "]\n"
    yield f"# Each rule's condition, {'points, charge ' if card else ''}and record.\nRULES = ["
    for at, rule in enumerate(book_records(fitted)):
        own = ""
        if book.aims is not None and book.charges is not None and book.is_offered is not None:
            if not book.is_offered[at]:
                continue
            own = f" {book.aims[at].tolist()}, {book.charges[at]},"
        cited += rule.atoms
        record = {"rule_id": rule.rule_id, "rule": rule.rule, "prediction": rule.prediction}
        record |= {
            f"probability_{label}": share for label, share in (rule.probabilities or {}).items()
        }
        record |= {"support": rule.support, "weak": list(rule.weak)}
        if fitted.referral:
            record["referred"] = bool(fitted.is_referred(fitted.figures(book.rules[at, None]))[0])
        yield f"    ({_function(rule.atoms, fitted)},{own}\n     {record!r}),"
    yield "]\n"
    leaves = [leaf for atom in cited for leaf in atom.leaves()]
    if groups := {
        (leaf.column, leaf.name): tuple(map(_spaced, leaf.words))
        for leaf in leaves
        if leaf.op in ops.GROUP_OPS
    }:
        yield from (
            "GROUPS = {",
            *(f"    {name!r}: {words!r}," for name, words in groups.items()),
            "}\n",
        )
    yield from (
        "COLUMNS = [",
        *(f"    {_column_facts(c, fitted)!r}," for c in fitted.read_columns),
        "]\n",
    )
    if card:
        yield f"OUTPUTS = {point_columns(fitted, 'score')!r}\n\n"
        yield f"def scores(points):\n    return {_scores(PointScale(fitted.target))}\n"
    yield _BOOK if card else _LIST


def python_scorer(fitted: Fitted) -> str:
    """The source of a module whose `score(row)` predicts as this book or list does."""
    sources = "\n\n".join(
        inspect.getsource(module).split('"""', 2)[2] for module in (literals, python_cells)
    )
    statement = re.compile(
        r"^(?:import \w+|from \S+ import (?:\([^)]*\)|.*)|# This file .*)\n", re.MULTILINE
    )
    imports = {
        line for line in statement.findall(sources) if not line.startswith(("from jaxlogic", "#"))
    }
    return "\n".join(
        [
            f'"""A {fitted.form} of rules, from the jaxlogic model {model_fingerprint(fitted)}.\n',
            'Call `score(row)` with a dictionary. This file needs Python 3.11, and no package.\n"""\n',
            "".join(sorted(imports, key=lambda line: (line[0] != "i", line))),
            *_model_lines(fitted),
            "\n# The rest reads a row's cells as the model read those of its training rows.",
            re.sub(r"\n{4,}", "\n\n\n", statement.sub("", sources)).lstrip("\n"),
        ]
    )
