//! Watching, and failing, the system calls of one thread. See seccomp_unotify(2).

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use super::not_tested;

/// The number of a system call, such as `libc::SYS_futex`.
pub type Call = libc::c_long;

/// Whether a call puts data on the disk.
pub fn is_sync(call: Call) -> bool {
    [libc::SYS_fdatasync, libc::SYS_fsync, libc::SYS_msync].contains(&call)
}

/// The system calls that `work` makes. Where they cannot be watched, this says so and gives `None`.
pub fn made_by(work: impl FnOnce() + Send) -> Option<Vec<Call>> {
    let mut calls = Vec::new();
    let note = |call| {
        calls.push(call);
        None
    };
    intercept(note, work).map(|()| calls)
}

/// Runs `work` on a new thread, and shows each of its system calls to `judge` before it happens.
/// If `judge` gives an error number, the call fails with that instead. `work` must start no thread.
pub fn intercept<T: Send>(mut judge: impl FnMut(Call) -> Option<i32>, work: impl FnOnce() -> T + Send) -> Option<T> {
    // The listener's descriptor, or an error number negated. Handing it over must need no system call.
    let (listener, over) = (AtomicI32::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let installed = install();
            listener.store(installed, Ordering::SeqCst);
            let result = (installed > 0).then(work);
            over.store(true, Ordering::SeqCst);
            result
        });
        if let Some(fd) = handed_over(&listener) {
            supervise(&fd, |call| if over.load(Ordering::SeqCst) { None } else { judge(call) });
        }
        worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Runs `start` on a new thread, and then `work` on this one with its result. Meanwhile `judge` sees the system calls of the
/// threads that `start` has left running, as in [`intercept`]. They must end with `work`.
pub fn intercept_offspring<T: Send>(
    mut judge: impl FnMut(Call) -> Option<i32> + Send,
    start: impl FnOnce() -> T + Send,
    work: impl FnOnce(T),
) {
    let (listener, started) = (&AtomicI32::new(0), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let starter = scope.spawn(|| {
            listener.store(install(), Ordering::SeqCst);
            (listener.load(Ordering::SeqCst) > 0).then(start)
        });
        if let Some(fd) = handed_over(listener) {
            scope.spawn(move || supervise(&fd, |call| if started.load(Ordering::SeqCst) { judge(call) } else { None }));
        }
        let result = starter.join().unwrap();
        started.store(true, Ordering::SeqCst);
        if let Some(result) = result {
            work(result);
        }
    });
}

/// Waits for the result of another thread's [`install`].
fn handed_over(listener: &AtomicI32) -> Option<OwnedFd> {
    while listener.load(Ordering::SeqCst) == 0 {
        std::thread::yield_now();
    }
    match listener.load(Ordering::SeqCst) {
        errno @ ..0 => not_tested(&format!("no seccomp listener: {}", io::Error::from_raw_os_error(-errno))),
        // SAFETY: that thread has just opened the descriptor, and does not use it.
        fd => return Some(unsafe { OwnedFd::from_raw_fd(fd) }),
    }
    None
}

/// Makes `call` fail with `errno` in this thread and those that it starts, as a sandbox does. Says whether it could.
pub fn refuse(call: Call, errno: i32) -> bool {
    let is_installed = filter(call, [libc::SECCOMP_RET_ERRNO | errno as u32, libc::SECCOMP_RET_ALLOW], 0) == 0;
    if !is_installed {
        not_tested("no seccomp filter");
    }
    is_installed
}

/// Sends every later system call of this thread, but its exit, to a listener.
fn install() -> i32 {
    let actions = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF];
    filter(libc::SYS_exit, actions, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)
}

/// Installs a filter with one action for `call`, and another for the rest. A failure is its error number, negated.
fn filter(call: Call, [for_call, otherwise]: [u32; 2], flags: libc::c_ulong) -> i32 {
    let step = |code: u32, jt: u8, k: u32| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, otherwise),
        step(libc::BPF_RET | libc::BPF_K, 0, for_call),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    _ = rustix::thread::set_no_new_privs(true);
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: this mode takes a pointer to a `sock_fprog`, and both it and its steps outlive the call.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
        -1 => -io::Error::last_os_error().raw_os_error().unwrap(),
        fd => fd as i32,
    }
}

/// Answers the listener until its thread has ended.
fn supervise(listener: &OwnedFd, mut judge: impl FnMut(Call) -> Option<i32>) {
    let fd = listener.as_raw_fd();
    loop {
        let mut poll = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: the pointer is to one `pollfd`.
        unsafe { libc::poll(&raw mut poll, 1, -1) };
        if poll.revents & libc::POLLHUP != 0 {
            return;
        }
        // SAFETY: the structure is all integers, and the kernel wants it zeroed.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills in a `seccomp_notif`.
        if poll.revents == 0 || unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request) } != 0 {
            continue;
        }
        let (error, flags) = match judge(request.data.nr.into()) {
            Some(errno) => (-errno, 0),
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let mut answer = libc::seccomp_notif_resp { id: request.id, val: 0, error, flags };
        // SAFETY: this request reads a `seccomp_notif_resp`.
        unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
    }
}
