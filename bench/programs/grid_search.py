"""Tune a support vector machine to tell high incomes in the census."""

import sys

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

train, test = (
    pd.read_csv(f"{sys.argv[1]}/classification/adult_{part}.csv.gz", na_values="?") for part in ("train", "test")
)
train = train.sample(10_000, random_state=0)

numbers = ["age", "education_num", "capital_gain", "capital_loss", "hours_per_week"]
categories = ["workclass", "marital_status", "occupation", "relationship", "race", "sex"]
encode = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
prepare = ColumnTransformer([("numbers", StandardScaler(), numbers), ("categories", encode, categories)])

grid = {"svc__C": [0.1, 1, 10], "svc__gamma": [0.01, 0.1]}
search = GridSearchCV(Pipeline([("prepare", prepare), ("svc", SVC())]), grid, cv=3, n_jobs=-1)
search.fit(train, train["income"])

for parameters, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True):
    print(f"{parameters}: accuracy {score:.3f}")
print(f"best: {search.best_params_}")
print(f"test accuracy {accuracy_score(test['income'], search.predict(test)):.3f}")
print(f"test AUC {roc_auc_score(test['income'], search.decision_function(test)):.3f}")
