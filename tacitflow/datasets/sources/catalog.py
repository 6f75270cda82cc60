"""The built-in sets by name, and the `data.type`s that arrange them into a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import get_args

from tacitflow import storage
from tacitflow.config.registry import DATASETS
from tacitflow.config.schema import DataConfig
from tacitflow.datasets.pairs import FilePair, Joined, Root
from tacitflow.datasets.sets import Benchmark, Data, PairSet, validation_set
from tacitflow.datasets.sources import kitti, sintel
from tacitflow.datasets.sources.chairs import chairs_pairs
from tacitflow.datasets.sources.keys import ROOT_KEYS, KittiConfig, SetName, SetsConfig, SintelConfig, TrainSetConfig
from tacitflow.datasets.sources.layouts import Finder, Layout, is_placeholder, split_folder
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
        self.roots: list[Root] = []  # all that have been read
        self.drives_left_out = 0

    def train_set(self, names: Sequence[SetName]) -> PairSet:
        scenes = Scenes(self.config.scenes, "train", self.config.scenes.train_count)
        parts = {name: scenes if name == "scenes" else self._files(name, training=True) for name in names}
        notes = [f"{name} {len(pairs):,}" for name, pairs in parts.items() if len(parts) > 1 and pairs]
        if "kitti_raw" in names and self.drives_left_out:
            notes.append(f"drives left out by raw_drives={self.config.raw_drives}: {self.drives_left_out}")
        pairs, advice = Joined(list(parts.values())), self._advice(names)
        return PairSet("+".join(names), pairs, note=", ".join(notes), advice=advice, roots=tuple(self.roots))

    def validation_set(self, name: SetName) -> PairSet:
        if name == "scenes":
            return PairSet(name, Scenes(self.config.scenes, "validation", self.config.scenes.val_count), labelled=True)
        benchmarks: dict[str, Benchmark] = {"kitti2015": "kitti2015", "kitti2012": "kitti2012", "sintel": "sintel"}
        found = validation_set(name, self._files(name, training=False), benchmarks.get(name.partition("_")[0]))
        return replace(found, advice=self._advice([name]), roots=tuple(self.roots))

    def _advice(self, names: Sequence[SetName]) -> str:
        steps = dict.fromkeys(DOWNLOADS[name] for name in names if name in DOWNLOADS)
        places: dict[str, str | None] = {
            layout: storage.join(self.finder.root, layout) if is_placeholder(given) else given
            for layout, given in self.given.items()
        }
        return " or ".join(step.format(**places) for step in steps)

    def _files(self, name: SetName, training: bool) -> list[FilePair]:
        config = self.config

        def gather(layout: Layout, index: Callable[[str], list[FilePair]]) -> list[FilePair]:
            roots = self.finder.roots(layout, self.given[layout])
            self.roots += [self._mirrored(layout, root) for root in roots]
            return [pair for root in roots for pair in index(root)]

        match name:
            case "kitti_raw":
                self.drives_left_out = 0
                return gather("kitti_raw", self._raw_pairs)
            case "kitti_multiview":
                newer = gather("kitti2015", kitti.multiview_pairs)
                return newer + gather("kitti2012", kitti.multiview_pairs)
            case "kitti2015":
                return gather("kitti2015", kitti.benchmark_pairs)
            case "kitti2012":
                return gather("kitti2012", kitti.benchmark_pairs)
            case "sintel_raw":
                return gather("sintel_raw", clip_pairs)
            case "middlebury":
                return gather("middlebury", middlebury_pairs)
            case "chairs":
                return gather("chairs", lambda root: chairs_pairs(root, training))
            case _:
                render = name.removeprefix("sintel_")
                subsplit = config.train_subsplit if training else config.val_subsplit
                return gather("sintel", lambda root: sintel.render_pairs(root, render, subsplit))

    def _mirrored(self, layout: Layout, root: str) -> Root:
        def training(folder: str) -> str:
            split = layout in ("kitti2015", "kitti2012", "sintel")
            return split_folder(storage.absolute(folder), "training") if split else storage.absolute(folder)

        given = (getattr(self.config, f"{kind}_root_{ROOT_KEYS[layout]}", None) for kind in ("full_seg", "key_obj"))
        frames = training(root)
        name = "/".join(frames.split("/")[-2 if storage.name(frames) in ("training", "data") else -1 :])
        return Root(frames, name, *(training(each) if each and not is_placeholder(each) else None for each in given))

    def _raw_pairs(self, root: str) -> list[FilePair]:
        pairs, left_out = kitti.raw_pairs(root, self.config.raw_drives)
        self.drives_left_out += left_out
        return pairs
