"""Trains a next-word model over the air, scores it against n-grams, and exports it for a device.

    tff-air next_word --speeches=plays.txt
    tff-air next_word --speeches=plays.txt --proxy_text=novel.txt --alpha=1.2 --receiver=auto
    tff-air next_word --speeches=plays.txt --target_epsilon=8 --seed=0
    tff-air next_word --speeches=chats.txt --target_epsilon=8 --proxy_text=a.txt --test_text=b.txt

Each speaker is a client. The model is pre-trained on proxy text, trained by FedAvg, evaluated on
the clients, and written as TensorFlow Lite. The same command resumes a run that was stopped.

A client makes one pass over its windows of text, unless --client_steps is given.
A private run needs public --proxy_text and --test_text, or else a --seed, which makes it a
simulation. It has other defaults: 30 rounds of 50 clients, who take 4 steps each, and a server
learning rate of 0.002 for adam.
"""

from typing import Any, cast

from absl import flags

import tff_air as air
from tff_air.computations import (
    choices,
    compression_flags,
    launch,
    learning_flags,
    privacy_flags,
    receiver_flags,
    run_flags,
    text_flags,
    training_flags,
)

FLAGS = flags.FLAGS
DEFAULTS = {
    "algorithm": "fed_avg",
    "client_learning_rate": 3.0,
    "client_clip_norm": 0.3,
    "client_batch_size": 8,
    "server_optimizer": "adam",
    "clients_per_round": 10,
    "total_rounds": 200,
}


def _settle_defaults(is_private: bool) -> None:
    if not (FLAGS["client_steps"].present or FLAGS["client_epochs"].present):
        FLAGS.set_default(*("client_steps", 4) if is_private else ("client_epochs", 1))
    if is_private:
        FLAGS.set_default("total_rounds", 30)
        FLAGS.set_default("clients_per_round", 50)
        if FLAGS.server_optimizer == "adam":
            FLAGS.set_default("server_learning_rate", 0.002)


def study() -> Any:
    """The `studies.NextWord` that the flags describe."""
    text_flags.check()
    is_private = privacy_flags.is_asked_for()
    _settle_defaults(is_private)
    training = training_flags.parts()
    corpus = text_flags.corpus()
    most = min(cast(int, FLAGS["clients_per_round"].default), corpus.train.num_speakers)
    FLAGS.set_default("clients_per_round", most)
    training |= receiver_flags.stages(training["channel"]) | {
        "compression": compression_flags.compression(),
        "algorithm": learning_flags.algorithm(),
        "sampling": learning_flags.sampling(),
        "seed": run_flags.SEED.value,
    }
    return choices.make((air.studies.NextWord, text_flags.STUDY), corpus=corpus, training=training)


def main(argv: list[str]) -> None:
    del argv
    chosen = study()
    options, prompts = training_flags.run_options(), text_flags.PROMPTS.value
    folder = run_flags.output_dir(run_flags.name_for("next_word", chosen.settings))
    print(chosen, flush=True)
    run_flags.show(chosen.run(output_dir=folder, **options), folder)
    suggester = air.simulation.language.Suggester(folder)
    for prompt in prompts:
        print(f"{prompt} ... {' | '.join(suggester.suggest(prompt))}")


if __name__ == "__main__":
    launch.run(main)
