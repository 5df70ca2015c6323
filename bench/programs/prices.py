"""What sets the price of a house in California?"""

import sys

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import KNNImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

X = pd.read_csv(f"{sys.argv[1]}/regression/california_housing.csv.gz")
y = X.pop("median_house_value")
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)

prepare = make_column_transformer(
    (make_pipeline(StandardScaler(), KNNImputer()), make_column_selector(dtype_include="number")),
    (OneHotEncoder(handle_unknown="ignore"), ["ocean_proximity"]),
)
models = {
    "ridge": RidgeCV(),
    "nearest neighbours": KNeighborsRegressor(10),
    "random forest": RandomForestRegressor(n_jobs=-1, random_state=0),
}
scores = {}
for name, model in models.items():
    scores[name] = cross_val_score(make_pipeline(prepare, model), X_train, y_train, cv=3).mean()
    print(f"{name}: R2 {scores[name]:.3f}")

best = max(scores, key=scores.get)
pipeline = make_pipeline(prepare, models[best]).fit(X_train, y_train)
print(f"best: {best}, with test R2 {pipeline.score(X_test, y_test):.3f}")

importances = permutation_importance(pipeline, X_test, y_test, n_repeats=5, random_state=0).importances_mean
print("most important:", *X.columns[importances.argsort()[::-1][:1]])
print("four most important:", *sorted(X.columns[importances.argsort()[-4:]]))
