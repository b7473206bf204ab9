"""Reads names and numbers from Linux's pmu-events folders, which carry the vendors' data."""

import json
import re
from dataclasses import replace
from pathlib import Path

from .model import (
    PRECISE,
    PRECISE_ONLY,
    SKIDS,
    Alternate,
    Encoding,
    Entry,
    Event,
    GeneratorError,
    Mask,
    fixed_only,
)

Row = dict[str, str]

AMD_UNITS = {"": "core", "L3PMC": "l3", "DFPMC": "data-fabric"}
# Bonnell's and Nehalem's files give fixed events no label, and number the counters from 1.
UNLABELLED_FIXED_BASE = 1
# Linux's files have no such field from Ice Lake and Gracemont on; an overlay marks those events.
PEBS_FIELD = {0: SKIDS, 1: PRECISE, 2: PRECISE_ONLY}


def read_rows(folder: Path) -> list[Row]:
    """Every event row of a folder, sorted by name."""
    documents = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    rows = [row for document in documents if isinstance(document, list) for row in document]
    if not rows:
        raise GeneratorError(f"{folder} holds no events")
    return sorted((row for row in rows if "EventName" in row), key=lambda row: row["EventName"])


def intel_events(rows: list[Row], unit: str, general: int) -> list[Event]:
    """The core events of one core type, which has `general` counters."""
    events: dict[str, Event] = {}
    for row in rows:
        if row.get("Unit", "") == unit:
            entry = _place(events, row["EventName"], _intel_encoding(row, general), "core")
            entry.errata = _errata(row.get("Errata", ""))
            entry.precision = PEBS_FIELD[_number(row, "PEBS")]
    return [_mark_exclusive(event) for event in events.values()]


def amd_events(rows: list[Row]) -> list[Event]:
    """The core, L3 and data-fabric events."""
    events: dict[str, Event] = {}
    for row in rows:
        if unit := AMD_UNITS.get(row.get("Unit", "")):
            encoding = Encoding(code=_number(row, "EventCode"), umask=_number(row, "UMask"))
            _place(events, row["EventName"], encoding, unit)
    return [_mark_exclusive(_give_bare_row_a_mask(event)) for event in events.values()]


def _numbers(row: Row, key: str) -> list[int]:
    return [int(part, 0) for part in row.get(key, "0").split(",")]


def _number(row: Row, key: str) -> int:
    return _numbers(row, key)[0]


def _intel_encoding(row: Row, general: int) -> Encoding:
    any_thread = bool(_number(row, "AnyThread"))
    if row["Counter"].startswith("Fixed"):
        # The label is right in files whose counter numbers are not.
        label = _number(row, "UMask")
        number = label - 1 if label else int(row["Counter"].split()[-1]) - UNLABELLED_FIXED_BASE
        return fixed_only(number, any_thread)
    codes, umasks, registers = (_numbers(row, key) for key in ("EventCode", "UMask", "MSRIndex"))
    counters = tuple(_numbers(row, "Counter"))
    encoding = Encoding(
        code=codes[0],
        umask=umasks[0],
        cmask=_number(row, "CounterMask"),
        invert=bool(_number(row, "Invert")),
        edge=bool(_number(row, "EdgeDetect")),
        any_thread=any_thread,
        counters=None if counters == tuple(range(general)) else counters,
    )
    if registers[0]:
        encoding = replace(encoding, msr=registers[0], msr_value=_number(row, "MSRValue"))
    if len(registers) > 1:
        encoding = replace(encoding, alternate=_alternate(codes, umasks, registers[1]))
    return encoding


def _alternate(codes: list[int], umasks: list[int], register: int) -> Alternate:
    """Linux keeps both event codes of a Core's offcore event, but one unit mask of an Atom's."""
    if len(codes) > 1:
        return Alternate(codes[1], umasks[-1], register)
    return Alternate(codes[0], umasks[0] << 1, register)


def _errata(field: str) -> str:
    names = re.findall(r"[A-Z]+\d+", field)
    if not names:
        return ""
    return f"See Intel's {'erratum' if len(names) == 1 else 'errata'} {', '.join(names)}."


def _place(events: dict[str, Event], name: str, encoding: Encoding, unit: str) -> Entry:
    """Files a row under its event. Its name is split at the first dot."""
    event_name, _, mask_name = name.partition(".")
    event = events.setdefault(event_name, Event(event_name, Encoding(encoding.code), unit=unit))
    if not mask_name:
        event.encoding, event.bare = encoding, True
        return event
    event.masks.append(Mask(mask_name, encoding))
    return event.masks[-1]


def _give_bare_row_a_mask(event: Event) -> Event:
    """An event's unit mask is ORed into each of its masks, so only a zero can stay on it."""
    if event.bare and event.masks and event.encoding.umask:
        event.masks.append(Mask("all", event.encoding, default=True))
        event.encoding, event.bare = Encoding(event.encoding.code), False
    return event


def _mark_exclusive(event: Event) -> Event:
    for mask in event.masks:
        code = mask.encoding.code
        umasks = {other.encoding.umask for other in event.masks if other.encoding.code == code}
        mask.exclusive = len(event.masks) > 1 and _is_value(mask.encoding.umask, umasks)
    return event


def _is_value(umask: int, umasks: set[int]) -> bool:
    """Whether a unit mask is a value of a field, which ORing would turn into another value.

    The vendors do not say. Zero means "all". A run of numbers is a list of choices. A mask that
    partly overlaps another, in bits with no name of their own, crosses two fields.
    """
    if umask == 0 or umasks >= {1, 2, 3, 4, 5, 6}:
        return True
    unnamed = umask & ~sum(other for other in umasks if other.bit_count() == 1)
    return any(other & unnamed and other & ~umask and umask & ~other for other in umasks)
