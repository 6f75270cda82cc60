"""What a config may name as a set, and a mix of those: public sets, footage, lists of pairs and plug-ins' sets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from tacitflow import storage
from tacitflow.config.checking import check_section
from tacitflow.config.registry import DATASETS
from tacitflow.config.schema import DataConfig
from tacitflow.datasets.archive import Archive
from tacitflow.datasets.pairs import FilePair, Joined, Mix, Pair, Share
from tacitflow.datasets.sets import Data, PairSet, get_dataset
from tacitflow.datasets.sources.catalog import Catalog, find_sets
from tacitflow.datasets.sources.clip_sets import training_footage, validation_footage
from tacitflow.datasets.sources.keys import SET_NAMES, Entry, SetKeys, SetName, as_entry
from tacitflow.datasets.sources.pair_lists import is_pair_list, read_pair_list
from tacitflow.footage.search.account import Account
from tacitflow.utils.errors import InputError, suggest
from tacitflow.utils.randomness import keyed_rng


class Sets:
    """Opens the sets that a data section names."""

    def __init__(self, config: SetKeys) -> None:
        self.config, self.catalog = config, Catalog(config)

    def train_set(self, entries: Sequence[str | Entry]) -> PairSet:
        parts = [(part, entry) for entry in map(as_entry, entries) for part in self._open(entry, training=True)]
        if absent := next((part for part, entry in parts if entry.weight and not part.pairs), None):
            return absent  # a weight that is given must hold
        return mixed([(_with_labels(part, entry.labelled), entry.weight) for part, entry in parts])

    def validation_sets(self, entries: Sequence[str | Entry]) -> list[PairSet]:
        if odd := next((each for each in map(as_entry, entries) if each.weight or each.labelled < 1), None):
            raise InputError(
                f"The validation set {odd.set} takes no weight and no labelled share; those are for training."
            )
        return named_apart([each for entry in map(as_entry, entries) for each in self._open(entry, training=False)])

    def _open(self, entry: Entry, training: bool) -> Sequence[PairSet]:
        name = entry.set
        if name in DATASETS.builders:
            shared = self.config.model_dump(mode="json", include=set(DataConfig.model_fields))
            data: Data = get_dataset(check_section("data", shared | entry.keys | {"type": name}, f"The set {name}"))
            if training:
                labelled = all(each.labelled for each in data.train)
                return [replace(mixed([(each, None) for each in data.train]), name=name, labelled=labelled)]
            return data.validation or data.train
        keys = self._keys(entry)
        if name in SET_NAMES:
            return [(Catalog(keys) if entry.keys else self.catalog).named(cast(SetName, name), training)]
        if not (storage.exists(name) or storage.matching(name)):
            advice = suggest(storage.name(name), SET_NAMES)
            raise InputError(f"{name} does not exist, and is no set's name (your own need --plugin); {advice}")
        if is_pair_list(name):
            pairs = read_pair_list(name, keys.planes)
            return [pairs if training else pairs.scored()]
        if public := [] if storage.is_file(name) else find_sets(name):
            raise InputError(f"{name} holds the data set {public[0].name}; give that name, and the folder as --data.")
        footage = training_footage([name], keys, False)[0] if training else validation_footage([name], keys)
        return [replace(footage, name=storage.stem(name).strip("*?") or "footage", folders=[name])]

    def _keys(self, entry: Entry) -> SetKeys:
        """The section's, with the entry's own laid over."""
        if not entry.keys:
            return self.config
        if shared := min(entry.keys.keys() & {*DataConfig.model_fields, "validation"} - {"root"}, default=None):
            raise InputError(f"data.{shared} is the same for all sets, so {entry.set} cannot have its own.")
        values: dict[str, Any] = self.config.model_dump(mode="json", include=set(SetKeys.model_fields))
        values |= entry.keys | {"type": "sets", "train": [{"sets": [entry.set]}]}
        return check_section("data", values, f"The set {entry.set}")


def named_apart(sets: Sequence[PairSet]) -> list[PairSet]:
    """Each name has its own figures, so the second `pairs` becomes `pairs_2`."""
    names = [each.name for each in sets]
    turns = [names[: place + 1].count(name) for place, name in enumerate(names)]
    return [
        replace(each, name=f"{each.name}_{turn}") if turn > 1 else each for each, turn in zip(sets, turns, strict=True)
    ]


def _with_labels(pairs: PairSet, share: float) -> PairSet:
    """A fixed random choice of those that have ground truth keeps it."""
    if share == 1:
        return pairs
    if not (isinstance(pairs.pairs, list) and all(isinstance(pair, FilePair) for pair in pairs.pairs)):
        raise InputError(f"A labelled share is for sets of files, and {pairs.name} is none.")
    having = [place for place, pair in enumerate(pairs.pairs) if pair.read_truth]
    kept = set(keyed_rng(0, "labelled").permutation(having)[: round(share * len(having))].tolist())
    own = [pair if place in kept else replace(pair, read_truth=None) for place, pair in enumerate(pairs.pairs)]
    return replace(pairs, pairs=own, labelled=False)


def mixed(parts: Sequence[tuple[PairSet, float | None]]) -> PairSet:
    """One train set. Parts are drawn in proportion to their weights, which default to 1; or else to their sizes."""
    sets, weighted = [part for part, _ in parts], any(weight for _, weight in parts)
    weights = [len(part.pairs) and ((weight or 1) if weighted else len(part.pairs)) for part, weight in parts]
    pairs: Sequence[Pair] = Joined([part.pairs for part in sets])
    if weighted or any(part.chunks or isinstance(part.pairs, Archive | Mix) for part in sets):
        shares = [Share(weight, part.chunks, part.labelled) for part, weight in zip(sets, weights, strict=True)]
        pairs = Mix([part.pairs for part in sets], shares)
    sizes = [
        f"{part.name} {len(part.pairs):,}" + f" for {weight / sum(weights):.0%} of the samples" * weighted
        for part, weight in zip(sets, weights, strict=True)
        if len(sets) > 1 and part.pairs
    ]
    accounts = [part.account for part in sets if part.account]
    doubts = [doubt for each in accounts for doubt in each.doubts]
    return PairSet(
        "+".join(part.name for part in sets),
        pairs,
        note=", ".join(sizes + [part.note for part in sets if part.note]),
        advice=" or ".join(dict.fromkeys(part.advice for part in sets if part.advice)),
        roots=[root for part in sets for root in part.roots],
        account=Account("\n".join(each.line for each in accounts), doubts) if accounts else None,
        folders=list(dict.fromkeys(folder for part in sets for folder in part.folders)),
    )
