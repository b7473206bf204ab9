//! Full and read-only file systems.

use anyhow::{Result, ensure};

use crate::check::{Check, XEON, check};
use crate::counts::{MISSES, READ};
use crate::session::{Session, says};

pub fn checks() -> Vec<Check> {
    vec![
        check!(read_and_clear_need_no_space, XEON),
        check!(clear_restores_on_a_read_only_disk, XEON),
        check!(a_full_dev_shm_costs_regions_and_not_the_program, XEON),
    ]
}

const SMALL_RUN: &str = "mkdir -p /run/pmuctl; mount -t tmpfs -o size=64k,mode=700 none /run/pmuctl";

fn read_and_clear_need_no_space(guest: &mut Session) -> Result<()> {
    let before = guest.registers()?;
    guest.ok(&format!("{SMALL_RUN}; {}; cat /dev/zero >/run/pmuctl/filler 2>/dev/null || :", MISSES.program()))?;
    let counts = guest.counts(&format!("{}; {READ}", MISSES.on(1)))?;
    MISSES.is_in(guest, "read", &counts)?;
    says(&guest.exits(0, "pmuctl clear -C 0")?.stderr, &["restored CPU 0", "free some space"])?;
    guest.ok("pmuctl clear")?;
    guest.restored(&before)?;
    guest.refuses(1, READ, &["nothing is programmed"])?;
    guest.ok("umount /run/pmuctl").map(drop)
}

fn clear_restores_on_a_read_only_disk(guest: &mut Session) -> Result<()> {
    let before = guest.registers()?;
    guest.ok(&format!("{SMALL_RUN}; {}; mount -o remount,ro /run/pmuctl; {READ}; pmuctl clear", MISSES.program()))?;
    guest.restored(&before)?;
    guest.ok("umount /run/pmuctl").map(drop)
}

fn a_full_dev_shm_costs_regions_and_not_the_program(guest: &mut Session) -> Result<()> {
    let stat = "pmuctl stat --regions -e instructions --";
    guest.ok("mkdir -p /dev/shm; mount -t tmpfs -o size=64k none /dev/shm")?;
    // Together the threads of these runs take more than there is.
    let in_turn = guest.exits(0, &format!("{stat} sh -c 'for i in $(seq 12); do regions-cpp; sleep 0.1; done'"))?;
    ensure!(!in_turn.stderr.contains("is full"));
    for free_pages in 0..3 {
        guest.ok(&format!("dd if=/dev/zero of=/dev/shm/filler bs=4k count={}", 16 - free_pages))?;
        says(&guest.exits(0, &format!("{stat} regions-cpp"))?.stderr, &["/dev/shm is full"])?;
    }
    guest.ok("umount /dev/shm; rmdir /dev/shm").map(drop)
}
