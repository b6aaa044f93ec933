"""The codecs and models that this process serves, kept in step with the database."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from malkin_core.codecs.codec import Codec
from malkin_core.codecs.tensor import Tensor
from malkin_core.errors import (
    NO_MODEL_YET,
    InputError,
    NoModelError,
    NotFoundError,
    StaleCodecError,
)
from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_core.wire.training import CodecsInUse
from malkin_core.wire.verdicts import Verdict
from malkin_models.serving.model import Model
from malkin_models.serving.verdicts import give_verdicts, shown_names
from malkin_server.store import Connection, codecs, families, kinds, models
from malkin_server.store.database import Database

# Bounds how long a batch holds up the event loop.
_LARGEST_BATCH = 64

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Served:
    """A model, with its families under the names that the registry gives them now."""

    version: int
    model: Model
    registry: dict[str, str]
    names: tuple[str, ...]
    registry_revision: int = 0

    def verdicts(self, tensors: Sequence[Tensor]) -> list[Verdict]:
        return give_verdicts(self.model, self.names, self.version, tensors)

    def is_served_in(self, state: kinds.KindState) -> bool:
        """Whether the database still asks for this model, under these names."""
        loaded = self.version, self.registry_revision
        return loaded == (state.model_version, state.registry_revision)

    def shown_name(self, label: str) -> str:
        """Return a label as an owner may see it.

        The registry's name may come from a hidden sample, so it is used only if verdicts show it.
        """
        return self._shown.get(name_key(label), label)

    def keys_shown_as(self, label: str) -> set[str]:
        """Return the keys of all labels that an owner sees under the same name as this one."""
        name = self.shown_name(label)
        return {name_key(label)} | {key for key, shown in self._shown.items() if shown == name}

    @cached_property
    def _shown(self) -> dict[str, str]:
        # A family whose samples have all gone has left the registry, but not yet the model.
        own = {name_key(name): name for name in self.names}
        names = set(self.names)
        return own | {key: name for key, name in self.registry.items() if name in names}


class Inference:
    """Finds the model for a tensor. A new one is loaded, then swapped in, so there is no gap."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._refreshing = threading.Lock()
        self._codecs: dict[str, Codec] = {}
        self._seen: dict[Kind, tuple[int | None, int]] = {}
        self.served: dict[Kind, Served] = {}
        self._unreadable: dict[Kind, str] = {}

    def refresh(self) -> list[CodecsInUse]:
        """Load the models that the database says to serve, and return each kind's codecs."""
        with self._refreshing:
            while True:
                try:
                    states = self._follow_store()
                    break
                except models.DamagedModelError as error:
                    log.error("dropping a damaged model", extra={"cause": str(error)})
                    with self._database.write() as connection:
                        for kind in kinds.states(connection):
                            models.replace_damaged(connection, kind)
            serving = {kind: served.model.codec_id for kind, served in self.served.items()}
        return [CodecsInUse(k, state.codec_id, serving.get(k)) for k, state in states.items()]

    def codec_of(self, tensor: Tensor) -> Codec:
        """Return the tensor's codec, or refuse the tensor."""
        if tensor.codec_id not in self._codecs:
            with self._database.read() as connection:
                try:
                    self._codecs[tensor.codec_id] = codecs.load(connection, tensor.codec_id)
                except NotFoundError as error:
                    raise InputError(str(error)) from error
        codec = self._codecs[tensor.codec_id]
        codec.check(tensor)
        return codec

    def ready_for(self, tensor: Tensor) -> Served | None:
        """Return the model for this tensor if it is loaded, never waiting for the database."""
        codec = self._codecs.get(tensor.codec_id)
        served = self.served.get(codec.kind) if codec else None
        if codec is None or served is None or served.model.codec_id != codec.id:
            return None
        codec.check(tensor)
        return served

    def model_for(self, tensor: Tensor) -> Served:
        """Return the model for this tensor, or raise an error that says why there is none."""
        kind = self.codec_of(tensor).kind
        if self.ready_for(tensor) is None:
            self.refresh()
        served = self.served.get(kind)
        if served is None:
            raise NoModelError(self._unreadable.get(kind) or NO_MODEL_YET.format(kind=kind))
        if served.model.codec_id != tensor.codec_id:
            raise StaleCodecError(
                f"the served {kind} model reads codec {served.model.codec_id}, not "
                f"{tensor.codec_id}: encode the sample with that one, as `owner classify` does"
            )
        return served

    def shown_name(self, kind: Kind, label: str | None) -> str | None:
        served = self.served.get(kind)
        return served.shown_name(label) if served and label else label

    def _follow_store(self) -> dict[Kind, kinds.KindState]:
        with self._database.read() as connection:
            states = kinds.states(connection)
            for kind, state in states.items():
                wanted = state.model_version, state.registry_revision
                if self._seen.get(kind) != wanted:
                    self._serve(connection, kind, state)
                    self._seen[kind] = wanted
        return states

    def _serve(self, connection: Connection, kind: Kind, state: kinds.KindState) -> None:
        self._unreadable.pop(kind, None)
        if (version := state.model_version) is None:
            self.served.pop(kind, None)
            return
        previous = self.served.get(kind)
        try:
            is_loaded = previous is not None and previous.version == version
            model = previous.model if previous and is_loaded else models.load(connection, version)
        except models.DamagedModelError:
            raise
        except InputError as error:
            # A newer release wrote it. The previous model may hold withdrawn samples.
            self.served.pop(kind, None)
            self._unreadable[kind] = str(error)
            log.error("cannot load a model", extra={"version": version, "cause": str(error)})
            return
        registry = families.registry(connection, kind)
        names = shown_names(model.families, registry)
        self._codecs[model.codec_id] = codecs.load(connection, model.codec_id)
        self.served[kind] = Served(version, model, registry, names, state.registry_revision)
        log.info("serving a model", extra={"kind": kind, "version": version})


def judge(tensors: Sequence[Tensor], served: Sequence[Served | None]) -> list[Verdict | None]:
    """Give each tensor its model's verdict, with one call to each model."""
    verdicts: list[Verdict | None] = [None] * len(tensors)
    for model in {id(model): model for model in served if model}.values():
        rows = [row for row, other in enumerate(served) if other is model]
        for row, verdict in zip(rows, model.verdicts([tensors[row] for row in rows]), strict=True):
            verdicts[row] = verdict
    return verdicts


class Batcher:
    """Judges the single tensors of concurrent requests together, which costs less per tensor.

    It never waits for more requests: it takes those that the event loop has already read.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[Tensor, Served, asyncio.Future[Verdict | None]]] = []

    def verdict(self, tensor: Tensor, served: Served) -> asyncio.Future[Verdict | None]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._run)
        future = loop.create_future()
        self._waiting.append((tensor, served, future))
        return future

    def _run(self) -> None:
        # On the loop itself: a thread would spend longer contending for the GIL than computing.
        batch, self._waiting = self._waiting[:_LARGEST_BATCH], self._waiting[_LARGEST_BATCH:]
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._run)
        tensors, served, futures = zip(*batch, strict=True)
        try:
            for future, verdict in zip(futures, judge(tensors, served), strict=True):
                if not future.done():
                    future.set_result(verdict)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
