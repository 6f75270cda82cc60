"""Automatic masks from Segment Anything (Kirillov et al., ICCV 2023) or SAM 2 (Ravi et al., 2024)."""

from importlib.util import find_spec
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tacitflow.formats.frames import to_tensor
from tacitflow.segments.masks import Segments, from_masks
from tacitflow.utils.errors import InputError

SIDE = 1024  # px, of the models' input
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LEAST_QUALITY = {"sam": 0.88, "sam2": 0.8}  # the IoU that the model expects of a mask; the releases' own limits
LEAST_STABILITY = 0.85  # the IoU of a mask cut at the logits 1 and -1. At their 0.95, small models lose roads and walls
MOST_OVERLAP = 0.7  # of two masks' boxes


class Sam:
    """Asks for three masks at each point of a grid, and keeps the good and distinct ones."""

    def __init__(self, name: str, grid: int, device: torch.device) -> None:
        self.kind, model = _load(name)
        self.model, self.grid, self.device = model.to(device).eval(), grid, device

    @torch.no_grad()
    def __call__(self, frame: np.ndarray) -> Segments:
        size = frame.shape[:2]
        # SAM pads a frame to a square; SAM 2 stretches it.
        height, width = (max(round(SIDE * side / max(size)), 4) if self.kind == "sam" else SIDE for side in size)
        image = F.interpolate(to_tensor(frame)[None].to(self.device), (height, width), mode="bilinear", antialias=True)
        mean, deviation = (image.new_tensor(each).view(1, 3, 1, 1) for each in (MEAN, DEVIATION))
        image = F.pad((image.clamp(0, 1) - mean) / deviation, (0, SIDE - width, 0, SIDE - height))
        embedding = self.model.get_image_embeddings(image)

        steps = (torch.arange(self.grid, device=self.device) + 0.5) / self.grid
        points = torch.cartesian_prod(width * steps, height * steps)
        found = [self._masks_at(part, embedding, height, width) for part in points.split(4 if points.is_cpu else 64)]
        logits, qualities = (torch.cat(parts) for parts in zip(*found, strict=True))
        boxes = [cv2.boundingRect(mask) for mask in (logits > 0).byte().cpu().numpy()]
        kept = cv2.dnn.NMSBoxes(boxes, qualities.tolist(), 0, MOST_OVERLAP)
        masks = np.zeros((len(kept), *size), bool)
        for mask, place in zip(masks, kept, strict=True):
            mask[:] = (F.interpolate(logits[int(place)][None, None], size, mode="bilinear")[0, 0] > 0).cpu().numpy()
        return from_masks(masks)

    def _masks_at(self, points: Tensor, embedding: Any, height: int, width: int) -> tuple[Tensor, Tensor]:
        """The good ones' logits, at a quarter of the input's size, and their quality."""
        answer = self.model(image_embeddings=embedding, input_points=points[None, :, None], multimask_output=True)
        logits = answer.pred_masks.flatten(0, 2)[:, : round(height / 4), : round(width / 4)]
        qualities = answer.iou_scores.flatten()
        stability = (logits > 1).sum(dim=(1, 2)) / (logits > -1).sum(dim=(1, 2))
        good = (qualities > LEAST_QUALITY[self.kind]) & (stability >= LEAST_STABILITY)
        return logits[good], qualities[good]


def _load(name: str) -> tuple[str, Any]:
    if not find_spec("transformers"):
        raise InputError("Segment Anything needs tacitflow's sam extra; install it, or choose --segmenter classical.")
    import transformers

    transformers.logging.set_verbosity_error()  # SAM 2's files are a video model's, and the rest is not needed
    transformers.logging.disable_progress_bar()
    classes: dict[Any, Any] = {"sam": transformers.SamModel, "sam2": transformers.Sam2Model}
    try:
        kind = str(transformers.PreTrainedConfig.get_config_dict(name)[0].get("model_type")).removesuffix("_video")
        if kind in classes:
            model, loaded = classes[kind].from_pretrained(
                name, dtype=torch.float32, use_safetensors=True, output_loading_info=True
            )
            if not loaded["missing_keys"]:
                return kind, model
    except Exception as error:  # of the hub's client, the file system or safetensors
        why = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot load the segmenter {name}: {why}.") from error
    raise InputError(f"{name} is not a whole SAM or SAM 2 model in the format of transformers.")
