"""Figure 4: the loss of LASSO by ADMM over the air, beside that of gradient descent."""

import dataclasses

import pandas as pd

from tff_air import learning, radio, runtime
from tff_air.studies import comparison, lasso
from tff_air.studies.figures.contract import Drawing, Request

ALPHAS, SCALE = [1.2, 1.5, 1.9], 1e-2


def draw(request: Request) -> Drawing:
    """The quick version has ADMM alone, for half the rounds."""
    problem, rounds = learning.SyntheticLasso(), 150 if request.quick else 300
    solvers = list(lasso.SOLVERS)[: 1 if request.quick else None]
    channels = {
        f"α = {alpha}": radio.Channel(radio.Rayleigh(), radio.StableNoise(alpha, SCALE))
        for alpha in ALPHAS
    }
    settings = dataclasses.asdict(problem) | {"rounds": rounds, "alphas": ALPHAS}
    settings |= {"interference_scale": SCALE, "fading": "rayleigh"}
    settings["solvers"] = [str(lasso.SOLVERS[name]) for name in solvers]

    def run(solver: str, uplink: str, seed: int) -> pd.DataFrame:
        link = comparison.Uplink(channels[uplink])
        with runtime.execution_context(seed):
            table = lasso.solve_lasso(problem, lasso.SOLVERS[solver], link, rounds, seed)
        return table[["round", "loss", "excess_loss"]]

    cases = [
        {"solver": solver, "uplink": uplink, "seed": seed}
        for solver in solvers
        for uplink in channels
        for seed in request.seeds
    ]
    curves = lasso.LassoCurves(request.run_all("figure_4", run, cases, settings))
    names = {"floor": "median excess loss", "unsteadiness": "95% quantile over median excess loss"}
    quantities = {
        f"{name}, {solver}, {uplink}": interval
        for column, name in names.items()
        for (solver, uplink), interval in curves.quantities[column].items()
    }
    settings["seed_shown"] = request.seeds[0]
    return Drawing(curves.plot(), curves.table, settings, quantities)
