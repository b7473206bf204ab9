//! The C interface: version 1 of `qemu-plugin.h`, and `pmu_hooks.h` from the patch.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;

pub const NO_REGISTERS: c_int = 0;
pub const READS_AND_WRITES: c_int = 3;

pub type Translation = *mut c_void;
pub type Instruction = *mut c_void;

/// `qemu_info_t`, for system emulation.
#[repr(C)]
pub struct Info {
    target_name: *const c_char,
    versions: [c_int; 2],
    system_emulation: bool,
    cpus: c_int,
    pub max_cpus: c_int,
}

/// `X86PmuResult`.
#[repr(C)]
pub enum Outcome {
    Unclaimed,
    Done,
    Fault,
}

/// `X86PmuHooks`.
#[repr(C)]
pub struct Hooks {
    pub cpuid: unsafe extern "C" fn(c_uint, u32, u32, &mut [u32; 4]),
    pub rdmsr: unsafe extern "C" fn(c_uint, u32, &mut MaybeUninit<u64>) -> Outcome,
    pub wrmsr: unsafe extern "C" fn(c_uint, u32, u64) -> Outcome,
    pub rdpmc: unsafe extern "C" fn(c_uint, u32, &mut MaybeUninit<u64>) -> Outcome,
}

unsafe extern "C" {
    pub safe fn qemu_plugin_x86_set_pmu(hooks: &'static Hooks);
    pub safe fn qemu_plugin_x86_raise_pmi();
    pub fn qemu_plugin_x86_access_memory(address: u64, buffer: *mut c_void, length: usize, write: c_int) -> c_int;
    pub safe fn qemu_plugin_mem_is_store(access: u32) -> bool;
    pub safe fn qemu_plugin_register_vcpu_tb_trans_cb(plugin: u64, callback: unsafe extern "C" fn(u64, Translation));
    pub fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: Translation,
        callback: unsafe extern "C" fn(c_uint, usize),
        flags: c_int,
        data: usize,
    );
    pub fn qemu_plugin_register_vcpu_mem_cb(
        instruction: Instruction,
        callback: unsafe extern "C" fn(c_uint, u32, u64, usize),
        flags: c_int,
        directions: c_int,
        data: usize,
    );
    pub fn qemu_plugin_tb_n_insns(block: Translation) -> usize;
    pub fn qemu_plugin_tb_vaddr(block: Translation) -> u64;
    pub fn qemu_plugin_tb_get_insn(block: Translation, index: usize) -> Instruction;
    pub fn qemu_plugin_insn_data(instruction: Instruction) -> *const u8;
    pub fn qemu_plugin_insn_vaddr(instruction: Instruction) -> u64;
    pub fn qemu_plugin_insn_size(instruction: Instruction) -> usize;
}
