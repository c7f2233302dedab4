"""Writes a made-up bank's exports into the working folder: its payments, and some verdicts."""

import csv
import random
from datetime import datetime, timedelta

rng = random.Random(0)
accounts = [f"A{number:04}" for number in range(1000)]
usual = {account: rng.lognormvariate(4.5, 0.7) for account in accounts}
mules = rng.sample(accounts, 80)
payments: list[list[object]] = []


def pay(day: float, payer: str, payee: str, amount: float, channel: str) -> None:
    time = datetime(2024, 1, 1) + timedelta(seconds=round(day * 86_400))
    payments.append([time, payer, payee, f"{amount:.2f}", channel])


for _ in range(12_000):
    payer, payee = rng.sample(accounts, 2)
    channel = rng.choices(["card", "transfer", "cash"], [6, 3, 1])[0]
    pay(rng.uniform(0, 182), payer, payee, usual[payer] * rng.lognormvariate(0, 0.8), channel)
for mule in mules:
    # A mule collects a few sums in cash, and passes them on within days.
    day, sums = rng.uniform(0, 175), [rng.uniform(300, 990) for _ in range(rng.randint(2, 5))]
    for amount in sums:
        pay(day + rng.uniform(0, 3), rng.choice(accounts), mule, amount, "cash")
    pay(day + 4, mule, rng.choice(accounts), 0.95 * sum(sums), "transfer")

with open("payments.csv", "w", newline="", encoding="utf-8") as file:
    rows = ([f"P{at:05}", *row] for at, row in enumerate(sorted(payments)))
    csv.writer(file).writerows(
        [["payment_id", "time", "payer", "payee", "amount", "channel"], *rows]
    )
with open("reviewed.csv", "w", newline="", encoding="utf-8") as file:
    verdicts = ([own, "mule" if own in mules else "honest"] for own in rng.sample(accounts, 400))
    csv.writer(file).writerows([["account", "verdict"], *verdicts])
