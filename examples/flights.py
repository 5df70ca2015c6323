"""Will a flight be late? From the raw table, through a comparison of three models, to one that is saved and asked."""

import argparse
import pickle
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from fastml.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from fastml.linear_model import LogisticRegression
from fastml.preprocessing import TableEncoder

NUMBERS = ["month", "sched_dep_time", "sched_arr_time", "distance"]
CATEGORIES = ["weekday", "carrier", "origin", "dest"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", help="the flights from New York in 2013, as in the data set nycflights13")
parser.add_argument("--rows", type=int, help="use a random sample of this many flights")
parser.add_argument("--save", type=Path, default="flights.pickle", help="where to save the best model")
arguments = parser.parse_args()

# A cancelled flight has no delay. Only what the timetable says is known beforehand, so `dep_delay` is no feature.
flights = pd.read_csv(arguments.csv).dropna(subset="arr_delay").sample(frac=1, random_state=0)[: arguments.rows]
dates = pd.to_datetime(flights[["month", "day"]].assign(year=2013))
X, late = flights.assign(weekday=dates.dt.day_name())[NUMBERS + CATEGORIES], flights["arr_delay"] > 15

# A linear model wants a 0/1 column for each value, months too. Trees need only a number that stands for it.
one_hot = TableEncoder(types={"month": "category"}, min_frequency=20, sparse_output=True)
numbered = TableEncoder(scale=None, types=dict.fromkeys(CATEGORIES, "ordinal"))
unordered = [name in CATEGORIES for name in X]
models = {
    "logistic regression": make_pipeline(one_hot, LogisticRegression()),
    "random forest": make_pipeline(
        numbered, RandomForestClassifier(50, min_samples_leaf=100, categorical_features=unordered, random_state=0)
    ),
    "boosting": make_pipeline(
        numbered, HistGradientBoostingClassifier(max_depth=4, categorical_features=unordered, random_state=0)
    ),
}

# One storm delays a whole day's flights. So days are held out whole, or a model would gain by learning the weather.
test = dates.dt.day_of_year % 5 == 0
print(f"{len(X):,} flights, {late.mean():.0%} of them over 15 minutes late. Area under the ROC curve, in 3 folds:")
scores = {}
for name, model in models.items():
    folds = cross_val_score(model, X[~test], late[~test], groups=dates[~test], cv=GroupKFold(3), scoring="roc_auc")
    scores[name] = folds.mean()
    print(f"  {name:20} {folds.mean():.3f} ± {folds.std():.3f}")

winner = max(scores, key=scores.get)
best = models[winner].fit(X[~test], late[~test])
area = roc_auc_score(late[test], best.predict_proba(X[test])[:, 1])
print(f"On the days kept out of the comparison, {winner} has {area:.3f}")
arguments.save.write_bytes(pickle.dumps(best.fit(X, late)))

# In a web service, later: the pipeline takes a record as it comes from JSON, with no data frame.
model = pickle.loads(arguments.save.read_bytes())
record = {"month": 7, "weekday": "Thursday", "sched_dep_time": 1830, "sched_arr_time": 2045}
record |= {"carrier": "EV", "origin": "EWR", "dest": "ATL", "distance": 746}
print(f"An evening flight to Atlanta in July is late with probability {model.predict_proba(record)[0, 1]:.2f}")
