"""What a command's results depend on. It goes on from earlier work only if all of that is the same."""

import hashlib
import json
from collections.abc import Mapping

from tacitflow import storage
from tacitflow.inference.estimator import FlowEstimator
from tacitflow.inference.predict.plan import Plan, files_of
from tacitflow.storage.clashes import real_place
from tacitflow.version import __version__

Fingerprint = dict[str, str]  # by the words that a message uses for each part


def fingerprint_of(plan: Plan, estimator: FlowEstimator, flags: Mapping[str, object]) -> Fingerprint:
    """Files count by their place, size and time of change. It holds no URL, as one may carry a signature."""
    weights = hashlib.sha256(repr(estimator.module.size).encode())
    for name, tensor in estimator.module.network.state_dict().items():
        weights.update(name.encode() + tensor.float().cpu().numpy().tobytes())
    clips = [task.target.clip for task in plan.tasks]
    files = [(clip.name, [(real_place(url), storage.stamp(url)) for url in files_of(clip)]) for clip in clips]
    return {
        "version of tacitflow": __version__,
        "--format": ",".join(plan.formats),
        **{f"--{name.replace('_', '-')}": digest(repr(value)) for name, value in flags.items()},
        "model": weights.hexdigest(),
        "input": digest([files, [task.target.starts for task in plan.tasks]]),
    }


def difference(one: Fingerprint, other: Fingerprint) -> str | None:
    return next((part for part in one | other if one.get(part) != other.get(part)), None)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
