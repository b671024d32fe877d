"""A list as one SQL query, which predicts where there is no Python."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxlogic.analysis.exporting.sql import DIALECTS, SqlWriter, identifier
from jaxlogic.errors import InputError, printable, unknown_name
from jaxlogic.explain.book_tables import book_records
from jaxlogic.explain.counted import CountedRule
from jaxlogic.files.atomic import replacing_file
from jaxlogic.models.base import Folder, RuleModel, predictor_of

_LONGEST_POSTGRESQL_NAME = 63  # In bytes. PostgreSQL silently truncates longer names.


def _by_rule(
    writer: SqlWriter, records: Sequence[CountedRule], values: Iterable[object], name: str
) -> str:
    listed = list(values)
    branches = [
        f"\n    WHEN {r.rule_id} THEN {writer.literal(value)}"
        for r, value in zip(records, listed, strict=True)
    ]
    case = f"CASE rule_id{''.join(branches)}\n  END"
    if isinstance(listed[0], float):  # Otherwise the database would read these as decimals.
        case = f"CAST({case} AS DOUBLE PRECISION)"
    return f"{case} AS {identifier(name)}"


def export_scorer(
    model: RuleModel,
    path: Folder,
    *,
    dialect: str = "sqlite",
    table: str = "data",
    keep: Sequence[str] | str = (),
) -> str:
    """Writes a list as one SELECT, and returns it.

    For each row of the table, it gives `rule_id`, `prediction` and each `probability_LABEL`.

    Args:
        model: One with `selector="list"`.
        path: The file.
        dialect: `"sqlite"`, `"duckdb"` or `"postgresql"`.
        table: The table or view to score, with the model's columns, and its gaps as nulls.
        keep: Columns of the table to return as well, such as its key.
    """
    predictor = predictor_of(model)
    fitted, kept = predictor.fitted, [keep] if isinstance(keep, str) else list(keep)
    if fitted.selector.weighs_costs:
        raise InputError(
            "Only a list predicts without its network. Fit with selector='list', or call "
            "condense(N, selector='list')."
        )
    if dialect not in DIALECTS:
        raise unknown_name("SQL dialect", dialect, DIALECTS)
    writer = SqlWriter(fitted.pool.schema, dialect)
    records = book_records(predictor)
    outputs = {"prediction": [record.prediction for record in records]}
    for label in fitted.target.classes:
        outputs[f"probability_{label}"] = [
            (record.probabilities or {})[label] for record in records
        ]
    if dialect == "postgresql" and any(
        len(name.encode()) > _LONGEST_POSTGRESQL_NAME for name in outputs
    ):
        raise InputError(
            "A label is too long for a column name in PostgreSQL. Fit with shorter ones."
        )
    if taken := {name.casefold() for name in kept} & {"rule_id", *map(str.casefold, outputs)}:
        raise InputError(f"The scorer has its own column {min(taken)!r}. Do not keep the table's.")
    branches = []
    for record in records:
        if (condition := writer.condition(record.atoms)) is None:
            raise InputError(
                f"Rule {record.rule_id} uses Python code of your own, and has no SQL. Strike it."
            )
        branches.append(
            f"    -- {printable(record.rule)}\n    WHEN {condition} THEN {record.rule_id}\n"
        )
    own = [*map(writer.column_name, kept)]
    columns = [
        *own,
        "rule_id",
        *(_by_rule(writer, records, values, name) for name, values in outputs.items()),
    ]
    query = (
        "SELECT\n  " + ",\n  ".join(columns) + f"\nFROM (\n  SELECT {', '.join([*own, 'CASE'])}\n"
        f"{''.join(branches)}  END AS rule_id\n  FROM {identifier(table)}\n) AS scored;\n"
    )
    with replacing_file(Path(path)) as draft:
        draft.write_text(query, "utf-8", newline="")
    return query
