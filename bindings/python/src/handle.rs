//! The methods of `Queue` that are native.

use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyList, PyString, PyTuple};
use quoit::{Id, Queue, QueueOptions, State};

use crate::arguments::{self, Object, bytes};
use crate::claim::Claim;
use crate::envelope::Snapshot;
use crate::errors::{TimedOut, Unknown, raise, unless_pending};
use crate::filter::filter;
use crate::headers::{Headers, Item};
use crate::job::Job;
use crate::link::Link;
use crate::listener::{self, Listener};
use crate::parcel::Parcel;
use crate::pollable::Pollable;
use crate::reservation::Reservation;
use crate::settings::{self, Sizes};
use crate::time::{patience, patience_if};
use crate::wait::wait;
use crate::{put, reserve, standing, take, turns};

/// The base of `Queue` that moves and manages messages.
#[pyclass(module = "quoit._quoit", frozen, subclass, extends = Link)]
pub struct Handle;

type This<'py> = Bound<'py, Handle>;
type Keywords<'py> = Bound<'py, PyDict>;

/// Runs `work`, which may scan or sync, without the GIL.
fn manage<T: Send>(this: &This<'_>, work: impl FnOnce(&Queue) -> quoit::Result<T> + Send) -> PyResult<T> {
    let share = Link::share(this.as_super())?;
    let queue = share.queue();
    this.py().detach(|| work(queue)).map_err(raise)
}

/// A flag that is true unless it is given.
#[inline(always)]
fn unless_false(flag: Option<&Object<'_>>) -> PyResult<bool> {
    flag.map_or(Ok(true), |flag| flag.is_truthy())
}

fn parse(id: &Object<'_>) -> PyResult<Id> {
    arguments::text("id", id)?.parse().map_err(raise)
}

#[pymethods]
impl Handle {
    #[new]
    #[pyo3(signature = (*_args, **_keywords))]
    fn new(_args: &Bound<'_, PyTuple>, _keywords: Option<&Keywords<'_>>) -> PyClassInitializer<Self> {
        PyClassInitializer::from(Link::default()).add_subclass(Self)
    }

