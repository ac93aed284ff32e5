"""The definitions and communication events of an OTF2 archive, through the callbacks of the `otf2` package.

Its high-level reader is not used: it refuses EZTrace's archives, which define one group twice.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import _otf2

_NEIGHBOURHOOD_CALL = re.compile(r"MPI_I?neighbor_\w+", re.IGNORECASE)


class Transfer(NamedTuple):
    """`via` is a communicator, or a window if the transfer is one-sided. `peer` is a rank of it."""

    is_one_sided: bool
    is_fetch: bool
    via: int
    peer: int
    bucket: int


class CollectiveCall(NamedTuple):
    operation: str
    comm: int
    root: int
    sent_bytes: int
    received_bytes: int


@dataclass
class Events:
    """Those of one thread."""

    messages: Counter[Transfer] = field(default_factory=Counter)
    bytes: Counter[Transfer] = field(default_factory=Counter)
    collectives: Counter[CollectiveCall] = field(default_factory=Counter)
    regions_entered: set[int] = field(default_factory=set)


class MpiGroup(NamedTuple):
    """`members` is None for MPI_COMM_SELF. With `has_world_peers`, events name world ranks and not members."""

    members: tuple[int, ...] | None
    has_world_peers: bool


@dataclass
class Definitions:
    """A location is a thread, and `world` lists one for each rank. An intercommunicator has two groups."""

    creator: str
    process_of_location: dict[int, int] = field(default_factory=dict)
    world: list[int] = field(default_factory=list)
    groups: dict[int, MpiGroup] = field(default_factory=dict)
    groups_of_comm: dict[int, tuple[int, ...]] = field(default_factory=dict)
    comm_of_window: dict[int, int] = field(default_factory=dict)
    neighbourhood_calls: dict[int, str] = field(default_factory=dict)
    """The names of the regions that are neighbourhood collectives. Score-P defines them whether they ran or not."""


class Archive:
    """Any method raises `_otf2.Error` for an archive that is damaged."""

    def __init__(self, anchor: Path) -> None:
        self._reader = _otf2.Reader_Open(str(anchor))
        if not self._reader:
            raise _otf2.Error(_otf2.ERROR_INVALID)
        _otf2.Reader_SetSerialCollectiveCallbacks(self._reader)

    def close(self) -> None:
        _otf2.Reader_Close(self._reader)

    def definitions(self) -> Definitions:
        found = Definitions(_otf2.Reader_GetCreator(self._reader))

        def group(_: None, ref: int, _name: int, kind: Any, paradigm: Any, flags: Any, members: list[int]) -> None:
            if paradigm != _otf2.PARADIGM_MPI:
                return
            has_world_peers = bool(flags.value & _otf2.GROUP_FLAG_GLOBAL_MEMBERS.value)
            if kind == _otf2.GROUP_TYPE_COMM_LOCATIONS:
                found.world = members
            elif kind == _otf2.GROUP_TYPE_COMM_GROUP:
                found.groups[ref] = MpiGroup(tuple(members), has_world_peers)
            elif kind == _otf2.GROUP_TYPE_COMM_SELF:
                found.groups[ref] = MpiGroup(None, has_world_peers)

        names: dict[int, str] = {}

        def string(_: None, ref: int, text: str) -> None:
            if _NEIGHBOURHOOD_CALL.fullmatch(text):
                names[ref] = text

        def region(_: None, ref: int, name: int, *rest: Any) -> None:
            if name in names:
                found.neighbourhood_calls[ref] = names[name]

        handlers: dict[str, Callable[..., None]] = {
            "String": string,
            "Region": region,
            "Group": group,
            "Location": lambda _, ref, *rest: found.process_of_location.update({ref: rest[-1]}),
            "Comm": lambda _, ref, _name, own, *rest: found.groups_of_comm.update({ref: (own,)}),
            "InterComm": lambda _, ref, _name, one, other, *rest: found.groups_of_comm.update({ref: (one, other)}),
            "RmaWin": lambda _, ref, _name, comm, *rest: found.comm_of_window.update({ref: comm}),
        }
        with _callbacks("GlobalDefReader", handlers) as callbacks:
            reader = _otf2.Reader_GetGlobalDefReader(self._reader)
            _otf2.Reader_RegisterGlobalDefCallbacks(self._reader, reader, callbacks, None)
            _otf2.Reader_ReadAllGlobalDefinitions(self._reader, reader)
        return found

    def events(self, locations: list[int], watched: set[int]) -> Iterator[tuple[int, Events]]:
        """One location at a time, so that memory and open files do not grow with the job.

        Entries into regions far outnumber messages, so they are read only for the `watched` locations.
        """
        for location in locations:
            _otf2.Reader_SelectLocation(self._reader, location)
        _otf2.Reader_OpenDefFiles(self._reader)
        _otf2.Reader_OpenEvtFiles(self._reader)
        for location in locations:
            reader = _otf2.Reader_GetEvtReader(self._reader, location)
            # These translate the location's own numbering of communicators, and so come before its events.
            if local := _otf2.Reader_GetDefReader(self._reader, location):
                _otf2.Reader_ReadAllLocalDefinitions(self._reader, local)
                _otf2.Reader_CloseDefReader(self._reader, local)
            events = Events()
            with _callbacks("EvtReader", _event_handlers(events, location in watched)) as callbacks:
                _otf2.Reader_RegisterEvtCallbacks(self._reader, reader, callbacks, None)
                _otf2.Reader_ReadAllLocalEvents(self._reader, reader)
            _otf2.Reader_CloseEvtReader(self._reader, reader)
            yield location, events


@contextlib.contextmanager
def _callbacks(reader: str, handlers: dict[str, Callable[..., None]]) -> Iterator[Any]:
    """The package keeps one C pointer on each function, so every handler must be a function of its own."""
    callbacks = getattr(_otf2, f"{reader}Callbacks_New")()
    try:
        for record, handler in handlers.items():
            getattr(_otf2, f"{reader}Callbacks_Set{record}Callback")(callbacks, handler)
        yield callbacks
    finally:
        getattr(_otf2, f"{reader}Callbacks_Delete")(callbacks)


def _event_handlers(events: Events, with_regions: bool) -> dict[str, Callable[..., None]]:
    def count(is_one_sided: bool, is_fetch: bool, via: int, peer: int, size_bytes: int) -> None:
        transfer = Transfer(is_one_sided, is_fetch, via, peer, size_bytes.bit_length())
        events.messages[transfer] += 1
        events.bytes[transfer] += size_bytes

    def send(receiver: int, comm: int, _tag: int, size_bytes: int, *_: int) -> None:
        count(False, False, comm, receiver, size_bytes)

    def atomic(window: int, target: int, _kind: Any, sent_bytes: int, fetched_bytes: int, _id: int) -> None:
        for is_fetch, size_bytes in ((False, sent_bytes), (True, fetched_bytes)):
            if size_bytes:
                count(True, is_fetch, window, target, size_bytes)

    def collective(operation: Any, comm: int, root: int, sent_bytes: int, received_bytes: int, *_: int) -> None:
        name = str(operation).rpartition(".")[2].lower()
        events.collectives[CollectiveCall(name, comm, root, sent_bytes, received_bytes)] += 1

    def own_fields(handler: Callable[..., None]) -> Callable[..., None]:
        return lambda _location, _time, _position, _data, _attributes, *fields: handler(*fields)

    return ({"Enter": own_fields(events.regions_entered.add)} if with_regions else {}) | {
        "MpiSend": own_fields(send),
        "MpiIsend": own_fields(send),
        "RmaPut": own_fields(lambda window, target, size_bytes, _: count(True, False, window, target, size_bytes)),
        "RmaGet": own_fields(lambda window, target, size_bytes, _: count(True, True, window, target, size_bytes)),
        "RmaAtomic": own_fields(atomic),
        "MpiCollectiveEnd": own_fields(collective),
        "NonBlockingCollectiveComplete": own_fields(collective),
    }
