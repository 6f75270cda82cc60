"""How far a command has got. It is kept beside the results until they are finished, and then in the user's cache."""

import json
import logging
import shutil
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt

from tacitflow import storage
from tacitflow.footage.search.results import RESULTS, list_results
from tacitflow.inference.predict.fingerprint import Fingerprint, difference, digest
from tacitflow.inference.predict.formats import FORMATS
from tacitflow.inference.predict.leftovers import note_results, remove_leftovers
from tacitflow.inference.predict.plan import Plan
from tacitflow.storage.clashes import real_place
from tacitflow.storage.lock import locked
from tacitflow.utils.errors import InputError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
STATE = "state.json"
HIDDEN = ".predict-"  # begins the name of the folder of an unfinished command


class State(BaseModel):
    format_version: int = FORMAT_VERSION
    fingerprint: Fingerprint
    clips: NonNegativeInt = 0  # that are finished
    pairs: NonNegativeInt = 0  # that are finished, of the next clip
    speed: float | None = None  # that its pictures draw at full colour


class Progress(ExitStack):
    """A command is known by its first result, so that several can write into one folder at once."""

    def __init__(self, plan: Plan, fingerprint: Fingerprint, resume: bool, overwrite: bool) -> None:
        """Refuses what may not be done, and writes nothing."""
        super().__init__()
        self.plan, self.overwrite, first = plan, overwrite, next(plan.urls())
        self.home = storage.parent(plan.url) if plan.is_file else plan.url
        kind = f"{HIDDEN}{'file' if plan.is_file else 'folder'}-"
        self.folder = storage.join(self.home, kind + digest(first.removeprefix(self.home)))
        self.record = storage.cache_folder() / "predict" / f"{digest(real_place(first))}.json"
        self.work = Path(self.folder) if storage.is_local(self.folder) else self.record.with_suffix("")
        folders = [] if plan.is_file else storage.hidden(self.home, kind)
        self.others = [folder for folder in folders if folder != self.folder]
        self.state, self.begun, self.broken_off = State(fingerprint=fingerprint), False, False
        self.taken = self._check_places()
        self.resumed = resume and self._resume()
        if self.resumed or overwrite:
            return
        if storage.is_file(storage.join(self.folder, STATE)):
            raise InputError(f"{plan.url} is unfinished; add --resume to go on with it, or --overwrite to start again.")
        if self.taken:
            hint = "" if resume else " or --resume"
            raise InputError(f"{next(iter(self.taken))} exists; choose another -o, or add --overwrite{hint}.")

    def _check_places(self) -> dict[str, None]:
        """The results that exist, in order."""
        listing = cache(storage.listing)
        taken: dict[str, None] = {}
        for url in self.plan.urls():
            if storage.name(url) in listing(storage.parent(url)).folders:
                raise InputError(f"{url} is a folder, so no result can take its place; choose another -o.")
            hidden = storage.name(url).startswith(".")  # which no listing shows
            if storage.is_file(url) if hidden else storage.name(url) in listing(storage.parent(url)).files:
                taken[url] = None
        return taken

    def _resume(self) -> bool:
        """Whether there is earlier work to go on from."""
        own = _read(storage.join(self.folder, STATE))
        finished = _read(self.record.as_posix()) if self.taken else None
        if finished and self.overwrite and difference(finished.fingerprint, self.state.fingerprint):
            finished = None
        earlier = (
            own or finished or next(filter(None, (_read(storage.join(each, STATE)) for each in self.others)), None)
        )
        if earlier and (part := difference(earlier.fingerprint, self.state.fingerprint)):
            raise InputError(
                f"Cannot resume {self.plan.url}, as the {part} has changed; "
                "give the earlier command, or start again with --overwrite in place of --resume."
            )
        if not earlier and not self.overwrite and len(self.taken) == sum(1 for _ in self.plan.urls()):
            log.warning("All the results exist, but nothing records whether this same command made them.")
            earlier = State(fingerprint=self.state.fingerprint, clips=len(self.plan.tasks))
        self.state = earlier or self.state
        return earlier is not None

    def is_finished(self, clip: int) -> bool:
        return clip < self.state.clips and all(url in self.taken for url in self.plan.tasks[clip].urls())

    def finished_pairs(self, clip: int) -> int:
        if clip < self.state.clips:
            return len(self.plan.tasks[clip].target.starts)
        return self.state.pairs if clip == self.state.clips else 0

    def drafts(self, clip: int) -> Path:
        """A local folder for a clip's drafts. Asking for the first begins the work."""
        if not self.begun:
            self._begin()
        folder = self.work / digest(self.state.fingerprint) / str(clip)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _begin(self) -> None:
        self.work.mkdir(parents=True, exist_ok=True)
        self.enter_context(locked(self.work.as_posix(), f"writing {self.plan.url}"))
        self.broken_off = storage.is_file(storage.join(self.folder, STATE))
        for other in self.others if self.overwrite else ():
            with suppress(InputError):  # it is still running
                with locked(other):
                    storage.remove(storage.join(other, STATE))
                storage.remove_folder(other)
                self.broken_off = True
        if not self.resumed:
            for stale in filter(Path.is_dir, list(self.work.iterdir())):
                shutil.rmtree(stale)
        self._save()
        with suppress(OSError):
            self.record.unlink()
        if not self.plan.is_file:
            if self.overwrite and self.taken:
                remove_leftovers(self.plan)
            note_results(self.plan, finished=False)
        list_results(self.plan.urls(), self.plan.inputs)
        self.begun = True

    def advance(self, clips: int, pairs: int = 0, speed: float | None = None) -> None:
        if (clips, pairs) > (self.state.clips, self.state.pairs):
            self.state = State(fingerprint=self.state.fingerprint, clips=clips, pairs=pairs, speed=speed)
            self._save()

    def finish_clip(self, clip: int) -> None:
        self.advance(clip + 1)
        shutil.rmtree(self.drafts(clip))

    def _save(self) -> None:
        storage.write(storage.join(self.folder, STATE), self.state.model_dump_json().encode())

    def finish(self) -> None:
        """Leave only the results."""
        if self.begun or storage.is_file(storage.join(self.folder, STATE)):
            with suppress(InputError):  # without the record, a later --resume only warns
                storage.write(self.record.as_posix(), self.state.model_dump_json().encode())
        if self.begun and not self.plan.is_file:
            note_results(self.plan, finished=True)
        if self.broken_off:  # a killed process leaves the file that it was writing
            self._remove_parts()
        self.close()
        storage.remove_folder(self.work.as_posix())
        storage.remove_folder(self.folder)

    def _remove_parts(self) -> None:
        """In a folder of results, also those of other formats. A single file may lie among anybody's."""
        ends = [suffix for kind in FORMATS.values() for suffix in kind.suffixes]
        ends = [f"/.{storage.name(url)}" for url in self.plan.urls()] if self.plan.is_file else ends
        endings = tuple(f"{end}.part" for end in (*ends, RESULTS))
        for folder in {storage.parent(url) for url in self.plan.urls()}:
            for url in storage.hidden(folder):
                if url.endswith(endings):
                    storage.remove(url)


def _read(url: str) -> State | None:
    if not storage.is_file(url):
        return None
    content = storage.read(url)
    try:
        if (version := json.loads(content)["format_version"]) == FORMAT_VERSION:
            return State.model_validate_json(content)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{url} is damaged; start again with --overwrite in place of --resume.") from error
    raise InputError(f"{url} has format version {version}; upgrade tacitflow, or start again with --overwrite alone.")
