"""Trains a model over the air, and writes its metrics, curves and weights.

    tff-air train --dataset=mnist --alpha=1.5 --interference_scale=1e-3 --total_rounds=300
    tff-air train --alpha=1.1 --interference_scale=1e-2 --receiver=auto
    tff-air train --receiver=auto --open_on_stall --stall_max_entry=1
    tff-air train --transceiver=truncated_inversion --subcarriers=64 --cell_radius_m=200
    tff-air train --uplink=digital --modulation=qpsk --snr_db=10
    tff-air train --uplink=modular --snr_db=20
    tff-air train --target_epsilon=8 --target_delta=1e-5 --num_clients=1000 --clients_per_round=200

With no flags it trains on scikit-learn's digits, with no download. The same command resumes a run
that was stopped, and a higher --total_rounds continues one, unless it is private.
"""

from tff_air.computations import experiment_flags, launch, run_flags, training_flags


def main(argv: list[str]) -> None:
    del argv
    experiment = experiment_flags.experiment(**training_flags.parts())
    options = training_flags.run_options()
    folder = run_flags.output_dir(experiment.default_name, experiment.settings)
    # The numbers of examples would leave the clients with no noise.
    data = [] if experiment.privacy else [experiment.dataset, experiment.clients]
    print(*data, experiment.channel, sep="\n", flush=True)
    run_flags.show(experiment.run(output_dir=folder, **options), folder)


if __name__ == "__main__":
    launch.run(main)
