"""Precise events. The bits are those of Intel's lists for Nehalem and Skylake."""

import tempfile
import tomllib
import unittest
from pathlib import Path

from tablegen import libpfm, pebs, pmu_events
from tablegen.model import Encoding, Event, GeneratorError
from tablegen.patches import apply_patch
from tablegen.portable import choose_precise
from tablegen.render import Table, render

HEADER = """
static const intel_x86_umask_t x87[]={
   { .uname = "FXCH", .ucode = 0x100 },
   { .uname = "ANY", .ucode = 0xfe00, .uflags= INTEL_X86_PEBS },
};
static const intel_x86_entry_t intel_made_up_pe[]={
{ .name = "X87", .code = 0xc1, .flags= INTEL_X86_PEBS, .umasks = x87 },
{ .name = "MISPREDICTED", .code = 0xc5, .flags= INTEL_X86_PEBS },
};
"""
CONSTRAINTS = """
struct event_constraint intel_listed_pebs_event_constraints[] = {
    INTEL_FLAGS_UEVENT_CONSTRAINT(0x04c5, 0xf),
    INTEL_EVENT_CONSTRAINT(0xc0, 0xf),
};
struct event_constraint intel_open_pebs_event_constraints[] = { INTEL_ALL_EVENT_CONSTRAINT(0, 1) };
struct event_constraint intel_odd_pebs_event_constraints[] = { INTEL_ODD_CONSTRAINT(0, 1) };
"""


def intel_events() -> list[Event]:
    rows = [
        {"EventName": "MISP.ALL", "EventCode": "0xc5"},
        {"EventName": "MISP.CALL", "EventCode": "0xc5", "UMask": "0x2", "PEBS": "1"},
        {"EventName": "MISP.ALL_PEBS", "EventCode": "0xc5", "UMask": "0x4", "PEBS": "2"},
        {"EventName": "INST.CYCLES", "EventCode": "0xc0", "CounterMask": "10", "PEBS": "1"},
    ]
    return pmu_events.intel_events([row | {"Counter": "0"} for row in rows], "", 1)


def marked(events: list[Event]) -> dict[str, str]:
    leaves = (leaf for event in events for leaf in event.leaves())
    return {name: entry.precision for name, entry in leaves if entry.precision != "skids"}


class Precision(unittest.TestCase):
    def test_libpfms_flag_on_an_event_does_not_reach_its_masks(self) -> None:
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "events.h"
        path.write_text(HEADER)
        self.assertEqual(list(marked(libpfm.read_intel(path, "", 2))), ["X87.ANY", "MISPREDICTED"])

    def test_another_name_for_the_same_bits_is_precise(self) -> None:
        events = [*intel_events(), Event("TWIN", Encoding(0xC5, 4)), Event("OTHER", Encoding(0xC0))]
        pebs.mark_twins(events)
        self.assertEqual(marked(events), marked(intel_events()) | {"TWIN": "precise"})

    def test_what_linux_refuses_loses_its_mark(self) -> None:
        for model, kept in [
            ("listed", {"MISP.ALL_PEBS": "precise-only", "INST.CYCLES": "precise"}),
            ("open", {"MISP.ALL_PEBS": "precise-only", "MISP.CALL": "precise"}),
        ]:
            events = intel_events()
            pebs.unmark_refused(events, pebs.read_constraints(CONSTRAINTS, model))
            self.assertEqual(marked(events), kept)

    def test_unknown_constraints_and_precisions_are_refused(self) -> None:
        for model in ("odd", "absent"):
            with self.assertRaises(GeneratorError):
                pebs.read_constraints(CONSTRAINTS, model)
        with self.assertRaises(GeneratorError):
            apply_patch(intel_events(), {"set": {"precision": "exact"}})

    def test_the_counted_event_comes_before_the_candidates(self) -> None:
        portable = {"a": "MISP.ALL", "b": "MISP.CALL", "c": "MISP.CALL:c=1"}
        names = {name: ["GONE", "MISP.ALL", "MISP.ALL_PEBS"] for name in ("a", "b", "d")}
        chosen = choose_precise(intel_events(), portable, [{"names": names}])
        self.assertEqual(chosen, {"a": "MISP.ALL_PEBS", "b": "MISP.CALL"})

    def test_a_precision_that_all_masks_share_is_written_on_the_event(self) -> None:
        section = {"name": "t", "title": "T", "pmu": {"general": 1}, "cpu": []}
        written = tomllib.loads(render(Table(section, [], {}, intel_events())))["event"]
        found = [[entry.get("precision") for entry in (e, *e["masks"])] for e in written]
        self.assertEqual(found, [[None, None, "precise", "precise-only"], ["precise", None]])
