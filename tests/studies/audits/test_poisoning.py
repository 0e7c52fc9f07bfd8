"""Attacks on training, and defences."""

import dataclasses

import numpy as np
import pytest
import tensorflow_federated as tff

import tff_air as air
from tff_air import radio
from tff_air.studies import audits
from tff_air.studies.audits import attacks, poisoning


@pytest.fixture(scope="module")
def experiment():
    simulation = air.simulation
    return simulation.Experiment(
        simulation.load_dataset("digits"),
        channel=radio.Channel(radio.Rayleigh()),
        algorithm=simulation.FedSgd(0.5),
        partition=simulation.Iid(30),
    )


def test_poison_reaches_the_attackers_rows_only_and_leaves_the_data_alone(experiment):
    data, rows = experiment.dataset, np.arange(4)
    before = data.describe()
    flipped = audits.Attack(flips_labels=True).poison(data, rows)
    assert np.array_equal(flipped["y"], np.r_[9 - data.train["y"][:4], data.train["y"][4:]])
    planted = audits.Attack(plants_backdoor=True).poison(data, rows)
    changed = planted["x"] != data.train["x"]
    assert np.flatnonzero(changed.any(axis=(1, 2))).tolist() == [0, 2]
    assert (planted["x"][[0, 2], :2, :2] == 1).all()
    assert not planted["y"][[0, 2]].any()
    assert len(attacks.triggered(data).test["y"]) == np.count_nonzero(data.test["y"])
    assert data.describe() == before


@pytest.mark.slow
def test_the_median_stops_boosting_at_a_price_in_air_time(experiment, tmp_path):
    # At 30 dB one attacker outweighs all that 29 honest devices can send.
    usual = audits.usual_attacks(boost_db=30)
    chosen = {k: usual[k] for k in ("none", "boosted_sign_flip", "boosted_backdoor")}
    defences = {"none": audits.Defence(), "median": audits.Defence(3, radio.GroupMedian())}
    result = audits.audit_poisoning(
        experiment, chosen, defences, attackers=1, seeds=[0], output_dir=tmp_path, progress=False
    )
    accuracy, success = result.medians("accuracy"), result.medians("backdoor_success")
    assert accuracy["none"]["boosted_sign_flip"] < 0.5 < 0.8 < accuracy["median"].min()
    assert success["none"]["none"] < 0.1 < 0.9 < success["none"]["boosted_backdoor"]
    # 8,970 entries take 4,485 channel uses of a microsecond, in each of 60 rounds.
    assert result.medians("air_time_seconds").loc["none"].tolist() == pytest.approx(
        [0.2691, 0.8073]
    )
    assert (tmp_path / "poisoning.png").exists()


@pytest.mark.slow
def test_a_jammers_power_means_the_same_with_and_without_a_link_budget(experiment, air_runtime):
    attack = audits.Attack(jammer=radio.Jammer(30))
    for budget in None, radio.LinkBudget(np.inf):
        run = dataclasses.replace(experiment, channel=radio.Channel(budget=budget))
        channel = poisoning._Arena(run, [attack], 1, 1.0, air_runtime)._channel(1, attack.jammer)
        factory = air.aggregators.OverTheAirMeanFactory(channel, 0).fix_update_bound()
        process = factory.create(tff.TensorType(np.float32, [8970]), tff.TensorType(np.float32))
        noise = process.next(process.initialize(), np.zeros([30, 8970], "f"), [1.0] * 30).result
        assert np.sum(noise**2) == pytest.approx(1000 / 30**2, rel=0.06)


def test_bad_arguments_are_refused(experiment):
    with pytest.raises(ValueError, match="attackers"):
        audits.audit_poisoning(experiment, attackers=30)
    wrong = dataclasses.replace(experiment, label_noise=air.simulation.SymmetricLabelNoise(0.2))
    with pytest.raises(ValueError, match="`label_noise`"):
        audits.audit_poisoning(wrong)
    with pytest.raises(TypeError, match="rule"):
        audits.Defence(groups=5)
