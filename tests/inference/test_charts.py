import pytest

from tacitflow.inference.charts import BOTTOM, LEFT, RIGHT, TOP, charts


@pytest.mark.parametrize(
    "losses", [[0.93, 0.41, 0.12], [0.0], [7.0, 7.0], [1234.5, 1234.5001], [-0.3, 0.7], [3e-7, 1e-7], [4e6, 2.0]]
)
@pytest.mark.parametrize("stride", [1, 3, 70_000])
def test_a_curve_reads_true_against_its_labelled_ticks(losses, stride):
    lines = [{"step": stride * place, "loss": loss} for place, loss in enumerate(losses)]
    (chart,) = charts([lines])
    for axis, (ticks, ends) in enumerate([(chart.x_ticks, (LEFT, RIGHT)), (chart.y_ticks, (BOTTOM, TOP))]):
        places, values = [place for place, _ in ticks], [float(text.replace(",", "")) for _, text in ticks]
        assert (places[0], places[-1]) == ends
        assert 2 <= len(set(values)) == len(values) <= 8
        scale = (ends[1] - ends[0]) / (values[-1] - values[0])
        numbers = values + [line[("step", "loss")[axis]] for line in lines]
        drawn = places + [point[axis] for point in chart.curves[0]]
        assert drawn == pytest.approx([ends[0] + scale * (number - values[0]) for number in numbers], abs=0.1)
