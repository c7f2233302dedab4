"""Writes a made-up shop's database into the working folder, with monthly labels of its customers.

A customer who has just complained of a late delivery is likely to stop ordering.
"""

import csv
import random
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from typing import Any

TABLES = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, city TEXT, age INTEGER);
CREATE TABLE products (id INTEGER PRIMARY KEY, aisle TEXT, price REAL);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers,
                     order_date DATE, total REAL);
CREATE TABLE lines (order_id INTEGER REFERENCES orders, product_id INTEGER REFERENCES products,
                    quantity INTEGER);
CREATE TABLE tickets (id INTEGER PRIMARY KEY, customer_id INTEGER REFERENCES customers,
                      created_at DATE, topic TEXT);
"""
FIRST_DAY = date(2023, 1, 1)


def first_of(month: int) -> date:
    return date(FIRST_DAY.year + month // 12, 1 + month % 12, 1)


def simulate(customers: int, months: int) -> tuple[dict[str, list[Any]], list[Any]]:
    """The tables' rows, and what each customer spent in each month."""
    rng = random.Random(0)
    aisles = ["tea", "coffee", "bread", "cheese"]
    prices = [round(rng.uniform(3, 25), 2) for _ in range(40)]
    rows: dict[str, list[Any]] = {name: [] for name in ("customers", "orders", "lines", "tickets")}
    rows["products"], spent = [(at, aisles[at % 4], p) for at, p in enumerate(prices)], []
    for who in range(customers):
        rows["customers"].append((who, rng.choice(["Oslo", "Turin", "Lyon"]), rng.randint(18, 80)))
        appetite, is_upset = rng.randint(1, 3), False
        for month in range(months):
            days = [str(first_of(month) + timedelta(rng.randint(1, 27))) for _ in range(4)]
            is_away, totals = rng.random() < (0.8 if is_upset else 0.04), []
            for day in [] if is_away else days[: rng.randint(1, appetite)]:
                basket = {rng.randrange(40): rng.randint(1, appetite) for _ in range(2)}
                totals.append(round(sum(prices[at] * count for at, count in basket.items()), 2))
                rows["lines"] += [(len(rows["orders"]), *line) for line in basket.items()]
                rows["orders"].append((len(rows["orders"]), who, day, totals[-1]))
            topic = rng.choices(["delivery", "invoice", "praise", None], [3, 2, 2, 15])[0]
            rows["tickets"] += [(len(rows["tickets"]), who, days[-1], topic)] * bool(topic)
            is_upset = topic == "delivery"
            spent.append((who, month, round(sum(totals), 2)))
    return rows, spent


def make_database(path: Path, rows: dict[str, list[Any]], before: date) -> None:
    orders = [row for row in rows["orders"] if row[2] < str(before)]
    kept = {row[0] for row in orders}
    rows = rows | {
        "orders": orders,
        "lines": [row for row in rows["lines"] if row[0] in kept],
        "tickets": [row for row in rows["tickets"] if row[2] < str(before)],
    }
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(TABLES)
        for name, own in rows.items():
            database.executemany(f"INSERT INTO {name} VALUES ({','.join('?' * len(own[0]))})", own)


def make_churn(folder: Path, customers: int = 400, months: int = 12) -> None:
    """A label on the first of a month tells of that month. The last month's are empty."""
    rows, spent = simulate(customers, months + 2)
    make_database(folder / "shop.db", rows, first_of(months))
    make_database(folder / "next-shop.db", rows, first_of(months + 1))
    for name, column in (("churn", "churned"), ("spend", "spend")):
        with open(folder / f"{name}.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(["customer_id", "date", column])
            for who, month, total in spent:
                label = total if name == "spend" else "no" if total else "yes"
                if 1 <= month <= months:
                    csv.writer(file).writerow(
                        [who, first_of(month), label if month < months else ""]
                    )


if __name__ == "__main__":
    make_churn(Path())
