//! Which worker runs on which processor.

use std::str::FromStr;

use crate::api::background;
use crate::error::{Error, Result};
use crate::os::threads;

/// One more than the highest processor number that an affinity mask can hold.
const MAX_CPUS: usize = 1024;

/// Where a pool's threads run. With more threads than processors, the list is gone through again.
///
/// The *allowed* processors are those that the process started with, as `taskset` or a cpuset left
/// them, whatever the calling thread is pinned to now. A list may also name others of the process's cpuset, such as
/// those that `isolcpus` keeps out of every starting mask.
///
/// ```
/// use quoit::Pinning;
///
/// assert_eq!("0,2-4".parse::<Pinning>()?, Pinning::Cpus(vec![0, 2, 3, 4]));
/// assert_eq!("auto".parse::<Pinning>()?.cpus()?, Pinning::allowed());
/// # Ok::<(), quoit::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pinning {
    /// Each on an allowed processor of its own, from the lowest.
    #[default]
    Auto,
    /// On these processors, which must be online and in the process's cpuset.
    Cpus(Vec<usize>),
    /// Wherever the kernel likes, among the allowed processors.
    Off,
}

impl Pinning {
    /// The allowed processors, in order.
    pub fn allowed() -> Vec<usize> {
        threads::allowed()
    }

    /// The processors that threads are pinned to, in turn, or an error if one is out of reach.
    pub fn cpus(&self) -> Result<Vec<usize>> {
        let allowed = Self::allowed();
        match self {
            Self::Auto => Ok(allowed),
            Self::Off => Ok(Vec::new()),
            Self::Cpus(cpus) if cpus.is_empty() => Err(Error::Invalid("the list of CPUs to pin to is empty".into())),
            Self::Cpus(cpus) => {
                let usable = if cpus.iter().all(|cpu| allowed.contains(cpu)) { allowed } else { threads::reachable() };
                match cpus.iter().find(|cpu| !usable.contains(cpu)) {
                    Some(cpu) => {
                        Err(Error::Invalid(format!("cannot pin to CPU {cpu}: this process may use {usable:?}")))
                    }
                    None => Ok(cpus.clone()),
                }
            }
        }
    }

    /// Keeps the process's background thread on these processors, and so away from workers that are on others.
    ///
    /// That one thread keeps house for all open stores, and wakes their futures and descriptors. This holds from now on,
    /// whether or not the thread has started, and for the supervisor of each pipeline that starts later.
    /// `Auto` and `Off` let it use every allowed processor again.
    ///
    /// ```
    /// use quoit::Pinning;
    ///
    /// Pinning::Cpus(vec![Pinning::allowed()[0]]).pin_background()?;
    /// # Ok::<(), quoit::Error>(())
    /// ```
    pub fn pin_background(&self) -> Result<()> {
        background::pin(self.cpus()?)
            .map_err(|cause| Error::Invalid(format!("cannot pin the background thread: {cause}")))
    }
}

/// Reads `auto`, `off`, or a list such as `0,2-4`.
impl FromStr for Pinning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |text: &str| text.trim().parse::<usize>().ok().filter(|&cpu| cpu < MAX_CPUS);
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
        };
        match text.trim() {
            "auto" => Ok(Self::Auto),
            "off" => Ok(Self::Off),
            list => match list.split(',').map(range).collect::<Option<Vec<_>>>() {
                Some(ranges) => Ok(Self::Cpus(ranges.into_iter().flatten().collect())),
                None => Err(Error::Invalid(format!(
                    "{text:?} is not `auto`, `off`, or a list of CPUs below {MAX_CPUS} such as 0,2-4"
                ))),
            },
        }
    }
}

/// Moves the calling thread to `cpu`, or frees it from whatever pinning it inherited.
pub(super) fn settle_on(cpu: Option<usize>) -> Result<()> {
    threads::unpin();
    match cpu {
        Some(cpu) if !threads::pin(cpu) => {
            Err(Error::Invalid(format!("cannot pin to CPU {cpu}: it is offline, or has left this process's cpuset")))
        }
        _ => Ok(()),
    }
}
