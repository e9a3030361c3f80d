//! Linux. All system calls are here, and nearly all `unsafe`.

pub mod alert;
pub mod barrier;
pub mod clock;
pub mod copy;
mod descriptor;
mod extents;
mod holes;
pub mod lent;
mod path;

mod filesystem;
pub mod fork;
pub mod futexes;

pub mod event;
pub mod file;
pub mod mapping;
pub mod syncs;
pub mod threads;

pub mod locks;
mod space;

pub mod bar;
pub mod create;
pub mod mapped;
pub mod replace;
