"""Settles which events are precise, once the sources and the overlays have marked theirs."""

import re
from dataclasses import dataclass

from .libpfm import ANY_THREAD_BIT, CMASK_BIT, EDGE_BIT, INVERT_BIT
from .model import PRECISE, SKIDS, Encoding, Event, GeneratorError

CODE, UMASK = 0xFF, 0xFF00
FILTERS = 1 << EDGE_BIT | 1 << ANY_THREAD_BIT | 1 << INVERT_BIT | 0xFF << CMASK_BIT
# The bits of the select register that each macro compares (Linux, arch/x86/events/perf_event.h).
COMPARED_BITS = {
    "EVENT": CODE,
    "EXCLEVT": CODE,
    "ALL_EVENT": FILTERS,
    "FLAGS_EVENT": CODE | FILTERS,
    "FLAGS_UEVENT": CODE | UMASK | FILTERS,
    "PLD": CODE | UMASK | FILTERS,
    "PST": CODE | UMASK | FILTERS,
}


@dataclass(frozen=True)
class Constraint:
    """Linux accepts an event as precise if its `compared` bits equal `select`."""

    select: int
    compared: int


def read_constraints(source: str, model: str) -> list[Constraint]:
    """The rows of `intel_MODEL_pebs_event_constraints`, from the text of Linux's ds.c."""
    array = re.search(rf"intel_{model}_pebs_event_constraints\[\] = {{(.*?)}};", source, re.DOTALL)
    if array is None:
        raise GeneratorError(f"Linux has no PEBS constraints for {model}")
    constraints = []
    for macro, select in re.findall(r"INTEL_(\w+?)_CONSTRAINT\w*\((\w+),", array[1]):
        if macro not in COMPARED_BITS:
            raise GeneratorError(f"unknown macro INTEL_{macro}_CONSTRAINT")
        constraints.append(Constraint(int(select, 0), COMPARED_BITS[macro]))
    return constraints


def mark_twins(events: list[Event]) -> None:
    """Marks every name for the bits of a precise event, such as the architectural events' names."""
    entries = [entry for event in events for _, entry in event.leaves()]
    precise = {entry.encoding.signal() for entry in entries if entry.precision != SKIDS}
    for entry in entries:
        if entry.precision == SKIDS and entry.encoding.signal() in precise:
            entry.precision = PRECISE


def unmark_refused(events: list[Event], constraints: list[Constraint]) -> None:
    """Takes the mark from each event that Linux would refuse to sample precisely."""
    for _, entry in (leaf for event in events for leaf in event.leaves()):
        select = _select(entry.encoding)
        if not any(select & row.compared == row.select for row in constraints):
            entry.precision = SKIDS


def _select(encoding: Encoding) -> int:
    return (
        encoding.code
        | encoding.umask << 8
        | encoding.edge << EDGE_BIT
        | encoding.any_thread << ANY_THREAD_BIT
        | encoding.invert << INVERT_BIT
        | encoding.cmask << CMASK_BIT
    )
