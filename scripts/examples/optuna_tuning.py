"""Tune a support vector machine in Optuna, changing only the sampler. Needs scikit-learn too."""

import numpy as np
import optuna
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVR

from torchopt.optuna import LookaheadSampler

TRIALS = 25
x, y = map(scale, load_diabetes(return_X_y=True))


def objective(trial):
    model = SVR(
        kernel=trial.suggest_categorical("kernel", ["rbf", "poly"]),
        C=trial.suggest_float("C", 1e-3, 10, log=True),
        gamma=trial.suggest_float("gamma", 1e-4, 0.3, log=True),
    )
    if model.kernel == "poly":
        model.degree = trial.suggest_int("degree", 1, 3)
    return -cross_val_score(model, x, y, cv=3, scoring="neg_mean_squared_error").mean()


optuna.logging.set_verbosity(optuna.logging.WARNING)
figure = Figure((7, 4), layout="constrained")
axes = figure.add_subplot(xlabel="trial", ylabel="least cross-validated squared error so far")
for sampler in LookaheadSampler(seed=0, budget=TRIALS), optuna.samplers.TPESampler(seed=0):
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=TRIALS)
    print(f"{sampler}: {study.best_value:.4f} at {study.best_params}")
    errors = np.minimum.accumulate([trial.value for trial in study.trials])
    axes.step(range(1, TRIALS + 1), errors, where="post", label=str(sampler))
axes.legend(frameon=False)
figure.savefig("optuna_tuning.png")
