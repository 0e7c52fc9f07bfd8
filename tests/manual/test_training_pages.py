import numpy as np
import pytest


def test_the_readme(run_examples):
    metrics = run_examples("../README.md")["result"].metrics
    assert metrics["test_accuracy"].iloc[-1] > 0.9


def test_installing(run_examples):
    names = run_examples("install.md")
    assert names["keras"].__version__.startswith("3.")
    assert names["keras_2"].Model.__module__.startswith("tf_keras.")


def test_models(run_examples):
    names = run_examples("models.md")
    summary, test = names["result"].summary, names["data"].test
    assert summary["test_top_2"] > summary["test_accuracy"] > 0.7
    assert np.mean(np.argmax(names["model"](test["x"]), axis=1) == test["y"]) > 0.8


def test_data(run_examples):
    labels = np.concatenate([batch["y"] for batch in run_examples("data.md")["batches"]])
    assert len(labels) in (71, 72)
    assert len(set(labels)) <= 4


def test_training(run_examples, tmp_path):
    assert run_examples("training.md")["result"].summary["test_accuracy"] > 0.7
    assert (tmp_path / "results/dirichlet/model.keras").exists()


def test_optimizers(run_examples):
    scores = run_examples("optimizers.md")["experiment"].run(50).metrics["test_accuracy"]
    assert scores.iloc[-1] > 0.5


def test_the_runtime(run_examples, capsys):
    assert len(run_examples("runtime.md")["clients"]) == 2
    assert float(capsys.readouterr().out.splitlines()[0]) == 3


def test_populations(run_examples, capsys):
    run_examples("populations.md")
    assert "test accuracy" in capsys.readouterr().out


def test_pca(run_examples):
    components = run_examples("pca.md")["state"]["components"]
    assert np.linalg.norm(components[:2]) == pytest.approx(np.sqrt(2), abs=0.1)


def test_langevin(run_examples):
    names = run_examples("langevin.md")
    # Fifteen observations with the mean 2, and a prior of precision 1 at 0.
    assert np.mean(names["samples"][100:]) == pytest.approx(30 / 16, abs=0.15)
    assert names["process"].plan.guarantee.epsilon <= 8
