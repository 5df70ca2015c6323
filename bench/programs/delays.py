"""Will a flight from New York be late?"""

import sys

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RandomizedSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

flights = pd.read_csv(f"{sys.argv[1]}/classification/flights.csv.gz").dropna(subset="arr_delay")
numbers = ["month", "day", "sched_dep_time", "sched_arr_time", "distance"]
categories = ["carrier", "origin", "dest"]
X_train, X_test, y_train, y_test = train_test_split(
    flights[numbers + categories], flights["arr_delay"] > 15, test_size=0.5, random_state=0
)

one_hot = make_column_transformer((StandardScaler(), numbers), (OneHotEncoder(handle_unknown="ignore"), categories))
ordinal = make_column_transformer(
    (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), categories), remainder="passthrough"
)
choices = {"learning_rate": [0.03, 0.1, 0.3], "max_leaf_nodes": [15, 31, 63], "l2_regularization": [0, 1]}
search = RandomizedSearchCV(
    HistGradientBoostingClassifier(random_state=0), choices, n_iter=4, cv=3, scoring="roc_auc", random_state=0
)
models = {
    "logistic regression": make_pipeline(one_hot, LogisticRegression(max_iter=1000)),
    "random forest": make_pipeline(ordinal, RandomForestClassifier(min_samples_leaf=10, n_jobs=-1, random_state=0)),
    "boosting": make_pipeline(ordinal, search),
}
scores = {}
for name, model in models.items():
    scores[name] = roc_auc_score(y_test, model.fit(X_train, y_train).predict_proba(X_test)[:, 1])
    print(f"{name}: AUC {scores[name]:.3f}")
print(f"best: {max(scores, key=scores.get)}, where boosting has {search.best_params_}")
