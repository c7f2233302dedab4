"""Writes a made-up club's exports into the working folder: this week's, and next week's."""

import csv
import random

INTERESTS = {
    "hiking": "trail summit boots map camp river",
    "chess": "opening endgame gambit puzzle clock rating",
    "baking": "bread oven dough flour cake recipe",
}
EVERYDAY = "weekend friends coffee travel music evening"
CITIES = ["Lisbon", "Oslo", "Turin"]


def write(name: str, header: str, rows: list[list[object]]) -> None:
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])


rng = random.Random(0)
members: list[list[object]] = []
friendships: list[list[object]] = []
groups: dict[str, list[str]] = {interest: [] for interest in INTERESTS}
for number in range(330):
    member, interest = f"m{number:04}", rng.choice(list(INTERESTS))
    words = rng.choices(INTERESTS[interest].split() + 4 * EVERYDAY.split(), k=6)
    age = rng.randint(18, 70) if rng.random() < 0.9 else ""
    known = interest if number % 8 == 0 else ""
    members.append([member, age, rng.choice(CITIES), " ".join(words), known])
    for _ in range(3):
        group = groups[interest if rng.random() < 0.8 else rng.choice(list(INTERESTS))]
        if group:
            friendships.append([member, rng.choice(group)])
    groups[interest].append(member)
    if number in (299, 329):
        week = "" if number == 299 else "next-"
        write(f"{week}nodes.csv", "id age city bio interest", members)
        write(f"{week}edges.csv", "source target", friendships)
