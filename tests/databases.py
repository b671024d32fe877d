"""The three SQL engines, each with a frame as its table `data`."""

import contextlib
import glob
import os
import shutil
import sqlite3
import subprocess
import tempfile

import duckdb
import pandas as pd
import psycopg
import pytest

from jaxlogic.analysis.sql import identifier

TYPES = {"b": "BOOLEAN", "i": "BIGINT", "u": "BIGINT", "f": "DOUBLE PRECISION"}


@contextlib.contextmanager
def postgresql_server():
    """Debian's PostgreSQL in a temporary folder, listening on a socket there and on no port."""
    found = glob.glob("/usr/lib/postgresql/*/bin/pg_ctl") or [shutil.which("pg_ctl")]
    if not found[0]:
        pytest.skip("PostgreSQL is not installed: run `apt-get install postgresql`")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        user = "postgres" if os.getuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(folder, user)

        def control(*words):
            subprocess.run(
                [found[0], "-D", f"{folder}/data", "-s", *words],
                user=user,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        control("init", "-o", "-U tester -A trust -E UTF8 --locale=C --no-sync")
        control(
            "start",
            "-l",
            f"{folder}/log",
            "-o",
            f"-k {folder} -c listen_addresses='' -c timezone=Asia/Tokyo",
        )
        try:
            with psycopg.connect(
                host=folder, user="tester", dbname="postgres", autocommit=True
            ) as server:
                yield server
        finally:
            control("stop", "-m", "immediate")


def _column_type(values):
    if values.dtype.kind == "M":
        return "TIMESTAMPTZ" if values.dt.tz else "TIMESTAMP"
    return "REAL" if values.dtype == "float32" else TYPES.get(values.dtype.kind, "TEXT")


def with_table(dialect, frame, request):
    """A connection whose table `data` holds the frame."""
    if dialect == "sqlite":
        frame.to_sql("data", connection := sqlite3.connect(":memory:"), index=False)
        return connection
    if dialect == "duckdb":
        return duckdb.connect().register("data", frame)
    server = request.getfixturevalue("postgresql")
    columns = ", ".join(
        f"{identifier(name)} {_column_type(values)}" for name, values in frame.items()
    )
    server.execute(f"DROP TABLE IF EXISTS data; CREATE TABLE data ({columns})")
    with server.cursor().copy("COPY data FROM STDIN") as copy:
        for row in frame.astype(object).itertuples(index=False):
            copy.write_row([None if pd.isna(cell) else cell for cell in row])
    return server


def fetch(connection, query):
    cursor = connection.execute(query)
    return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])
