"""The type `tacit`, whose `model.generation` picks today's network or an earlier one."""

from tacitflow.config.registry import MODELS
from tacitflow.models.earlier.tacit_1 import FirstTacit
from tacitflow.models.tacit import Tacit, TacitConfig

GENERATIONS = {1: FirstTacit, 2: Tacit}


@MODELS.register("tacit", TacitConfig)
def tacit(config: TacitConfig) -> Tacit:
    return GENERATIONS[config.generation](config)
