//! Linux. All system calls are here, and nearly all `unsafe`.

pub mod alert;
pub mod barrier;
pub mod clock;
pub mod copy;
mod descriptor;
mod extents;
mod holes;
pub mod lent;
pub mod mapping;
mod path;
pub mod threads;

mod filesystem;
pub mod fork;

pub mod event;
pub mod file;

pub mod locks;
mod space;

pub mod bar;
pub mod create;
pub mod mapped;
pub mod replace;
