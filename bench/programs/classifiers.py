"""Which classifier reads letters best?"""

import sys

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

letters = np.load(f"{sys.argv[1]}/classification/letter.npz")
X, y = letters["X"], letters["y"]
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)

models = {
    "naive Bayes": GaussianNB(),
    "logistic regression": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    "nearest neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier()),
    "decision tree": DecisionTreeClassifier(random_state=0),
    "random forest": RandomForestClassifier(random_state=0),
    "support vectors": make_pipeline(StandardScaler(), SVC(C=10)),
}
scores = {}
for name, model in models.items():
    scores[name] = cross_val_score(model, X_train, y_train, cv=5).mean()
    print(f"{name}: accuracy {scores[name]:.3f}")

best = max(scores, key=scores.get)
predicted = models[best].fit(X_train, y_train).predict(X_test)
print(f"best: {best}")
print(f"test accuracy {accuracy_score(y_test, predicted):.3f}, F1 {f1_score(y_test, predicted, average='macro'):.3f}")
