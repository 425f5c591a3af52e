"""Optuna objectives that tune scikit-learn models on its bundled data sets. All are minimised."""

from functools import cache

from sklearn import datasets, ensemble, kernel_ridge, linear_model, neighbors, svm, tree
from sklearn.metrics import hinge_loss, log_loss, mean_squared_error
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale


@cache
def data(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(x[:450]), scale(y) if name == "diabetes" else y[:450]


def cross_validate(model, name, loss, method="predict", folds=3):
    x, y = data(name)
    splits = list(KFold(3, shuffle=True, random_state=0).split(x))[:folds]
    return sum(loss(y[b], getattr(model.fit(x[a], y[a]), method)(x[b])) for a, b in splits) / folds


def on_diabetes(model, folds=3):
    return cross_validate(model, "diabetes", mean_squared_error, folds=folds)


def svr(trial):
    return on_diabetes(
        svm.SVR(
            C=trial.suggest_float("C", 1e-2, 1e2, log=True),
            gamma=trial.suggest_float("gamma", 1e-4, 10, log=True),
            epsilon=trial.suggest_float("epsilon", 1e-3, 1, log=True),
        )
    )


def decision_tree(trial):
    return on_diabetes(
        tree.DecisionTreeRegressor(
            max_depth=trial.suggest_int("depth", 1, 12),
            min_samples_leaf=trial.suggest_int("leaf", 1, 60, log=True),
            max_features=trial.suggest_int("features", 1, 10),
            splitter=trial.suggest_categorical("splitter", ["best", "random"]),
            random_state=0,
        )
    )


def boosting(trial):
    model = ensemble.GradientBoostingRegressor(
        n_estimators=25,
        learning_rate=trial.suggest_float("rate", 1e-2, 1, log=True),
        max_depth=trial.suggest_int("depth", 1, 6),
        min_samples_leaf=trial.suggest_int("leaf", 1, 60, log=True),
        subsample=trial.suggest_float("subsample", 0.2, 1),
        max_features=trial.suggest_float("features", 0.1, 1),
        random_state=0,
    )
    return on_diabetes(model, folds=1)


def perceptron(trial):
    model = MLPClassifier(
        [trial.suggest_int("width", 4, 64, log=True)],
        trial.suggest_categorical("activation", ["relu", "tanh", "logistic"]),
        alpha=trial.suggest_float("alpha", 1e-5, 10, log=True),
        learning_rate_init=trial.suggest_float("rate", 1e-4, 1, log=True),
        batch_size=100,
        max_iter=15,
        random_state=0,
    )
    return cross_validate(model, "digits", log_loss, "predict_proba", folds=1)


def svc_kernels(trial):
    """Conditional: each kernel has its own parameters."""
    settings = {"kernel": trial.suggest_categorical("kernel", ["linear", "rbf", "poly"])}
    if settings["kernel"] != "linear":
        settings["gamma"] = trial.suggest_float("gamma", 1e-4, 1, log=True)
    if settings["kernel"] == "poly":
        settings["degree"] = trial.suggest_int("degree", 2, 4)
        settings["coef0"] = trial.suggest_float("coef0", 0, 2)
    model = svm.SVC(C=trial.suggest_float("C", 1e-3, 1e2, log=True), **settings)
    return cross_validate(model, "breast_cancer", hinge_loss, "decision_function")


def model_choice(trial):
    """Conditional: three families of model."""
    match trial.suggest_categorical("family", ["elastic net", "neighbours", "kernel ridge"]):
        case "elastic net":
            model = linear_model.ElasticNet(
                trial.suggest_float("penalty", 1e-4, 10, log=True),
                l1_ratio=trial.suggest_float("l1", 0.05, 1),
            )
        case "neighbours":
            model = neighbors.KNeighborsRegressor(
                trial.suggest_int("k", 1, 100, log=True),
                weights=trial.suggest_categorical("weights", ["uniform", "distance"]),
            )
        case _:
            model = kernel_ridge.KernelRidge(
                trial.suggest_float("ridge", 1e-4, 100, log=True),
                kernel="rbf",
                gamma=trial.suggest_float("gamma", 1e-4, 10, log=True),
            )
    return on_diabetes(model)


TASKS = {
    task.__name__: task
    for task in (svr, decision_tree, boosting, perceptron, svc_kernels, model_choice)
}
