import pytest
import torch

from tacitflow.models.weights import read_weights
from tacitflow.utils.errors import InputError
from tests.reference import upstream_state


def test_a_checkpoint_of_arflow_is_told_which_code_bases_load(tmp_path):
    later = ("context_networks.flow_head", "output_flow_upsampler")  # what UnSAMFlow has added to it
    state = {name: tensor for name, tensor in upstream_state().items() if not name.startswith(later)}
    torch.save({"epoch": 1, "state_dict": state}, tmp_path / "pwclite_ar.tar")
    with pytest.raises(InputError, match=r"UnSAMFlow.*RAFT"):
        read_weights(str(tmp_path / "pwclite_ar.tar"))
