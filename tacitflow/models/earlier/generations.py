"""The type `earlier_tacit`, whose `model.generation` picks one of the released networks."""

from tacitflow.config.registry import MODELS
from tacitflow.models.earlier.network import EarlierConfig, EarlierTacit
from tacitflow.models.earlier.tacit_1 import FirstTacit

GENERATIONS = {1: FirstTacit, 2: EarlierTacit}


@MODELS.register("earlier_tacit", EarlierConfig)
def earlier_tacit(config: EarlierConfig) -> EarlierTacit:
    return GENERATIONS[config.generation](config)
