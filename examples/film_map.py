"""Draws the README's map of films, from vectors of MovieLens's ml-latest-small.

In the folder with its ratings.csv and movies.csv:

    crgnn embed ratings.csv --types user,film --nodes film=movies.csv -o z.parquet
    python film_map.py

It needs pandas, and writes films.png.
"""

import re

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.manifold import TSNE

FILMS = 800  # Those with the most ratings.
# A film gets the colour of the first of these genres that it has.
COLOURS = {
    "Children": "#e69f00",
    "Horror": "#222222",
    "Sci-Fi": "#56b4e9",
    "Action": "#0072b2",
    "Romance": "#cc79a7",
    "Comedy": "#009e73",
    "Drama": "#d55e00",
}
APART = [0.2, 0.12]  # The least distance between two titles, as shares of the map's sides.

films = pd.read_csv("movies.csv", index_col="movieId")
films = films.loc[pd.read_csv("ratings.csv")["movieId"].value_counts().index[:FILMS]]
z = pd.read_parquet("z.parquet").query("type == 'film'").astype({"id": int})
z = z.drop(columns="type").set_index("id").loc[films.index]
films[["x", "y"]] = TSNE(metric="cosine", random_state=0).fit_transform(z.to_numpy())
films["genre"] = [next((g for g in COLOURS if g in genres), "Other") for genres in films["genres"]]

figure, axes = plt.subplots(figsize=(8, 3.4), layout="constrained")
for genre, colour in (COLOURS | {"Other": "#bbbbbb"}).items():
    group = films[films["genre"] == genre]
    axes.scatter(group["x"], group["y"], s=12, color=colour, linewidths=0, label=genre)
places = films[["x", "y"]] / (films[["x", "y"]].max() - films[["x", "y"]].min())
named: list[int] = []
for film_id in [1, *films.index]:  # Toy Story, and then the most rated films that have room.
    film = films.loc[film_id]
    title = re.sub(r"(.*), (The|An?)$", r"\2 \1", re.split(r":| \(| and the ", film["title"])[0])
    crowded = ((places.loc[named] - places.loc[film_id]).abs() < APART).all(axis=1).any()
    if crowded or len(title) > 18:
        continue
    named.append(film_id)
    axes.scatter(film["x"], film["y"], s=30, facecolors="none", edgecolors="black")
    axes.annotate(
        title,
        (film["x"], film["y"]),
        xytext=(0, 7),
        textcoords="offset points",
        ha="center",
        fontsize=9,
        bbox={"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1},
    )
figure.legend(loc="outside right center", frameon=False, fontsize=9, markerscale=2)
axes.set_axis_off()
figure.savefig("films.png", dpi=100)
