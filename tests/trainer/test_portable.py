"""Every shipped network, at a size that reaches all of it: it compiles, and asks nothing that Apple's GPUs lack."""

import pytest
import torch

from benchmarks.counting import META
from tacitflow.config.schema import TrainConfig
from tacitflow.models.network import get_model, run_network
from tacitflow.models.tacit.network import PRESETS, Preset
from tacitflow.models.weights import SHIPPED, read_weights
from tacitflow.ops.reference import reference_ops
from tacitflow.trainer.forward import adapt_forward
from tacitflow.trainer.parallel.trace import ModuleTrace
from tests.mps import not_on_mps
from tests.support import REPO
from tests.trainer.test_counts import shipped_phases, switches

FIRST_BUILT_IN = str(REPO / "tests/released/version_1/tacit_run/checkpoints/step_00000001.safetensors")


def switched_on(config):
    return frozenset((config.type, *item) for item in switches(config.model_dump(exclude={"size"})) if item[1])


def largest_networks():
    """Those of the recipes, and an earlier one as `fit` trained it; less those whose every part another one has too."""
    fitted = read_weights("builtin-3").config.model_copy(update={"smoother": True, "as_tested": True, "test_passes": 1})
    named = [*((name.split()[0], phase.config.model) for name, phase in shipped_phases()), ("fit of builtin-3", fitted)]
    configs = {switched_on(config): (name, config) for name, config in named}
    return dict(each for on, each in configs.items() if not any(on < other for other in configs))


NETWORKS = largest_networks()


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_shipped_network_compiles_as_one_graph(name, monkeypatch):
    def compile_without_code(function, fullgraph, dynamic, mode):
        assert fullgraph
        return real(function, fullgraph=True, dynamic=dynamic, backend=lambda graph, _: graphs.append(graph) or graph)

    real, graphs, config, called = torch.compile, [], NETWORKS[name], set()
    monkeypatch.setattr(torch, "compile", compile_without_code)
    monkeypatch.setitem(PRESETS, "default", Preset(2, (1, 1), 3, (3,)))  # further passes are the same
    torch.compiler.reset()
    torch.manual_seed(0)
    model, pair, segments = get_model(config), torch.rand(2, 1, 3, 128, 128), torch.randint(3, (1, 2, 128, 128))
    model, pair = model.double(), pair.double()  # an untrained network magnifies the rounding of fp32
    parts = {part for part in model.children() if list(part.parameters()) and not isinstance(part, torch.nn.ModuleList)}
    hooks = [part.register_forward_hook(lambda part, *_: called.add(part)) for part in parts]
    with reference_ops():  # the compiler gets the plain forms too
        expected = run_network(model, config, pair, segments, both_ways=True)
    assert called == parts
    for hook in hooks:
        hook.remove()
    adapt_forward(model, TrainConfig(compile="on"), torch.device("cpu"), ModuleTrace())
    found = run_network(model, config, pair, segments, both_ways=True)
    assert len(graphs) == 1
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_each_operation_that_mps_lacks_is_noticed():
    def work():
        places = torch.zeros(3, dtype=torch.long, device=META)
        places.scatter_reduce(0, places, places, "amax")
        torch.nn.functional.interpolate(torch.zeros(1, 1, 5, 5, device=META), (2, 2), mode="area")
        torch.nn.functional.pad(torch.zeros(1, 1, 1, 2**16, device=META), (0, 0, 1, 0))

    assert len(not_on_mps(work)) == 3


@pytest.mark.parametrize("weights", [FIRST_BUILT_IN, *SHIPPED], ids=lambda name: name[-9:])
def test_no_built_in_model_asks_for_what_mps_lacks(weights):
    model, frame = read_weights(weights).build().to(META).eval(), torch.zeros(1, 3, 261, 277, device=META)
    with torch.no_grad():
        assert not_on_mps(lambda: model(frame, frame, both_ways=True)) == set()
