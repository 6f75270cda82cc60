"""`tacitflow evaluate DATA`: score a model, beside DIS and zero flow."""

import json
import logging
import math
import sys
from collections.abc import Sequence
from dataclasses import replace

from tacitflow import storage
from tacitflow.cli.arguments import Parser, count, footage_flags, footage_from, model_from
from tacitflow.datasets.pairs import source_files
from tacitflow.datasets.segments import SegmentSource
from tacitflow.datasets.sets import PairSet
from tacitflow.datasets.sources.catalog import find_sets
from tacitflow.datasets.sources.footage import all_pairs
from tacitflow.datasets.sources.stray_flow import stray_flow_files
from tacitflow.inference.estimator import Estimate
from tacitflow.inference.evaluate import BASELINES, Scores, compare
from tacitflow.inference.provenance import model_label
from tacitflow.utils.console import Meter
from tacitflow.utils.devices import pick_device
from tacitflow.utils.errors import InputError
from tacitflow.utils.ranks import Ranks

log = logging.getLogger(__name__)

JSON_SUFFIXES = {"model": "", "DIS": "_dis", "zero flow": "_zero"}


def run(arguments: Sequence[str]) -> None:
    parser = Parser("evaluate", "Score a model beside DIS and zero flow, with ground truth or without.")
    parser.add_argument("data", nargs="+", metavar="DATA", help="a data set, a folder of several, or any footage")
    parser.add_model_flags()
    parser.add_argument(
        "--max-pairs", type=count, metavar="N", help="score at most so many pairs a set, spread over it"
    )
    parser.add_argument("--segments", metavar="URL", help="or read them from a folder that tacitflow segment wrote")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of a table")
    parser.add_footage_flags()
    options = parser.read(arguments)

    ranks = Ranks(pick_device(options.device))
    model = model_from(options)
    methods: dict[str, Estimate] = {"model": model, **BASELINES}
    label = model_label(options.model, model)
    root, *others = options.data
    sets = [] if others or storage.is_file(root) else [each.spread(options.max_pairs or 0) for each in find_sets(root)]
    if sets and (flags := footage_flags(options)):
        raise InputError(f"{flags[0]} is for footage, but {root} holds the data set {sets[0].name}.")
    if not sets:
        sets = [
            all_pairs(footage_from(options.data, options), options.stride or 1, options.max_pairs, not options.json)
        ]
    if options.segments:
        sets = [replace(each, segments=SegmentSource(options.segments, each.roots)) for each in sets]
    if not sets[0].labelled:
        log.warning("%s", _without_truth(root, sets))
    results = {}
    for each in sets:
        with Meter(each.name, "pairs", len(each.pairs), shown=not options.json) as meter:
            scores = results[each.name] = compare(methods, each, ranks, advance=meter.advance)
        ours = scores["model"]
        if not ours.pairs and ours.unreadable:
            raise InputError(f"No pair of {each.name} is readable: {ours.unreadable[0]}")
        for why in ours.unreadable:
            log.warning("Left a pair out: %s", why)
        if not options.json:
            _print_table(each, scores)
    if options.json:
        about = {each.name: {"model": label, "folders": each.folders, "note": each.note} for each in sets}
        json.dump({name: about[name] | _as_json(scores) for name, scores in results.items()}, sys.stdout)
        print()
    else:
        print(f"model: {label}")


def _without_truth(root: str, sets: Sequence[PairSet]) -> str:
    if stray := next(stray_flow_files([url for each in sets for url in source_files(each.pairs)]), None):
        return (
            f"Flow files such as {stray} fit no data set's layout, so the figures are label-free. "
            "To score against them, list the pairs in a CSV file with the columns first,second,flow, and evaluate that."
        )
    return f"There is no ground truth for {root}, so the figures are label-free."


def _print_table(pairs: PairSet, scores: dict[str, Scores]) -> None:
    ours = scores["model"]
    print(f"{pairs.name}, {ours.pairs:,} pairs: {ours.summary()}" + (f"; {pairs.note}" if pairs.note else ""))
    print(" " * 20 + "".join(f"{method:>11}" for method in scores))
    for metric in ours.own_metrics:
        print(f"  {metric:18}" + "".join(f"{each.metrics[metric]:11.4f}" for each in scores.values()), flush=True)
    for folder in pairs.folders:
        print(f"  in {folder}")


def _as_json(scores: dict[str, Scores]) -> dict[str, float | None]:
    return {"pairs": scores["model"].pairs} | {
        metric + JSON_SUFFIXES[method]: value if math.isfinite(value) else None
        for method, each in scores.items()
        for metric, value in each.own_metrics.items()
    }
