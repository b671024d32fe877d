"""Rules as JSON, SQL or a spreadsheet."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jaxlogic.analysis.exporting.queries import conditions, script
from jaxlogic.analysis.exporting.sql import (
    DIALECTS,
    SqlWriter,
    check_dialect,
    table_name,
)
from jaxlogic.data.frames import TableLike
from jaxlogic.errors import InputError
from jaxlogic.explain.book_tables import book_records, training_choices
from jaxlogic.explain.counted import CountedRule
from jaxlogic.explain.explanations import flat_frame
from jaxlogic.explain.outcomes import outcomes_of
from jaxlogic.files.atomic import replacing_file
from jaxlogic.files.writers import write_frames
from jaxlogic.models.base import Folder, RuleModel, predictions_of, predictor_of
from jaxlogic.version import __version__

RULE_FORMATS = (".json", ".sql", ".csv", ".tsv", ".parquet")


def checked_ending(path: Path, known: tuple[str, ...]) -> str:
    """A file's ending, which must be one of those `known`."""
    if path.suffix.lower() not in known or path.is_dir():
        raise InputError(f"Cannot write {path}. Name a file that ends in {', '.join(known)}.")
    return path.suffix.lower()


def _rules_in_use(model: RuleModel, X: TableLike) -> list[tuple[CountedRule, int]]:
    predictor = predictor_of(model)
    if predictor.book is not None:
        if X is not None:
            whole = predictions_of(model, X).with_whole_book()
            return list(zip(whole.records, whole.used.tolist(), strict=True))
        # The stored truths and beliefs are all that a book needs of a row.
        used = training_choices(predictor)[0].used.tolist()
        return list(zip(book_records(predictor), used, strict=True))
    if X is not None:
        choices = predictions_of(model, X).choices
    elif predictor.backbone.reads_truth_alone:
        choices = predictor.choose(predictor.encode_stored())
    else:
        raise InputError(
            "This model reads more of a row than it stores. Pass the rows whose rules to export."
        )
    pairs = zip(
        outcomes_of(predictor).count(choices.rules),
        np.bincount(choices.given).tolist(),
        strict=True,
    )
    return sorted(pairs, key=lambda pair: -pair[1])


def export_rules(
    model: RuleModel,
    path: Folder,
    X: TableLike | None = None,
    *,
    dialect: str = "sqlite",
    table: str = "training",
    schema: str | None = None,
) -> int:
    """Writes the rules that some rows get, the most used first, or a whole book. Returns their number.

    Args:
        model: A fitted model.
        path: A `.json`, `.sql`, `.csv`, `.tsv` or `.parquet` file.
        X: The rows; by default the training rows, if the model stores enough of them.
        dialect: `"sqlite"`, `"duckdb"` or `"postgresql"`. JSON has all.
        table: The table that a `.sql` file's queries count in.
        schema: The database schema that the table lies in, if it must be named.
    """
    path = Path(path)
    ending = checked_ending(path, RULE_FORMATS)
    check_dialect(dialect)
    rules = _rules_in_use(model, X)
    fitted = predictor_of(model).fitted
    writers = {name: SqlWriter(fitted.pool.schema, name) for name in DIALECTS}

    def records(sql: Iterable[object]) -> list[dict[str, object]]:
        return [
            rule.to_record() | {"used": used, "sql": own}
            for (rule, used), own in zip(rules, sql, strict=True)
        ]

    if ending not in (".json", ".sql"):
        write_frames(path, [flat_frame(records(conditions(rules, writers[dialect])))])
        return len(rules)
    with replacing_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        if ending == ".sql":
            file.writelines(script(rules, writers[dialect], fitted, table_name(table, schema)))
        else:
            contents = {
                "version": __version__,
                "target": fitted.target.name,
                "training_rows": fitted.index.size,
                "steering": fitted.steering_summary,
                "atoms": [atom.to_record() for atom in fitted.pool],
                "rules": records(
                    dict(zip(writers, own, strict=True))
                    for own in zip(*(conditions(rules, w) for w in writers.values()), strict=True)
                ),
            }
            json.dump(contents, file, ensure_ascii=False, indent=1)
    return len(rules)
