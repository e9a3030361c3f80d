//! Linux. All system calls are here, and nearly all `unsafe`.

pub mod clock;
pub mod event;
pub mod file;
pub mod fork;
pub mod lent;
pub mod mapping;
pub mod threads;

pub mod create;
pub mod locks;

pub mod mapped;
