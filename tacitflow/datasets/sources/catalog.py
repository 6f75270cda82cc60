"""The built-in sets by name, and the `data.type`s that arrange them into a run."""

from collections.abc import Sequence
from typing import get_args

from tacitflow import storage
from tacitflow.config.registry import DATASETS
from tacitflow.config.schema import DataConfig
from tacitflow.datasets.pairs import FilePair, Joined, Root
from tacitflow.datasets.sets import Benchmark, Data, PairSet
from tacitflow.datasets.sources import kitti, sintel
from tacitflow.datasets.sources.chairs import SPLIT_FILES, chairs_pairs
from tacitflow.datasets.sources.copies import merged
from tacitflow.datasets.sources.keys import KittiConfig, SetName, SetsConfig, SintelConfig, TrainSetConfig
from tacitflow.datasets.sources.layouts import ROOT_KEYS, Finder, Layout, is_placeholder, split_folder
from tacitflow.datasets.sources.middlebury import middlebury_pairs
from tacitflow.datasets.sources.numbered import clip_pairs
from tacitflow.datasets.synthetic.scenes import Scenes

_KITTI_SITE = "https://www.cvlibs.net/datasets/kitti"
_SINTEL = "unpack MPI-Sintel-complete.zip from http://sintel.is.tue.mpg.de/downloads into {sintel}"
DOWNLOADS: dict[SetName, str] = {
    "kitti2015": f"unpack data_scene_flow.zip from {_KITTI_SITE} into {{kitti2015}}",
    "kitti2012": f"unpack data_stereo_flow.zip from {_KITTI_SITE} into {{kitti2012}}",
    "kitti_raw": f"unpack the *_drive_*_sync.zip archives from {_KITTI_SITE}/raw_data.php into {{kitti_raw}}",
    "kitti_multiview": (
        f"unpack data_scene_flow.zip and data_scene_flow_multiview.zip from {_KITTI_SITE} into {{kitti2015}}, "
        "and data_stereo_flow.zip and data_stereo_flow_multiview.zip into {kitti2012}"
    ),
    "sintel_clean": _SINTEL,
    "sintel_final": _SINTEL,
    "sintel_raw": "cut the film from https://durian.blender.org into a folder of frames per shot in {sintel_raw}",
    "middlebury": (
        "unpack other-color-allframes.zip and other-gt-flow.zip from https://vision.middlebury.edu/flow/data "
        "into {middlebury}"
    ),
    "chairs": "unpack FlyingChairs.zip from https://lmb.informatik.uni-freiburg.de/resources/datasets into {chairs}",
}
LAYOUTS: dict[SetName, tuple[Layout, ...]] = {
    "kitti2015": ("kitti2015",),
    "kitti2012": ("kitti2012",),
    "kitti_raw": ("kitti_raw",),
    "kitti_multiview": ("kitti2015", "kitti2012"),
    "sintel_clean": ("sintel",),
    "sintel_final": ("sintel",),
    "sintel_raw": ("sintel_raw",),
    "middlebury": ("middlebury",),
    "chairs": ("chairs",),
}
BENCHMARKS: dict[str, Benchmark] = {"kitti2015": "kitti2015", "kitti2012": "kitti2012", "sintel": "sintel"}
NO_SPLIT = f"there is no split file {SPLIT_FILES[0]}, so the training and validation pairs are the same"


@DATASETS.register("sets", SetsConfig)
def named_sets(config: SetsConfig) -> Data:
    catalog = _Catalog(config)
    train = [catalog.train_set(entry.sets) if entry.epochs else PairSet("skipped", []) for entry in config.train]
    return Data(train, [catalog.validation_set(name) for name in config.validation])


@DATASETS.register("KITTI_Raw+MV_2stage", KittiConfig)
def kitti_recipe(config: KittiConfig) -> Data:
    return _recipe(config, [("kitti_raw",), ("kitti_multiview",)], ("kitti2015", "kitti2012"))


@DATASETS.register("Sintel_Raw+ft_2stage", SintelConfig)
def sintel_recipe(config: SintelConfig) -> Data:
    return _recipe(config, [("sintel_raw",), ("sintel_clean", "sintel_final")], ("sintel_clean", "sintel_final"))


def _recipe(config: DataConfig, train: list[tuple[SetName, ...]], validation: tuple[SetName, ...]) -> Data:
    counts = config.epoch_counts()
    entries = tuple(TrainSetConfig(sets=sets, epochs=n) for sets, n in zip(train, counts.values(), strict=True))
    shared = {key: value for key, value in config if key not in counts}
    return named_sets(SetsConfig(**shared, train=entries, validation=validation))


def _catalog_of(root: str, drives: kitti.Drives) -> "_Catalog":
    return _Catalog(SetsConfig(type="sets", root=root, raw_drives=drives, train=(TrainSetConfig(sets=("scenes",)),)))


