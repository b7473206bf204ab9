"""Events and masks, as the generator holds them between reading and writing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

# The values of the table format's `precision` key.
SKIDS, PRECISE, PRECISE_ONLY = "skids", "precise", "precise-only"


class GeneratorError(Exception):
    """A source or an overlay is not what the generator expects."""


@dataclass(frozen=True)
class Alternate:
    """The same event through the second offcore register."""

    code: int
    umask: int
    msr: int


@dataclass(frozen=True)
class Encoding:
    """What to program, and where. The field names are the table format's keys."""

    code: int = 0
    umask: int = 0
    cmask: int = 0
    invert: bool = False
    edge: bool = False
    any_thread: bool = False
    equal: bool = False
    counters: tuple[int, ...] | None = None
    fixed: int | None = None
    msr: int | None = None
    msr_value: int | None = None
    alternate: Alternate | None = None
    alone: bool = False

    def signal(self) -> "Encoding":
        """What is counted, without the rules on where. Equal signals give equal counts."""
        return replace(self, counters=None, fixed=None, alternate=None, alone=False)


def fixed_only(number: int, any_thread: bool = False) -> Encoding:
    """A fixed counter's event. Its unit mask is the label that Intel and Linux give it."""
    return Encoding(umask=number + 1, any_thread=any_thread, counters=(), fixed=number)


@dataclass
class Entry:
    """What events and masks have in common. A mask's encoding includes its event's."""

    name: str
    encoding: Encoding
    description: str = ""
    note: str = ""
    errata: str = ""
    aliases: list[str] = field(default_factory=list)
    max_per_cycle: int | None = None
    precision: str = SKIDS
    # The full name of an entry that counts the same, whose description serves if need be.
    same_as: str = ""

    def is_called(self, name: str) -> bool:
        """Whether this is the entry's name or an alias, in any letter case."""
        return name.upper() in map(str.upper, [self.name, *self.aliases])


@dataclass
class Mask(Entry):
    """One unit mask of an event."""

    group: int = 0
    default: bool = False
    exclusive: bool = False


@dataclass
class Event(Entry):
    """An event and its masks."""

    masks: list[Mask] = field(default_factory=list)
    bare: bool = False
    unit: str = "core"
    escrs: tuple[int, ...] = ()
    escr_select: int | None = None

    def mask(self, name: str) -> Mask | None:
        """The mask with this name or alias, in any letter case."""
        return next((mask for mask in self.masks if mask.is_called(name)), None)

    def usual_code(self) -> int:
        """The event select that most of the masks have. Intel files several under one name."""
        codes = Counter(entry.encoding.code for _, entry in self.leaves())
        return codes.most_common(1)[0][0]

    def leaves(self) -> Iterator[tuple[str, Entry]]:
        """The full name of each entry that carries an encoding of its own."""
        if self.bare or not self.masks:
            yield self.name, self
        for mask in self.masks:
            yield f"{self.name}.{mask.name}", mask

    def encode(self, named: list[Mask]) -> Encoding | None:
        """These masks with the other groups' defaults, or None if they do not make an event."""
        groups = [mask.group for mask in named]
        if any(mask.exclusive and groups.count(mask.group) > 1 for mask in named):
            return None
        masks = named + [m for m in self.masks if m.default and m.group not in groups]
        if not masks:
            return self.encoding if self.bare or not self.masks else None
        umask = 0
        for mask in masks:
            umask |= mask.encoding.umask
        return replace(masks[0].encoding, umask=umask)


def find_event(events: list[Event], name: str) -> Event | None:
    """The event with this name or alias, in any letter case."""
    return next((event for event in events if event.is_called(name)), None)


def resolve(events: list[Event], name: str) -> Encoding | None:
    """The encoding of `EVENT.MASK.MASK`, or None if the events have no such name."""
    event_name, _, rest = name.partition(".")
    event = find_event(events, event_name)
    if event is None:
        return None
    if whole := event.mask(rest):
        return event.encode([whole])
    masks = [event.mask(part) for part in rest.split(".") if part]
    found = [mask for mask in masks if mask]
    return event.encode(found) if len(found) == len(masks) else None
