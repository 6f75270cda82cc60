import pytest
import torch

from tacitflow.config.stages import plan_phases
from tacitflow.datasets.loading.batches import Batch
from tacitflow.models.network import get_model
from tacitflow.trainer.staged import get_trainer
from tests.support import TINY_CONFIG, config_of


def smurf_with_split_noise():
    config = plan_phases(
        config_of(TINY_CONFIG, "loss.type=smurf", "train.stage1=null", "methods.photometric.split_noise=true")
    )
    torch.manual_seed(0)
    return get_trainer(get_model(config[0].config.model), config[0].config)


def cropped(uncropped, left, top, extent=None):
    first, second = uncropped[..., top : top + 24, left : left + 24].unbind(1)
    box = torch.tensor([[left, top, *(extent or uncropped.shape[:2:-1])]])
    return Batch(first, second, 0, 0, [0], uncropped=uncropped, box=box)


@pytest.mark.parametrize(("left", "top"), [(4, 4), (3, 4), (3, 5)])
def test_with_split_noise_the_full_image_warp_scores_no_pixel_that_the_network_saw(left, top):
    trainer, uncropped = smurf_with_split_noise(), torch.rand(1, 2, 3, 32, 32, requires_grad=True)
    seen = []
    trainer.model.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    trainer.model.layers.register_forward_hook(lambda _, __, flow: flow.detach())
    outcome = trainer.losses(cropped(uncropped, left, top))
    by_network, by_loss = (
        torch.autograd.grad(each.sum(), uncropped, retain_graph=True)[0] != 0
        for each in (sum(seen), outcome.terms["census"])
    )
    assert by_loss.sum() > 0.8 * by_network.sum() > 0
    assert not (by_network & by_loss).any()


def test_the_split_does_not_depend_on_the_padding_that_a_batch_adds():
    trainer, uncropped = smurf_with_split_noise(), torch.rand(1, 2, 3, 28, 28)
    trainer.model.offset = 3.5  # so that the scored pixels reach the frame's edge
    alone, padded = (
        trainer.losses(cropped(each, 4, 4, (28, 28))).terms["census"]
        for each in (uncropped, torch.nn.functional.pad(uncropped, (0, 5, 0, 3)))
    )
    torch.testing.assert_close(alone, padded)