def every_set(root: str) -> list[PairSet]:
    """All under a folder that a config could train or validate on."""
    catalog, names = _catalog_of(root, "all"), [name for name in get_args(SetName) if name != "scenes"]
    sets = [each for name in names for each in (catalog.train_set([name]), catalog.validation_set(name))]
    return [each for each in sets if each.pairs]


def find_sets(root: str) -> list[PairSet]:
    """The sets under a folder that have ground truth; failing that, those without."""
    catalog = _catalog_of(root, "no_leak")
    sets = [catalog.validation_set(name) for name in get_args(SetName) if name != "scenes"]
    return [each for each in sets if each.labelled] or [each for each in sets if each.pairs]


class _Catalog:
    def __init__(self, config: SetsConfig) -> None:
        self.config = config
        self.finder = Finder(config.root)
        self.given = {layout: getattr(config, f"root_{key}") for layout, key in ROOT_KEYS.items()}

    def train_set(self, names: Sequence[SetName]) -> PairSet:
        parts = [self._named(name, training=True) for name in names]
        notes = [f"{part.name} {len(part.pairs):,}" for part in parts if len(parts) > 1 and part.pairs]
        return PairSet(
            "+".join(names),
            Joined([part.pairs for part in parts]),
            note=", ".join(notes + [part.note for part in parts if part.note]),
            advice=" or ".join(dict.fromkeys(part.advice for part in parts if part.advice)),
            roots=[root for part in parts for root in part.roots],
            folders=list(dict.fromkeys(folder for part in parts for folder in part.folders)),
        )

    def validation_set(self, name: SetName) -> PairSet:
        return self._named(name, training=False)

    def _named(self, name: SetName, training: bool) -> PairSet:
        scenes = self.config.scenes
        if name == "scenes":
            purpose, count = ("train", scenes.train_count) if training else ("validation", scenes.val_count)
            return PairSet(name, Scenes(scenes, purpose, count), labelled=True)
        found: dict[str, list[FilePair]] = {}
        notes: list[str] = []
        roots: list[Root] = []
        for layout in LAYOUTS[name]:
            folders = self.finder.roots(layout, self.given[layout])
            own = merged(layout, {root: self._index(name, root, training, notes) for root in folders})
            roots += [self._mirrored(layout, root) for root in own]
            found |= own
        # Where some pairs have ground truth, only those are scored.
        labelled = {root: [pair for pair in pairs if pair.read_truth] for root, pairs in found.items()}
        labelled = {root: pairs for root, pairs in labelled.items() if pairs}
        found = found if training else labelled or found
        return PairSet(
            name,
            [pair for pairs in found.values() for pair in pairs],
            labelled=bool(found) and found == labelled,
            benchmark=BENCHMARKS.get(name.partition("_")[0]),
            note=", ".join(dict.fromkeys(notes)),
            advice=self._advice(name),
            roots=roots,
            folders=list(found),
        )

    def _index(self, name: SetName, root: str, training: bool, notes: list[str]) -> list[FilePair]:
        """The pairs under one root. What the user should know of them is added to `notes`."""
        config = self.config
        match name:
            case "kitti_raw":
                pairs, left_out = kitti.raw_pairs(root, config.raw_drives)
                notes += [f"drives left out by raw_drives={config.raw_drives}: {left_out}"] * bool(left_out)
                return pairs
            case "kitti_multiview":
                return kitti.multiview_pairs(root)
            case "kitti2015" | "kitti2012":
                return kitti.benchmark_pairs(root)
            case "sintel_raw":
                return clip_pairs(root)
            case "middlebury":
                return middlebury_pairs(root)
            case "chairs":
                pairs, split = chairs_pairs(root, training)
                notes += [f"split by {split}" if split else NO_SPLIT] * bool(pairs)
                return pairs
            case _:
                subsplit = config.train_subsplit if training else config.val_subsplit
                return sintel.render_pairs(root, name.removeprefix("sintel_"), subsplit)

    def _advice(self, name: SetName) -> str:
        places: dict[str, str | None] = {
            layout: storage.join(self.finder.root, layout) if is_placeholder(given) else given
            for layout, given in self.given.items()
        }
        return DOWNLOADS[name].format(**places)

    def _mirrored(self, layout: Layout, root: str) -> Root:
        def training(folder: str) -> str:
            split = layout in ("kitti2015", "kitti2012", "sintel")
            return split_folder(storage.absolute(folder), "training") if split else storage.absolute(folder)

        given = (getattr(self.config, f"{kind}_root_{ROOT_KEYS[layout]}", None) for kind in ("full_seg", "key_obj"))
        frames = training(root)
        name = "/".join(frames.split("/")[-2 if storage.name(frames) in ("training", "data") else -1 :])
        return Root(frames, name, *(training(each) if each and not is_placeholder(each) else None for each in given))
