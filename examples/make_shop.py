"""Writes a made-up shop's exports into the working folder: its orders and its products."""

import csv
import random
from datetime import date, timedelta

GOODS = {
    "camping": "tent stove lantern backpack compass hammock flask tarp map boots",
    "baking": "whisk flour yeast tin scales apron sieve spatula timer bowl",
    "cycling": "helmet pump chain saddle bell pedals tyre lock pannier gloves",
    "painting": "easel canvas brush palette varnish charcoal sketchbook pastels ink frame",
    "gardening": "spade seeds hose shears compost rake trowel pots twine bulbs",
    "music": "guitar strings tuner capo amplifier cable metronome songbook stand drum",
    "fishing": "rod reel hooks bait net waders float line stool cooler",
    "sewing": "needles thread scissors thimble buttons fabric pins zip chalk pattern",
}


def write(name: str, header: str, rows: list[list[object]]) -> None:
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(), *rows])


rng = random.Random(0)
shelves = {hobby: goods.split() for hobby, goods in GOODS.items()}
orders: list[list[object]] = []
for number in range(400):
    # A customer has two hobbies, and now and then buys something else.
    hobbies, bought = rng.sample(list(shelves), 2), set()
    for day in sorted(rng.sample(range(365), rng.randint(5, 12))):
        shelf = shelves[rng.choice(hobbies if rng.random() < 0.85 else list(shelves))]
        product = shelf[int(len(shelf) * rng.random() ** 1.5)]
        if product not in bought:
            bought.add(product)
            orders.append([f"c{number:03}", product, date(2024, 1, 1) + timedelta(day)])

write("orders.csv", "customer product date", orders)
write(
    "products.csv",
    "product department price",
    [[product, hobby, rng.randint(3, 90)] for hobby in shelves for product in shelves[hobby]],
)
