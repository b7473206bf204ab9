//! `pmuctl serve` on simulated machines. Every server here is the test's own, on a free loopback port.

mod clients;
mod ending;
mod page;
mod privilege;
mod prometheus;
mod series;
mod server;
mod textfile;
