"""Builds every table: sources first, then overlays, then descriptions."""

from dataclasses import dataclass
from pathlib import Path

from . import libpfm, merge, pebs, pmu_events
from .descriptions import describe
from .model import Event, GeneratorError
from .netburst import read_netburst
from .overlay import Overlays, Section, load_overlays
from .patches import add_events, apply_patch
from .portable import choose_portable, choose_precise
from .render import Table


@dataclass(frozen=True)
class Folders:
    """The two unpacked sources, and the `event-tables` folder."""

    libpfm4: Path
    linux: Path
    project: Path


def build_tables(folders: Folders) -> list[Table]:
    """Every table. A patch that changes nothing in any of them is an error."""
    overlays = load_overlays(folders.project / "overlays")
    applied: list[Section] = []
    tables = []
    for section in overlays.tables():
        try:
            tables.append(_build_table(section, overlays, folders, applied))
        except GeneratorError as error:
            raise GeneratorError(f"table {section['name']}: {error}") from error
    for patch in overlays.sections["patch"]:
        if patch not in applied:
            raise GeneratorError(f"this patch matches no event: {patch}")
    return tables


def _build_table(
    section: Section, overlays: Overlays, folders: Folders, applied: list[Section]
) -> Table:
    name = section["name"]
    events = _read_sources(section, folders)
    for addition in overlays.for_table("add", name):
        add_events(events, addition)
    applied += [patch for patch in overlays.for_table("patch", name) if apply_patch(events, patch)]
    pebs.mark_twins(events)
    for limit in overlays.for_table("pebs", name):
        source = (folders.linux / "arch/x86/events/intel/ds.c").read_text()
        pebs.unmark_refused(events, pebs.read_constraints(source, limit["constraints"]))
    stems = [*section.get("descriptions", []), "remaining"]
    describe(events, name, [folders.project / "descriptions" / f"{stem}.toml" for stem in stems])
    portable = choose_portable(events, overlays.for_table("portable", name))
    precise = choose_precise(events, portable, overlays.for_table("precise", name))
    return Table(section, _credits(section, folders), portable, events, precise)


def _read_sources(section: Section, folders: Folders) -> list[Event]:
    general = section["pmu"]["general"]
    events = [
        event
        for source in section.get("libpfm4", [])
        for event in _read_header(source, general, folders)
    ]
    if "pmu_events" not in section:
        return events
    source = section["pmu_events"]
    root = folders.linux / "tools/perf/pmu-events/arch/x86"
    rows = pmu_events.read_rows(root / source["folder"])
    if source["folder"].startswith("amd"):
        amd = pmu_events.amd_events(rows)
        if "predecessor" in source:
            before = pmu_events.amd_events(pmu_events.read_rows(root / source["predecessor"]))
            events = merge.keep_unchanged(events, before, amd)
        merge.add_linux_names(events, amd)
        return events
    intel = pmu_events.intel_events(rows, source.get("unit", ""), general)
    merge.add_libpfm_names(intel, events)
    return intel


def _read_header(source: Section, general: int, folders: Folders) -> list[Event]:
    header = folders.libpfm4 / "lib/events" / source["header"]
    if "netburst" in header.name:
        return read_netburst(header, folders.linux)
    if header.name.startswith("amd"):
        return libpfm.read_amd(header, source.get("revision", ""), source.get("unit", "core"))
    return libpfm.read_intel(header, source.get("model", ""), general)


def _credits(section: Section, folders: Folders) -> list[str]:
    headers = [source["header"] for source in section.get("libpfm4", [])]
    sources = []
    if "pmu_events" in section or any("netburst" in header for header in headers):
        sources.append(f"Linux {(folders.linux / 'VERSION').read_text().strip()}")
    if headers:
        sources.append(f"libpfm4 {(folders.libpfm4 / 'VERSION').read_text().strip()}")
    return [*sources, *section.get("credits", [])]
