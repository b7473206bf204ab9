"""Puts libpfm4's names and the vendor's names into one table."""

from dataclasses import replace

from .model import Encoding, Entry, Event, Mask, find_event

# For each thing that Intel's data can count, the first full name and entry that count it.
Known = dict[Encoding, tuple[str, Entry]]


def add_libpfm_names(events: list[Event], others: list[Event]) -> None:
    """Adds to Intel's events the libpfm4 names that are free and that count what Intel lists."""
    known: Known = {}
    for name, entry in (leaf for event in events for leaf in event.leaves()):
        known.setdefault(entry.encoding.signal(), (name, entry))
    for other in others:
        event = find_event(events, other.name)
        if event is None:
            events.extend(_confirmed(other, known))
        else:
            _add_confirmed_masks(event, other, known)


def _confirmed(other: Event, known: Known) -> list[Event]:
    """The part of an event that Intel's data confirms, if any."""
    event = Event(other.name, Encoding(other.encoding.code))
    if other.masks:
        _add_confirmed_masks(event, other, known)
        return [event] if event.masks else []
    if other.encoding.signal() not in known:
        return []
    name, twin = known[other.encoding.signal()]
    event.precision = twin.precision
    return [replace(event, encoding=twin.encoding, errata=twin.errata, same_as=name)]


def _add_confirmed_masks(event: Event, other: Event, known: Known) -> None:
    if event.bare:
        return
    for mask in other.masks:
        encoding = other.encode([mask])
        if encoding is None or encoding.signal() not in known or event.mask(mask.name):
            continue
        name, twin = known[encoding.signal()]
        if sibling := _mask_counting(event, encoding):
            sibling.aliases.append(mask.name)
        else:
            event.same_as = event.same_as or name.partition(".")[0]
            event.masks.append(
                Mask(mask.name, twin.encoding, errata=twin.errata, exclusive=mask.exclusive)
            )
            event.masks[-1].precision = twin.precision
    default = other.encode([])
    if default and (sibling := _mask_counting(event, default)):
        sibling.default = True


def _mask_counting(event: Event, encoding: Encoding) -> Mask | None:
    return next((m for m in event.masks if m.encoding.signal() == encoding.signal()), None)


def add_linux_names(events: list[Event], others: list[Event]) -> None:
    """Adds Linux's AMD names to libpfm4's. Where both have a name, libpfm4's stays."""
    for other in others:
        event = find_event(events, other.name)
        if event is None:
            events.append(other)
        else:
            event.bare = event.bare or not event.masks
            event.masks += [mask for mask in other.masks if event.mask(mask.name) is None]


def keep_unchanged(events: list[Event], before: list[Event], after: list[Event]) -> list[Event]:
    """Those of a predecessor's events that Linux lists alike, by name and bits, for both CPUs."""
    listed = {(name, entry.encoding) for event in before for name, entry in event.leaves()}
    unchanged = {
        entry.encoding
        for event in after
        for name, entry in event.leaves()
        if (name, entry.encoding) in listed
    }
    kept = []
    for event in events:
        masks = [mask for mask in event.masks if mask.encoding in unchanged]
        if masks or (not event.masks and event.encoding in unchanged):
            kept.append(replace(event, masks=masks))
    return kept
