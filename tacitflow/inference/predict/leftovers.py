"""The files of an earlier command that `--overwrite` replaces, but that the new command does not write again.

The user's cache lists what each command wrote into a folder, so that no other file is ever removed.
"""

from contextlib import suppress

from pydantic import BaseModel, ValidationError

from tacitflow import storage
from tacitflow.inference.predict.fingerprint import digest
from tacitflow.inference.predict.plan import Plan
from tacitflow.storage.clashes import real_place
from tacitflow.utils.errors import InputError


class Written(BaseModel):
    format_version: int = 1
    stamps: dict[str, str | None]  # by a file's path in the folder; None until the command has finished


def note_results(plan: Plan, finished: bool) -> None:
    paths = _paths(plan)
    stamps = {
        path: storage.stamp(plan.url + path) if finished and storage.is_local(plan.url) else None for path in paths
    }
    with suppress(InputError):  # without the list, they only stay
        storage.write(
            storage.join(_lists(plan), f"{digest(paths[0])}.json"), Written(stamps=stamps).model_dump_json().encode()
        )


def remove_leftovers(plan: Plan) -> None:
    """A command is replaced if any of its files is. Those that have changed since, or that are read now, stay."""
    ours = set(_paths(plan))
    for name in storage.listing(_lists(plan)).files if storage.exists(_lists(plan)) else ():
        with suppress(ValidationError):
            stamps = Written.model_validate_json(storage.read(record := storage.join(_lists(plan), name))).stamps
            if ours.isdisjoint(stamps):
                continue
            read = set(map(real_place, plan.read))
            for path in stamps.keys() - ours:
                url = plan.url + path
                if storage.is_file(url) and stamps[path] in (None, storage.stamp(url)) and real_place(url) not in read:
                    storage.remove(url)
            storage.remove(record)


def _paths(plan: Plan) -> list[str]:
    return [url.removeprefix(plan.url) for url in plan.urls()]


def _lists(plan: Plan) -> str:
    return (storage.cache_folder() / "results" / digest(real_place(plan.url))).as_posix()
