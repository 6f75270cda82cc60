"""The example in the guide, as it is printed there, and the names that plug-ins rely on."""

import inspect
import re
from operator import attrgetter

import pytest

from tacitflow import plugins
from tests.support import REPO, step_lines, validation_lines, write_frame


def test_a_users_data_set_model_loss_and_trainer(process, tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (REPO / "docs/extending.md").read_text(), re.DOTALL))
    (tmp_path / "mine.py").write_text(blocks["python"])
    (tmp_path / "mine.json").write_text(blocks["json"])
    for number in range(6):
        write_frame(tmp_path / f"frames/{number}.png")

    assert "--plugin" in process("-c", "mine.json").refusal()
    result = process(*blocks["sh"].split()[1:], "--device", "cpu", "--nproc", 2)
    lines = step_lines(result.folder)
    assert "early: 3 pairs at 64 x 96" in result.out
    assert "shallow, 1,610 parameters" in result.out
    assert {name for name in lines[1] if name.startswith("loss/")} == {"loss/squared", "loss/swap"}
    assert lines[4]["loss/swap"] > 3 * lines[3]["loss/swap"]
    assert "val/late/warp_error" in validation_lines(result.folder)[6]

    assert "no model is named 'shallow'" in process("evaluate", "frames", "-m", result.folder).refusal()
    assert "frames, 5 pairs" in process("evaluate", "frames", "-m", result.folder, "--plugin", tmp_path / "mine.py").out


# Later releases may add to the end of each, with a default.
PROMISED = {
    "Context": "segments uncropped box",
    "Data": "train validation",
    "FilePair": "first second read_truth",
    "Flows": "forward backward uncertainty",
    "Outcome": "terms flow visible counts",
    "PairSet": "name pairs labelled",
    "Truth": "flow visible",
    "Verdict": "terms visible scored counts",
    "View": "first second flow visible segments",
    "warp": "image flow padding",
    "register_dataset": "name schema",
    "register_loss": "name schema",
    "register_model": "name schema",
    "register_trainer": "name schema",
    "StagedTrainer": "model config",
    "StagedTrainer.losses": "self batch",
    "StagedTrainer.lessons": "self batch flow visible",
    "StagedTrainer.estimate": "self pair segments both_ways",
    "StagedTrainer.make_optimizer": "self",
    "StagedTrainer.check": "self frame_size",
    "Batch.rngs": "self purpose",
}


@pytest.mark.parametrize("name", PROMISED)
def test_the_promised_signatures_stand(name):
    parameters, promised = inspect.signature(attrgetter(name)(plugins)).parameters, PROMISED[name].split()
    assert list(parameters)[: len(promised)] == promised
    assert all(each.default is not each.empty for each in list(parameters.values())[len(promised) :])


def test_every_exported_name_is_in_the_guide():
    assert set(plugins.__all__) <= set(re.findall(r"\w+", (REPO / "docs/extending.md").read_text()))
