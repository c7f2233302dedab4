"""Makes a SQLite file with declared keys from the CSV files of the Ergast database of Formula 1.

python examples/make_racing.py FOLDER racing.db
"""

import csv
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

PARENTS = {
    "raceId": "races",
    "driverId": "drivers",
    "constructorId": "constructors",
    "circuitId": "circuits",
}


def make_racing(folder: Path, path: Path) -> None:
    """Each file is a table, whose first column is its key. NUMERIC leaves words and dates text."""
    with closing(sqlite3.connect(path)) as database, database:
        for file in sorted(folder.glob("*.csv")):
            with file.open(encoding="utf-8", newline="") as lines:
                (key, *others), *rows = csv.reader(lines)
            columns = [f'"{key}" INTEGER PRIMARY KEY'] + [
                f'"{name}" NUMERIC' + (f" REFERENCES {PARENTS[name]}" if name in PARENTS else "")
                for name in others
            ]
            database.execute(f'CREATE TABLE "{file.stem}" ({", ".join(columns)})')
            database.executemany(
                f'INSERT INTO "{file.stem}" VALUES ({", ".join("?" * len(columns))})',
                ([None if cell == r"\N" else cell for cell in row] for row in rows),
            )


if __name__ == "__main__":
    make_racing(*map(Path, sys.argv[1:]))
