"""Chooses each table's portable names from the overlays' candidates."""

from .model import SKIDS, Event, GeneratorError, find_event, resolve
from .overlay import Section


def choose_portable(events: list[Event], sections: list[Section]) -> dict[str, str]:
    """Later sections override earlier ones.

    A string must name events of the table. Of a list, the first that does is taken, and the
    portable name is left out if none does.
    """
    candidates: Section = {}
    for section in sections:
        candidates |= section["names"]
    chosen = {}
    for name, value in candidates.items():
        options = [value] if isinstance(value, str) else value
        usable = [option for option in options if _exists(events, option)]
        if usable:
            chosen[name] = usable[0]
        elif isinstance(value, str):
            raise GeneratorError(f"portable name {name}: no event `{value}`")
    return chosen


def choose_precise(
    events: list[Event], portable: dict[str, str], sections: list[Section]
) -> dict[str, str]:
    """For each portable name, the event that it counts or else the first candidate, if precise."""
    candidates: Section = {}
    for section in sections:
        candidates |= section["names"]
    chosen = {}
    for name, counted in portable.items():
        options = [counted, *candidates.get(name, [])]
        if usable := [option for option in options if _is_precise(events, option)]:
            chosen[name] = usable[0]
    return chosen


def _is_precise(events: list[Event], name: str) -> bool:
    event_name, _, mask_name = name.partition(".")
    event = find_event(events, event_name)
    if event is None or not resolve(events, name):
        return False
    entry = event.mask(mask_name) if mask_name else event
    return entry is not None and entry.precision != SKIDS


def _exists(events: list[Event], value: str) -> bool:
    return all(resolve(events, term.partition(":")[0]) for term in value.split(" + "))
