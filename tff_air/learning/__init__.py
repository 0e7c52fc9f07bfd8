"""Optimizers, step-size schedules and process builders, for TFF's own learning algorithms.

`build_with_devices` gives the clients of any TFF builder an identity, and `from_keras_model`
gives it a Keras 2 or Keras 3 model.
"""

from tff_air.learning.accuracy_spread import AccuracySpread, build_personal_evaluation
from tff_air.learning.air_pca import build_air_pca
from tff_air.learning.clipping import Clipped
from tff_air.learning.devices import DeviceProcess, build_with_devices
from tff_air.learning.federated_evaluation import build_federated_evaluation
from tff_air.learning.langevin import build_wireless_langevin
from tff_air.learning.optimizers import (
    AdaGradOta,
    AdamOta,
    FedAdam,
    FedYogi,
    Momentum,
    ServerOptimizer,
)
from tff_air.learning.personal_models import PersonalModels
from tff_air.learning.personalisation import build_ditto, build_fine_tuning, build_personal_training
from tff_air.learning.power_schedules import FixedPower, PowerSchedule, SaddlePower
from tff_air.learning.problems import Lasso, Problem, Quadratic, SyntheticLasso
from tff_air.learning.robust_losses import GeneralisedCrossEntropy
from tff_air.learning.schedules import (
    Cosine,
    Exponential,
    InverseSqrt,
    InverseTime,
    Schedule,
    WarmUp,
)
from tff_air.learning.solvers import Admm, Descent, Solver
from tff_air.learning.stall_control import StallController
from tff_air.stack.keras_adapter import from_keras_model

__all__ = [
    "AccuracySpread",
    "AdaGradOta",
    "AdamOta",
    "Admm",
    "Clipped",
    "Cosine",
    "Descent",
    "DeviceProcess",
    "Exponential",
    "FedAdam",
    "FedYogi",
    "FixedPower",
    "GeneralisedCrossEntropy",
    "InverseSqrt",
    "InverseTime",
    "Lasso",
    "Momentum",
    "PersonalModels",
    "PowerSchedule",
    "Problem",
    "Quadratic",
    "SaddlePower",
    "Schedule",
    "ServerOptimizer",
    "Solver",
    "StallController",
    "SyntheticLasso",
    "WarmUp",
    "build_air_pca",
    "build_ditto",
    "build_federated_evaluation",
    "build_fine_tuning",
    "build_personal_evaluation",
    "build_personal_training",
    "build_wireless_langevin",
    "build_with_devices",
    "from_keras_model",
]
