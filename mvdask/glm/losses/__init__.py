"""The losses that a GLM can minimise. A new one is a subclass of `Loss`, and no solver needs to know of it."""

from mvdask.glm.losses.base import Loss
from mvdask.glm.losses.binomial import Binomial
from mvdask.glm.losses.cox import Cox
from mvdask.glm.losses.gaussian import Gaussian
from mvdask.glm.losses.poisson import Poisson

__all__ = ["BINOMIAL", "COX", "FAMILIES", "GAUSSIAN", "POISSON", "Loss"]

BINOMIAL = Binomial()
GAUSSIAN = Gaussian()
POISSON = Poisson()
COX = Cox()
FAMILIES: dict[str, Loss] = {loss.name: loss for loss in (BINOMIAL, GAUSSIAN, POISSON, COX)}
