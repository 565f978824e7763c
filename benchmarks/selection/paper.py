"""The II-COS paper's two simulations, with its four baselines."""

import warnings

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from ltt_sklearn import IICOSSelector
from ltt_sklearn.selection import ConformalSelector, Interval, Similarity

ALPHA, N_SELECT, N_TRAIN, N_CALIBRATION, N_STREAM = 0.1, 100, 1000, 4000, 5000


def draw_classification(rng, n_rows):
    y = rng.random(n_rows) < 0.2
    centres = np.where(y[:, None], [0, 0, -3, -2], [5, 0, 0, 0])
    return rng.normal(centres), y.astype(int)


def draw_regression(rng, n_rows):
    X = rng.normal(size=(n_rows, 4))
    signal = -7 * X[:, 0] ** 2 + 5 * np.exp(X[:, 1]) + 10 * (X[:, 2] + X[:, 3]) ** 2
    return X, rng.normal(signal)


def replicate(setting, seed):
    """Train, calibrate and run one stream; return K and each method's report."""
    rng = np.random.default_rng(seed)
    if setting == "classification":
        draw, bound, target = draw_classification, 0.045, 1
        model = RandomForestClassifier(random_state=seed).fit(*draw(rng, N_TRAIN))
        score = lambda X: model.predict_proba(X)[:, 1]  # noqa: E731
    else:
        draw, bound = draw_regression, 0.015
        X, y = draw(rng, N_TRAIN)
        target = Interval(low=np.quantile(y, 0.8))
        net = MLPRegressor(
            hidden_layer_sizes=10, activation="logistic", solver="lbfgs", random_state=seed
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = TransformedTargetRegressor(net, transformer=StandardScaler()).fit(X, y)
        score = model.predict
    (X_cal, y_cal), (X, y) = draw(rng, N_CALIBRATION), draw(rng, N_STREAM)
    shared = {"target": target, "n_select": N_SELECT, "random_state": seed}
    iicos = IICOSSelector(
        FrozenEstimator(model), similarity=Similarity(bound), max_lfdr=1, **shared
    )
    reports = {"II-COS": iicos.fit(X_cal, y_cal).evaluate(X, y)}
    baselines = {"SAST": IICOSSelector("precomputed", max_lfdr=1, **shared)}
    for name in ("LOND", "SAFFRON", "ADDIS"):
        baselines[name] = ConformalSelector("precomputed", name.lower(), alpha=ALPHA, **shared)
    calibration_scores, scores = score(X_cal), score(X)
    for name, baseline in baselines.items():
        selected = baseline.fit(calibration_scores, y_cal).select(scores)
        reports[name] = iicos.evaluate(X, y, selected)
    return bound, reports


def run(setting, n_replications):
    """Print the table; return K and each method's mean FSR and similarity over time."""
    runs = [replicate(setting, seed) for seed in range(n_replications)]
    print(f"\n{setting}, {n_replications} replications (± one standard error)")
    print("| Method | FSR | Similarity | Stopping time | Streams that filled the quota |")
    curves = {}
    for name in runs[0][1]:
        reports = [each[name] for _, each in runs]
        false = np.array([report.false_selection_proportion for report in reports])
        alike = np.ma.masked_invalid([report.similarity for report in reports])
        times = [report.stopping_time for report in reports if report.stopping_time]
        curves[name] = false.mean(axis=0), alike.mean(axis=0), np.mean(times)
        print(
            f"| {name} | {false[:, -1].mean():.3f} ± {false[:, -1].std() / len(false) ** 0.5:.3f} "
            f"| {alike[:, -1].mean():.3f} | {np.mean(times):.0f} | {len(times)} |",
            flush=True,
        )
    return runs[0][0], curves


def plot(results, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(len(results), 2, figsize=(10, 3.3 * len(results)), squeeze=False)
    for row, (setting, (bound, curves)) in zip(axes, results.items(), strict=True):
        panels = [("False selection rate", ALPHA, "α"), ("Similarity", bound, "K")]
        for column, (ax, (title, limit, symbol)) in enumerate(zip(row, panels, strict=True)):
            for name, curve in curves.items():
                times = np.arange(25, 1600)
                (line,) = ax.plot(times + 1, curve[column][times], label=name)
                ax.plot(curve[2], curve[column][int(curve[2])], "o", color=line.get_color())
            ax.axhline(limit, color="black", linestyle="--", linewidth=1, label="Bound")
            ax.set(title=f"{title}, {setting} ({symbol} = {limit:g})", xlabel="Rows seen")
            ax.set_ylim(0, 1.15 * ax.get_ylim()[1])
    handles, labels = axes[0, 0].get_legend_handles_labels()
    title = "Dots mark the mean stopping time"
    figure.legend(handles, labels, loc="lower center", ncols=6, frameon=False, title=title)
    figure.tight_layout(rect=(0, 0.16 / len(results), 1, 1))
    figure.savefig(path, dpi=110)


def main(runs=150):
    results = {name: run(name, runs) for name in ("classification", "regression")}
    plot(results, "selection_paper.png")
    print("\nThe figure is in selection_paper.png; the manual's copy is in docs/images.")
