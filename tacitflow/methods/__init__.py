"""The ways of learning, one file each. A step runs them in the order in which they register."""

# ruff: noqa: F401, I001
from tacitflow.methods import photometric, transforms, key_objects, self_supervision, multi_frame, distillation
from tacitflow.methods import collage, animation, known_motion, uncertainty, supervised
