"""Recommend films from MovieLens ratings: judge the model on what users went on to watch, and then put it to use."""

import argparse
from pathlib import Path

import pandas as pd

from fastml.recommend import ExplicitALS, ImplicitALS, MostPopular

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="holds ratings.csv and movies.csv, compressed or not")
parser.add_argument("--user", type=int, default=1)
arguments = parser.parse_args()

ratings, movies = (pd.read_csv(next(arguments.folder.glob(f"{name}.csv*"))) for name in ("ratings", "movies"))
titles = movies.set_index("movieId")["title"]
clicks = ratings.sort_values("timestamp", kind="stable")[["userId", "movieId"]]


def split_by_time(clicks: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Hold out the last fifth of each user's films. A random split would let the model see their future."""
    by_user = clicks.groupby("userId")
    is_late = by_user.cumcount() + 1 > 0.8 * by_user.transform("size")
    return clicks[~is_late], clicks[is_late]


def show(heading: str, films: object, scores: list[float]) -> None:
    print(f"\n{heading}")
    for title, score in zip(titles[films], scores, strict=True):
        print(f"  {score:4.2f}  {title}")


# Choose settings on the validation split, and keep the test split for the verdict.
past, test = split_by_time(clicks)
models = {
    "most popular": MostPopular(),
    "ALS, regularization=0.01": ImplicitALS(regularization=0.01, random_state=0),
    "ALS, defaults": ImplicitALS(random_state=0),
}
for name, (train, held_out) in {"validation": split_by_time(past), "test": (past, test)}.items():
    scores = pd.DataFrame([model.fit(train).evaluate(held_out, k=10) for model in models.values()], list(models))
    print(f"\nThe first 10 recommendations, on the {name} split\n{scores.round(3)}")

watched = ImplicitALS(random_state=0).fit(clicks)
show(f"Likeliest to be watched by user {arguments.user}", *watched.recommend(arguments.user, 5))

cartoons = titles.index[titles.isin(["Toy Story (1995)", "Finding Nemo (2003)", "Shrek (2001)"])]
show("For a new user who watched Toy Story, Finding Nemo and Shrek", *watched.recommend_new(cartoons, n=5))
show("For a new user who has watched nothing", *watched.recommend_new([], n=5))
show("Like Toy Story", *watched.similar_items(cartoons[0], 5))

stars = ExplicitALS(random_state=0).fit(ratings.userId, ratings.movieId, ratings.rating)
show(f"Best rated for user {arguments.user}", *stars.recommend(arguments.user, 5))
