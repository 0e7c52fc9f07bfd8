import pytest
from absl import flags
from absl.testing import flagsaver

from tff_air import learning
from tff_air.aggregators import Pruning, Quantization, RandomMask, TopK
from tff_air.computations import compression_flags, interference_flags, learning_flags  # noqa: F401
from tff_air.simulation import FedAvg, FedSgd


def parsed(build, line):
    with flagsaver.flagsaver():
        flags.FLAGS.unparse_flags()
        flags.FLAGS(["test", *line.split()])
        return build()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", FedSgd()),
        ("--algorithm=fed_avg --server_learning_rate=2", FedAvg(0.1, 2)),
        ("--server_optimizer=adam", FedSgd(server_optimizer=learning.FedAdam())),
        (
            "--server_optimizer=momentum --server_momentum=0.5 --server_learning_rate=3",
            FedSgd(server_optimizer=learning.Momentum(3, 0.5)),
        ),
        (
            "--server_optimizer=yogi --server_beta_1=0 --server_beta_2=0.5 --server_epsilon=1",
            FedSgd(server_optimizer=learning.FedYogi(beta_1=0, beta_2=0.5, epsilon=1)),
        ),
        (
            "--server_optimizer=adagrad_ota --alpha=1.1",
            FedSgd(server_optimizer=learning.AdaGradOta(alpha=1.1)),
        ),
        (
            "--server_optimizer=adam_ota --alpha=1.1 --server_alpha=2",
            FedSgd(server_optimizer=learning.AdamOta(alpha=2)),
        ),
        (
            "--server_schedule=inverse_time --client_clip_norm=2",
            FedSgd(server_schedule=learning.InverseTime(), client_clip_norm=2),
        ),
        (
            "--algorithm=fed_avg --client_schedule=cosine --client_schedule_rounds=50 "
            "--client_warmup_rounds=5 --server_schedule=exponential --server_schedule_rounds=9",
            FedAvg(
                client_schedule=learning.WarmUp(5, learning.Cosine(50)),
                server_schedule=learning.Exponential(9),
            ),
        ),
    ],
)
def test_algorithms(line, expected):
    assert parsed(learning_flags.algorithm, line) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", None),
        ("--compression=random_mask --kept_fraction=0.5", RandomMask(0.5)),
        ("--compression=pruning --pruning_survey_passes=1", Pruning(0.1, 1)),
        ("--compression=top_k --top_k_exploration=0", TopK(0.1, 0)),
        ("--quantization_bits=2 --error_feedback", Quantization(2, error_feedback=True)),
        (
            "--compression=top_k --quantization_bits=8 --error_feedback",
            Quantization(8, after=TopK(error_feedback=True)),
        ),
    ],
)
def test_compression(line, expected):
    assert parsed(compression_flags.compression, line) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--server_schedule=cosine", "needs --server_schedule_rounds"),
        ("--server_beta_2=1", "must lie in"),
        ("--kept_fraction=0", "must lie in"),
    ],
)
def test_bad_flags_are_refused_as_they_are_parsed(line, message):
    with pytest.raises(flags.IllegalFlagValueError, match=message):
        parsed(lambda: None, line)


@pytest.mark.parametrize(
    "flag",
    ["--server_momentum=0.5", "--client_warmup_rounds=5", "--kept_fraction=1", "--error_feedback"],
)
def test_a_flag_without_effect_is_named(flag, caplog):
    parsed(lambda: (learning_flags.algorithm(), compression_flags.compression()), flag)
    assert f"{flag.partition('=')[0]} has no effect" in caplog.text
