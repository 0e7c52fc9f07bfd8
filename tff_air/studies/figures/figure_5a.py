"""Figure 5a: generalisation against the tail index."""

from tff_air.studies import generalisation
from tff_air.studies.figures.contract import Drawing, Request
from tff_air.studies.overfitting import Overfitting

_QUICK = generalisation.Study((1.2, 1.6, 2.0), (3e-3,), setup=Overfitting(rounds=150))


def draw(request: Request) -> Drawing:
    return (_QUICK if request.quick else generalisation.Study()).draw(request)
