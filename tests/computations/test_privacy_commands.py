"""`tff-air privacy`, and the private side of `tff-air train`."""

import json

import dp_accounting
import pandas as pd
import pytest


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target_delta=1e-6", "--target_delta needs --target_epsilon"),
        ("--target_epsilon=1 --diagnostics", "cannot be private"),
        ("--target_epsilon=1 --transceiver=no_knowledge", "--transceiver has no valid ε"),
        ("--target_epsilon=1 --uplink=digital", "--uplink has no valid ε"),
        ("--noise_multiplier=1 --scheduler=random", "--scheduler has no valid ε"),
        ("--target_epsilon=0", "positive"),
    ],
)
def test_a_run_that_would_only_look_private_does_not_start(refusal, flags, message):
    assert message in refusal(f"train {flags}")


@pytest.mark.slow
def test_a_million_clients_are_planned_for_without_data(summary, results):
    flags = "--num_clients=1000000 --clients_per_round=1000 --total_rounds=10000 --snr_db=0"
    plan = summary(f"privacy {flags} --target_epsilon=2 --epsilons=1,2")
    costs = pd.read_csv(results / "costs.csv", float_precision="round_trip").set_index("epsilon")
    assert costs["noise_multiplier"][2] == plan["noise_multiplier"]
    assert costs["power_watts"][1] < costs["power_watts"][2] < 0.1
    gaussian = dp_accounting.GaussianDpEvent(costs["noise_multiplier"][2])
    accountant = dp_accounting.pld.PLDAccountant()
    accountant.compose(dp_accounting.PoissonSampledDpEvent(1e-3, gaussian), 10_000)
    assert accountant.get_epsilon(1e-5) == pytest.approx(2, rel=0.02)
    assert (results / "costs.png").stat().st_size


@pytest.mark.slow
def test_training_follows_the_plan_on_a_users_table_and_stops_at_its_budget(
    command, summary, results, tmp_path
):
    rows = [f"{row % 7},{100 + 50 * (row % 2) + row % 5},{row % 2}" for row in range(500)]
    (tmp_path / "data.csv").write_text("\n".join(["a,b,label", *rows[:400]]))
    (tmp_path / "public.csv").write_text("\n".join(["a,b,label", *rows[400:]]))
    flags = "--dataset=data.csv --test_data=public.csv --target_epsilon=6"
    flags += " --clients_per_round=50 --snr_db=-10"
    trained = summary(f"train {flags} --total_rounds=20")
    assert 5.99 < trained["epsilon"] <= 6
    assert not trained["privacy"]["is_simulation"]

    longer = command(f"train {flags} --total_rounds=30 --experiment_name=a", status=1)
    assert "cannot go past that budget" in longer.errors
    assert json.loads((results / "summary.json").read_bytes()) == trained

    more = "--total_rounds=20 --measure_accuracy --epsilons=0.01,100 --num_seeds=2"
    command(f"privacy {flags} {more} --experiment_name=plan")
    plan = json.loads((results.with_name("plan") / "summary.json").read_bytes())
    assert plan["noise_multiplier"] == trained["privacy"]["noise_multiplier"]
    scores = pd.read_csv(results.with_name("plan") / "runs.csv").groupby("epsilon")["test_accuracy"]
    assert scores.min()[100] > max(0.9, scores.min()[0.01])
