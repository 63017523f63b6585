"""Building the studies and reading the tables that model tests share."""

import numpy as np
import pandas as pd

import proficio as pf
from proficio.models.calibration.result import get_calibrated_model
from proficio.models.calibration.table_columns import label_parameter_columns
from proficio.models.regression.result import get_fitted_model


def remove_parameters(study, **columns):
    """Return the study with no item parameters, and with `columns` as further items."""
    names = dict.fromkeys([*study.items["item"], *columns])
    return pf.Study(study.data.assign(**columns), items=list(names), design=study.design)


def replace_design(study, data=None, **design):
    """Return a simulated study under `design`. With none, standard errors are model-based."""
    data = study.data if data is None else data
    return pf.Study(data, items=study.items, design=pf.Design(**design))


def select_sd_rows(fit):
    """Return the components of the student and cluster SDs."""
    return fit.components().query("parameter == 'sd'")


def stack_estimates(*tables):
    """Return the estimates and the standard errors of several tables."""
    return pd.concat(tables)[["estimate", "se"]].to_numpy().T


def list_free_parameters(calibration):
    """Return the (row, name) of every estimated item parameter, its estimate and its error."""
    rows = calibration.items.to_dict("records")
    cells = [
        (index, name.removeprefix("se_"))
        for index, row in enumerate(rows)
        for name in row
        if name.startswith("se_") and not np.isnan(row[name])
    ]
    values = [(rows[index][name], rows[index][f"se_{name}"]) for index, name in cells]
    return cells, *np.array(values).T


def set_parameters(rows, cells, values):
    """Return copies of `rows` with `values` in the `cells` of `list_free_parameters`."""
    rows = [dict(row) for row in rows]
    for (index, name), value in zip(cells, values, strict=False):
        rows[index][name] = value
    return rows


def count_parameters(calibration):
    """Return the number of free parameters that AIC and BIC use."""
    return get_fitted_model(calibration.population).summary.parameter_count


def simulate_explained_items(item_count=12, student_count=600, model="rasch", **options):
    """Simulate items of difficulty 0.2 + 0.4 * `length`, plus 0, 0.5 or -0.6 by their `kind`."""
    index = np.arange(item_count)
    kind, length = np.array(["a", "b", "c"])[index % 3], (index * 7 % 5 - 2) / 2
    difficulty = 0.2 + 0.4 * length + np.array([0, 0.5, -0.6])[index % 3]
    items = pd.DataFrame({"item": [f"q{i}" for i in index], "kind": kind, "length": length})
    items = items.assign(model=model, a=1.0 if model in ("rasch", "pcm") else 1 + index % 2 / 2)
    if model in ("rasch", "2pl"):
        items = items.assign(b=difficulty)
    else:
        items = items.assign(b1=difficulty - 0.5, b2=difficulty + 0.5)
    return replace_design(pf.simulate(student_count, items=items, seed=1, **options))


def assert_directional_maximum(calibration, compute_loglik, direction_count=3):
    """Check a one-scale calibration along random directions that keep its constraints.

    The directions are drawn from the estimates' covariance V, so the log-likelihood must fall by
    z' z / 2 along V^(1/2) z, on both sides. That checks the maximum and the covariance at once.
    `compute_loglik` takes the item table's rows, the coefficients and the groups' SDs.
    """
    model = get_calibrated_model(calibration)
    model_data, population = model.fitted_model.model_data, model.fitted_model.population
    items, table = model_data.items, model_data.item_index.version_table.frame
    root = model.compute_joint_uncertainty().covariance_factor.deviations

    def evaluate(change):
        item_change, population_change = np.split(change, [items.values.size])
        values = item_change.reshape(items.values.shape).copy()
        values[:, 0] /= table["D"]
        columns = label_parameter_columns(values, items, table)
        rows = table.assign(**{name: table[name] + each for name, each in columns.items()})
        estimates = population.to_vector() + population_change
        coefficients, variances = np.split(estimates, [population.coefficients.size])
        return compute_loglik(rows.to_dict("records"), coefficients, np.sqrt(variances))

    maximum = evaluate(np.zeros(root.shape[1]))
    assert abs(calibration.loglik - maximum) < 0.003
    # Some rows of the root only normalize a covariance, and change no estimate.
    axes, singular_values, _ = np.linalg.svd(root, full_matrices=False)
    axes = axes[:, singular_values > 1e-7 * singular_values[0]]
    assert axes.shape[1] == count_parameters(calibration)
    for z in np.random.default_rng(0).normal(size=(direction_count, axes.shape[1])):
        change = 0.05 * axes @ z / np.linalg.norm(z) @ root
        lower, upper = evaluate(-change) - maximum, evaluate(change) - maximum
        assert abs(upper - lower) / 0.1 < 0.005
        assert abs((upper + lower) / 0.05**2 + 1) < 0.005
