"""A program with nothing to accelerate."""

import sys

import pandas as pd
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

census = pd.read_csv(f"{sys.argv[1]}/classification/adult_train.csv.gz")
model = make_pipeline(OrdinalEncoder(), CategoricalNB())
scores = cross_val_score(model, census[["education", "relationship", "race", "sex"]], census["income"])
print(f"naive Bayes: accuracy {scores.mean():.3f}")