    /// Puts a message, and returns its id. Waits for room, or raises Full after `timeout` seconds.
    // The headers are spelled out because `**headers` would make every call build a tuple.
    #[pyo3(
        signature = (
            body, block = None, timeout = None, *, priority = None, persistent = None, delay = None, ttl = None,
            key = None, correlation_id = None, trace_id = None, properties = None, compress = None, group = None,
            dedup = None,
        ),
        text_signature = "($self, body, block=True, timeout=None, *, priority=None, persistent=None, delay=None, \
            ttl=None, key=None, correlation_id=None, trace_id=None, properties=None, compress=False, group=None, \
            dedup=None)"
    )]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn put<'py>(
        this: &This<'py>,
        body: &Object<'py>,
        block: Option<&Object<'py>>,
        timeout: Option<&Object<'_>>,
        priority: Option<&Object<'py>>,
        persistent: Option<&Object<'py>>,
        delay: Option<&Object<'py>>,
        ttl: Option<&Object<'py>>,
        key: Option<&Object<'py>>,
        correlation_id: Option<&Object<'py>>,
        trace_id: Option<&Object<'py>>,
        properties: Option<&Object<'py>>,
        compress: Option<&Object<'py>>,
        group: Option<&Object<'py>>,
        dedup: Option<&Object<'py>>,
    ) -> PyResult<Bound<'py, PyString>> {
        let (py, body, patience) = (this.py(), bytes("body", body)?, patience_if(block, timeout)?);
        let priority = priority.map_or(Ok(0), arguments::priority)?;
        let persistent = persistent.map(|value| value.is_truthy()).transpose()?;
        let rare = [delay, ttl, key, correlation_id, trace_id, properties, compress, group, dedup];
        let pushed = if rare.iter().all(Option::is_none) {
            put::plain(py, &*Link::share(this.as_super())?, body.as_bytes(), priority, persistent, patience)
        } else {
            let names =
                ["delay", "ttl", "key", "correlation_id", "trace_id", "properties", "compress", "group", "dedup"];
            let mut headers = Headers::bare(priority, persistent);
            for (name, value) in names.into_iter().zip(rare) {
                value.map_or(Ok(()), |value| headers.set(name, value))?;
            }
            let share = Link::share(this.as_super())?;
            put::one(py, &share, &headers.on(body.as_bytes(), share.syncs()), patience)
        };
        put::report(py, pushed)
    }

    /// Puts messages in order, with one wake-up and one sync, and returns their ids. It is not atomic.
    #[pyo3(signature = (messages, timeout = None, **headers))]
    fn put_batch<'py>(
        this: &This<'py>,
        messages: &Object<'py>,
        timeout: Option<&Object<'_>>,
        headers: Option<&Keywords<'py>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (patience, common) = (patience(timeout)?, Headers::default().with(headers)?);
        let items = Item::all(messages, &common)?;
        put::many(this.py(), &*Link::share(this.as_super())?, items, &common, patience)
    }

    /// Room for a body of `size` bytes, to fill in place. Waits for it, or raises Full after `timeout` seconds.
    #[pyo3(signature = (size, timeout = None, **headers))]
    fn reserve(
        this: &This<'_>,
        size: &Object<'_>,
        timeout: Option<&Object<'_>>,
        headers: Option<&Keywords<'_>>,
    ) -> PyResult<Reservation> {
        let (size, patience) = (arguments::count("size", size)?, patience(timeout)?);
        let headers = Headers::default().with(headers)?;
        reserve::message(this.py(), &Link::share(this.as_super())?, size, &headers, patience)
    }

    /// The id, or None if an asyncio call has to go the long way.
    fn _put_at_once<'py>(
        this: &This<'py>,
        body: &Object<'py>,
        timeout: Option<&Object<'_>>,
    ) -> PyResult<Option<Bound<'py, PyString>>> {
        let (py, patience) = (this.py(), patience(timeout)?);
        let Some(body) = body.cast_exact::<PyBytes>().ok().filter(|_| turns::may_go_on(py)) else { return Ok(None) };
        let pushed = put::at_once(py, &*Link::share(this.as_super())?, body.as_bytes(), patience);
        pushed.transpose().map(|pushed| put::report(py, pushed)).transpose()
    }

    #[pyo3(signature = (body, **headers))]
    fn _wrap(this: &This<'_>, body: &Object<'_>, headers: Option<&Keywords<'_>>) -> PyResult<Parcel> {
        let (body, headers) = (bytes("body", body)?, Headers::default().with(headers)?);
        Ok(Parcel::new(body, &headers, Link::share(this.as_super())?.syncs()))
    }

    fn _put_nowait<'py>(this: &This<'py>, parcel: &Parcel) -> PyResult<Bound<'py, PyString>> {
        parcel.put_nowait(this.py(), &*Link::share(this.as_super())?)?.text(this.py())
    }

    fn _submit(this: &This<'_>, parcel: &Parcel, timeout: Option<&Object<'_>>) -> PyResult<Claim> {
        parcel.submit(this.py(), &*Link::share(this.as_super())?, patience(timeout)?)
    }

    /// Takes the next message as a Delivery. Waits for one, or raises Empty after `timeout` seconds.
    ///
    /// With `copy=False` the body stays in the store, for `Delivery.view`.
    #[pyo3(signature = (timeout = None, *, copy = None), text_signature = "($self, timeout=None, *, copy=True)")]
    fn take(this: &This<'_>, timeout: Option<&Object<'_>>, copy: Option<&Object<'_>>) -> PyResult<Py<Job>> {
        take::job(this.py(), &Link::share(this.as_super())?, patience(timeout)?, unless_false(copy)?)
    }

    /// A put that waits for room, and spares the text of an id.
    #[pyo3(signature = (body, /))]
    fn _put_plain(this: &This<'_>, body: &Object<'_>) -> PyResult<()> {
        let (share, body) = (Link::share(this.as_super())?, bytes("body", body)?);
        put::conclude(this.py(), put::plain(this.py(), &share, body.as_bytes(), 0, None, patience(None)?))
    }

    /// A Delivery, or None if an asyncio call has to go the long way.
    fn _take_at_once(this: &This<'_>, timeout: Option<&Object<'_>>, copy: &Object<'_>) -> PyResult<Option<Py<Job>>> {
        let (py, patience, copy) = (this.py(), patience(timeout)?, copy.is_truthy()?);
        if turns::may_go_on(py) {
            take::job_at_once(py, &Link::share(this.as_super())?, patience, copy)
        } else {
            Ok(None)
        }
    }

    /// A descriptor for selectors. It is readable when there may be a message, until a take or a get has raised Empty.
    fn fileno(this: &This<'_>) -> PyResult<RawFd> {
        Link::share(this.as_super())?.descriptor.fileno(|| Self::_messages(this).map(|pollable| pollable.0))
    }

    /// Hears of the pushes, takes and finishes of this queue, or of all, without consuming.
    #[pyo3(
        signature = (kinds = None, *, key = None, properties = None, all_queues = false, fetch_bodies = true),
        text_signature = "($self, kinds=None, *, key=None, properties=None, all_queues=False, fetch_bodies=True)"
    )]
    fn listen(
        this: &This<'_>,
        kinds: Option<&Object<'_>>,
        key: Option<&Object<'_>>,
        properties: Option<&Object<'_>>,
        all_queues: bool,
        fetch_bodies: bool,
    ) -> PyResult<Listener> {
        let (kinds, filter) = (kinds.map(listener::kinds).transpose()?, filter(key, properties)?);
        let heard =
            manage(this, |queue| if all_queues { queue.store().listener() } else { queue.listener() }?.filter(filter))?;
        Ok(Listener::new(kinds.iter().fold(heard.fetch_bodies(fetch_bodies), |heard, kinds| heard.kinds(kinds))))
    }

    /// Takes from one to `limit` deliveries. It waits only for the first.
    #[pyo3(
        signature = (limit, timeout = None, *, copy = None),
        text_signature = "($self, limit, timeout=None, *, copy=True)"
    )]
    fn take_batch(
        this: &This<'_>,
        limit: &Object<'_>,
        timeout: Option<&Object<'_>>,
        copy: Option<&Object<'_>>,
    ) -> PyResult<Vec<Py<Job>>> {
        let (limit, patience, copy) = (arguments::limit(limit)?, patience(timeout)?, unless_false(copy)?);
        take::jobs(this.py(), &Link::share(this.as_super())?, limit, patience, copy)
    }

    fn _claim(this: &This<'_>, id: &Object<'_>) -> PyResult<Option<Claim>> {
        let id = parse(id)?;
        Ok(manage(this, |queue| queue.ticket(id))?.map(|ticket| Claim::new(ticket, false)))
    }

    fn _claim_anywhere(this: &This<'_>, id: &Object<'_>) -> PyResult<Claim> {
        let id = parse(id)?;
        let ticket = manage(this, |queue| queue.store().ticket(id))?;
        let unknown = || Unknown::new_err(format!("the store never had message {id}, or has not kept its outcome"));
        Ok(Claim::new(ticket.ok_or_else(unknown)?, false))
    }

    fn _standing<'py>(this: &This<'py>, id: &Object<'_>) -> PyResult<Keywords<'py>> {
        let id = parse(id)?;
        standing::fields(this.py(), manage(this, |queue| queue.store().standing(id))?)
    }

    /// Copies of the first `limit` messages in `state` that have `key` and `properties`, or of all. Nothing is taken.
    #[pyo3(
        signature = (state = None, limit = None, *, key = None, properties = None),
        text_signature = "($self, state='ready', limit=None, *, key=None, properties=None)"
    )]
    fn list(
        this: &This<'_>,
        state: Option<&Object<'_>>,
        limit: Option<&Object<'_>>,
        key: Option<&Object<'_>>,
        properties: Option<&Object<'_>>,
    ) -> PyResult<Vec<Py<Snapshot>>> {
        let state = state.map_or(Ok(State::Ready), arguments::state)?;
        let limit = limit.map_or(Ok(usize::MAX), arguments::limit)?;
        let filter = filter(key, properties)?;
        let found: Vec<_> = manage(this, |queue| Ok(queue.messages(state, &filter)?.take(limit).collect()))?;
        found.into_iter().map(|message| Snapshot::new(this.py(), &message)).collect()
    }

    /// A copy of the message that the next take would get, or of the one with `id` in any state. None if there is none.
    #[pyo3(signature = (id = None))]
    fn peek(this: &This<'_>, id: Option<&Object<'_>>) -> PyResult<Option<Py<Snapshot>>> {
        let id = id.map(parse).transpose()?;
        let found = manage(this, |queue| id.map_or_else(|| queue.peek(), |id| queue.get(id)))?;
        found.map(|message| Snapshot::new(this.py(), &message)).transpose()
    }

    /// Removes a message in any state, and says whether it was there.
    fn remove(this: &This<'_>, id: &Object<'_>) -> PyResult<bool> {
        let id = parse(id)?;
        manage(this, |queue| queue.remove(id))
    }

    /// Removes every message, or those in `state` that have `key` and `properties`, and says how many there were.
    #[pyo3(signature = (state = None, *, key = None, properties = None))]
    fn remove_all(
        this: &This<'_>,
        state: Option<&Object<'_>>,
        key: Option<&Object<'_>>,
        properties: Option<&Object<'_>>,
    ) -> PyResult<usize> {
        let (state, filter) = (state.map(arguments::state).transpose()?, filter(key, properties)?);
        manage(this, |queue| queue.remove_where(state, &filter))
    }

    /// Puts a ready or delayed message ahead of all others, and says whether it did.
    fn promote(this: &This<'_>, id: &Object<'_>) -> PyResult<bool> {
        let id = parse(id)?;
        manage(this, |queue| queue.promote(id))
    }

    /// Makes a dead, delayed or in-flight message ready again, and says whether it did.
    fn requeue(this: &This<'_>, id: &Object<'_>) -> PyResult<bool> {
        let id = parse(id)?;
        manage(this, |queue| queue.requeue(id))
    }

    /// Requeues every message in `state`, and says how many there were.
    fn requeue_all(this: &This<'_>, state: &Object<'_>) -> PyResult<usize> {
        let state = arguments::state(state)?;
        manage(this, |queue| queue.requeue_all(state))
    }

    /// The names of all the queues in the store, oldest first.
    fn queue_names(this: &This<'_>) -> PyResult<Vec<String>> {
        manage(this, |queue| Ok(queue.store().queues()?.iter().map(|queue| queue.name().into()).collect()))
    }

    /// The names of all the topics in the store, in order.
    fn topic_names(this: &This<'_>) -> PyResult<Vec<String>> {
        manage(this, |queue| Ok(queue.store().topics()?.iter().map(|topic| topic.name().into()).collect()))
    }

    /// Does the janitor's work now: gives back dead holders' messages, ends leases and serves timers.
    fn maintain(this: &This<'_>) -> PyResult<()> {
        manage(this, |queue| queue.store().maintain())
    }

    /// Puts the whole store on the disk, finishes included.
    fn sync(this: &This<'_>) -> PyResult<()> {
        manage(this, |queue| queue.store().sync())
    }

    /// How many messages are ready. The time that this takes does not depend on how many wait.
    fn qsize(this: &This<'_>) -> PyResult<usize> {
        manage(this, Queue::ready)
    }

    /// Changes the settings that are given, for every process. None takes away a lease, a schedule or a limit.
    #[pyo3(signature = (**settings))]
    fn set(this: &This<'_>, settings: Option<&Keywords<'_>>) -> PyResult<()> {
        let mut options = QueueOptions::new();
        for (name, value) in settings.into_iter().flatten() {
            options = settings::with(options, name.extract()?, &value)?;
        }
        manage(this, |queue| queue.set(options))
    }

    /// Makes the store larger while it is in use. With `max_size` it grows by itself, and with None for that it stops.
    #[pyo3(signature = (**sizes))]
    fn resize(this: &This<'_>, sizes: Option<&Keywords<'_>>) -> PyResult<()> {
        let mut given = Sizes::default();
        for (name, value) in sizes.into_iter().flatten() {
            let name = name.extract()?;
            if !given.set(name, &value)? {
                return Err(PyTypeError::new_err(format!(
                    "resize takes capacity, heap, peers, keys and max_size, not {name:?}"
                )));
            }
        }
        manage(this, |queue| queue.store().resize(given.resize()))
    }

    /// Closes the queue for every process: puts raise Closed from now on, and takes do once it has drained.
    fn close_queue(this: &This<'_>) -> PyResult<()> {
        manage(this, Queue::close)
    }

    /// Undoes `close_queue`.
    fn reopen(this: &This<'_>) -> PyResult<()> {
        manage(this, Queue::reopen)
    }

    /// Waits until nothing is ready, delayed or in flight, or raises TimedOut after `timeout` seconds.
    #[pyo3(signature = (timeout = None))]
    fn wait(this: &This<'_>, timeout: Option<&Object<'_>>) -> PyResult<()> {
        let (py, patience, share) = (this.py(), patience(timeout)?, Link::share(this.as_super())?);
        let queue = share.queue();
        let mut idle = unless_pending(py.detach(|| queue.wait_timeout(Duration::ZERO)))?;
        if idle.is_none() {
            let go_on = || share.check().map(|()| None);
            idle = wait(py, patience, |slice| queue.wait_timeout(slice), |()| Ok(Some(())), go_on)?;
        }
        idle.ok_or_else(|| {
            TimedOut::new_err(format!(
                "queue {:?} still has messages that are ready, delayed or in flight",
                queue.name()
            ))
        })
    }

    /// Deletes the queue, whose handles then raise Deleted. If it has messages, this raises NotEmpty unless it is forced.
    #[pyo3(signature = (*, force = None), text_signature = "($self, *, force=False)")]
    fn delete(this: &This<'_>, force: Option<&Object<'_>>) -> PyResult<()> {
        let force = force.map_or(Ok(false), |force| force.is_truthy())?;
        manage(this, if force { Queue::force_delete } else { Queue::delete })
    }

    fn _backup(this: &This<'_>, path: PathBuf) -> PyResult<u64> {
        manage(this, |queue| queue.store().backup(path))
    }

    fn _messages(this: &This<'_>) -> PyResult<Pollable> {
        let share = Link::share(this.as_super())?;
        share.consumer(this.py()).and_then(|consumer| consumer.pollable()).map(Pollable).map_err(raise)
    }

    fn _room(this: &This<'_>) -> PyResult<Pollable> {
        Link::share(this.as_super())?.write(this.py(), |producer| producer.pollable()).map(Pollable).map_err(raise)
    }

    fn _stats<'py>(this: &This<'py>, all_queues: bool) -> PyResult<Keywords<'py>> {
        let count = |queue: &Queue| if all_queues { queue.store().stats() } else { queue.stats() };
        let (stats, keys) = manage(this, |queue| Ok((count(queue)?, queue.store().keys())))?;
        let fields = PyDict::new(this.py());
        fields.set_item("ready", stats.ready)?;
        fields.set_item("delayed", stats.delayed)?;
        fields.set_item("in_flight", stats.in_flight)?;
        fields.set_item("dead", stats.dead)?;
        fields.set_item("capacity", stats.capacity)?;
        fields.set_item("damaged", stats.damaged)?;
        fields.set_item("pushed", stats.pushed)?;
        fields.set_item("finished", stats.finished)?;
        fields.set_item("failed", stats.failed)?;
        fields.set_item("expired", stats.expired)?;
        fields.set_item("dropped", stats.dropped)?;
        fields.set_item("removed", stats.removed)?;
        fields.set_item("slots_used", stats.slots_used)?;
        fields.set_item("results", stats.results)?;
        fields.set_item("heap_used", stats.heap_used)?;
        fields.set_item("peers_used", stats.peers_used)?;
        fields.set_item("keys", keys)?;
        fields.set_item("keys_used", stats.keys_used)?;
        fields.set_item("format", stats.format)?;
        fields.set_item("oldest_ready", stats.oldest_ready.map(|age| age.as_secs_f64()))?;
        fields.set_item("ready_by_priority", (1..).zip(stats.ready_by_priority).into_py_dict(this.py())?)?;
        Ok(fields)
    }

    fn _settings<'py>(this: &This<'py>) -> PyResult<Keywords<'py>> {
        let share = Link::share(this.as_super())?;
        share.check_exists().map_err(raise)?;
        settings::fields(this.py(), share.queue())
    }
}
