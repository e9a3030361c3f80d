//! Turning a [`Message`] into what the protocol stores, and compressed bodies back into plain ones.

use super::lifetime::lifetime;
use super::limits;
use super::message::{Extras, Message};
use super::schedule::millis;
use super::shared::Shared;
use super::texts::Texts;
use super::value::Value;
use crate::engine::ops::push::Draft;
use crate::engine::parts::contents::Content;
use crate::error::{Error, Result};
use crate::format::extension::{self, BORN_HOST, BORN_TIME, DEDUP, DELAY, EXPIRES_AT, GROUP, ID};
use crate::format::key::key_digest;
use crate::format::record::{Counts, EXPIRES, Facts, IMPORTED, PERSISTENT};
use crate::format::word::DEFAULT_LEVEL;
use crate::os::clock;
use crate::os::file::host_name;

/// LZ4 cannot shrink anything by more than this factor.
const BEST_RATIO: usize = 255;
/// How far from now an imported queue time may be, in milliseconds. Later ones are stored relative to it.
const QUEUED_REACH: u64 = 4 * 366 * 86_400_000;
/// Scratch space beyond this is given back, so that one large message does not swell a handle for good.
const KEPT_SCRATCH: usize = 256 << 10;

/// Compresses `body` into `out`. Returns false if that does not make it smaller.
pub(crate) fn compress(body: &[u8], out: &mut Vec<u8>) -> Result<bool> {
    Error::limit("a body to compress", body.len(), limits::DECOMPRESSED)?;
    out.clear();
    out.extend_from_slice(&(body.len() as u32).to_le_bytes());
    out.resize(4 + lz4_flex::block::get_maximum_output_size(body.len()), 0);
    let len = lz4_flex::block::compress_into(body, &mut out[4..]).map_or(usize::MAX, |len| len + 4);
    out.truncate(len);
    Ok(len < body.len())
}

/// The plain bytes of a compressed body, or `None` if it is damaged. The claimed size is checked before it is allocated.
pub(crate) fn decompress(stored: &[u8]) -> Option<Vec<u8>> {
    let (len, block) = stored.split_first_chunk()?;
    let len = u32::from_le_bytes(*len) as usize;
    if len > limits::DECOMPRESSED.min(BEST_RATIO * block.len()) {
        return None;
    }
    let mut plain = vec![0; len];
    (lz4_flex::block::decompress_into(block, &mut plain).ok()? == len).then_some(plain)
}

/// Appends properties to an extension, and checks its length.
///
/// The entries that tell of a message's origin do not count. It gains them as it is imported, and whatever one store has
/// accepted, another must.
pub(crate) fn append_properties(out: &mut Vec<u8>, properties: &[(String, Value)]) -> Result<()> {
    let origin = extension::entries(out).filter(|(tag, _)| [ID, BORN_TIME, BORN_HOST].contains(tag));
    let exempt: usize = origin.map(|(_, value)| extension::PREFIX + value.len()).sum();
    for (name, value) in properties {
        Error::limit("a property's name", name.len(), limits::PROPERTY_NAME)?;
        if let Value::String(text) = value {
            Error::limit("a property's value", text.len(), limits::HEADERS)?;
        }
        value.encode(name, out);
        Error::limit("the headers and properties", out.len() - exempt, limits::HEADERS)?;
    }
    Ok(())
}

/// `text`, cut to the limit on notes.
pub(crate) fn note_bytes(text: &str) -> &[u8] {
    cut(text, limits::NOTE)
}

/// `text`, cut between characters to at most `limit` bytes.
pub(crate) fn cut(text: &str, limit: usize) -> &[u8] {
    let end = (0..=text.len().min(limit)).rev().find(|&end| text.is_char_boundary(end)).unwrap_or(0);
    &text.as_bytes()[..end]
}

/// The digests of the group and the de-duplication key that are among `texts`.
#[inline(always)]
pub(super) fn digests(texts: &Texts) -> [Option<u128>; 2] {
    let (mut group, mut key) = (None, None);
    for (tag, text) in extension::entries(if texts.is_tied() { texts.entries() } else { &[] }) {
        match tag {
            GROUP => group = Some(key_digest(text)),
            DEDUP => key = Some(key_digest(text)),
            _ => {}
        }
    }
    [group, key]
}

/// Gives those to `draft`.
#[inline(always)]
fn tie(draft: &mut Draft, texts: &Texts) {
    [draft.tying.group, draft.tying.dedup] = digests(texts);
    draft.facts.flags |= draft.tying.flags();
}

/// What a queue demands of a message.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    /// Its number.
    pub queue: u16,
    /// The queue's name, if it is a FIFO queue.
    pub fifo: Option<String>,
    pub max_body: usize,
}

/// Scratch space for encoding one message at a time.
#[derive(Debug)]
pub(crate) struct Encoder {
    rules: Rules,
    /// The entry for this host, or nothing if it is the store's own.
    host: Vec<u8>,
    extension: Vec<u8>,
    compressed: Vec<u8>,
}

/// Refuses a body that is too large. `known` is what the limit was, and the store may have grown since.
#[inline(always)]
pub(crate) fn check_size(shared: &Shared, size: usize, known: usize) -> Result<()> {
    if size <= known { Ok(()) } else { Error::limit("the body", size, shared.max_body()) }
}

impl Encoder {
    pub fn new(shared: &Shared, rules: Rules) -> Self {
        let (mut host, name) = (Vec::new(), host_name());
        if name != shared.home_host {
            extension::append(&mut host, BORN_HOST, &[name.as_bytes()]);
        }
        Self { rules, host, extension: Vec::with_capacity(1024), compressed: Vec::new() }
    }

    #[inline(always)]
    pub fn max_body(&self) -> usize {
        self.rules.max_body
    }

    /// Makes it encode for another queue of the same store.
    pub fn obey(&mut self, queue: u16, fifo: Option<String>) {
        (self.rules.queue, self.rules.fifo) = (queue, fifo);
    }

    /// The extension of a message with no extras.
    #[inline(always)]
    pub fn host(&self) -> &[u8] {
        &self.host
    }

    /// The extension of a message that has only these `texts`.
    #[inline(always)]
    pub fn light<'a>(&'a mut self, texts: &'a Texts) -> &'a [u8] {
        if self.host.is_empty() { texts.entries() } else { self.with_host(texts) }
    }

    #[inline(never)]
    fn with_host(&mut self, texts: &Texts) -> &[u8] {
        self.extension.clear();
        self.extension.extend_from_slice(texts.entries());
        self.extension.extend_from_slice(&self.host);
        &self.extension
    }

    /// Checks a message against the limits, and says what to store.
    #[inline(always)]
    pub fn encode<'a>(&'a mut self, shared: &Shared, message: &'a Message<'_>) -> Result<(Draft, Content<'a>)> {
        let persistent = message
            .persistent
            .unwrap_or_else(|| shared.arena.on_disk && !shared.arena.gates().get(self.rules.queue).intake.transient);
        if (message.priority != 0 && self.rules.fifo.is_some()) || (persistent && !shared.arena.on_disk) {
            return Err(self.refusal(shared, persistent));
        }
        let facts = Facts {
            flags: if persistent { PERSISTENT } else { 0 },
            priority: if message.priority == 0 { DEFAULT_LEVEL } else { message.priority },
            born: clock::wall_coarse(),
            ..Facts::default()
        };
        let max_body = self.rules.max_body;
        let (draft, content) = match &message.extras {
            None => (
                Draft { facts, ..Draft::default() },
                Content { body: &message.body, extension: &self.host, compressed: false },
            ),
            Some(extras) if extras.is_light => {
                let mut draft = Draft { facts, ..Draft::default() };
                tie(&mut draft, &extras.texts);
                (draft, Content { body: &message.body, extension: self.light(&extras.texts), compressed: false })
            }
            Some(extras) => self.encode_extras(shared, facts, &message.body, extras)?,
        };
        check_size(shared, content.body.len(), max_body)?;
        Ok((draft, content))
    }

    #[cold]
    fn refusal(&self, shared: &Shared, persistent: bool) -> Error {
        match &self.rules.fifo {
            Some(queue) if !persistent || shared.arena.on_disk => Error::Conflict {
                queue: queue.clone(),
                detail: "is a fifo queue, so its messages cannot have a priority".into(),
            },
            _ => Error::NotDurable { path: shared.arena.mem.file().path.clone() },
        }
    }

    #[inline(never)]
    fn encode_extras<'a>(
        &'a mut self,
        shared: &Shared,
        facts: Facts,
        body: &'a [u8],
        extras: &Extras,
    ) -> Result<(Draft, Content<'a>)> {
        let counts = Counts { deliveries: extras.deliveries, failures: extras.failures, ..Counts::default() }.encode();
        let mut draft = Draft { facts: Facts { counts, ..facts }, ..Draft::default() };
        let out = &mut self.extension;
        out.clear();
        if let Some(id) = extras.id {
            draft.facts.flags |= IMPORTED;
            draft.tying.import = Some(id.identity().encode());
            let find = |name: &str| Some(shared.arena.gates().id(shared.arena.directory().find(name)?));
            draft.tying.known_in = extras.dedup_queue.as_ref().map(|name| name.as_deref().and_then(find));
            extension::append(out, ID, &[&id.to_bytes()]);
        }
        extras.texts.check()?;
        out.extend_from_slice(extras.texts.entries());
        tie(&mut draft, &extras.texts);
        match &extras.born_host {
            Some(host) => {
                Error::limit("the born host", host.len(), limits::KEY)?;
                extension::append(out, BORN_HOST, &[host.as_bytes()]);
            }
            None => out.extend_from_slice(&self.host),
        }
        if let Some(queued) = extras.queue_timestamp {
            draft.facts.born = queued.clamp(facts.born.saturating_sub(QUEUED_REACH), facts.born + QUEUED_REACH);
        }
        if let Some(born) = extras.born_timestamp.filter(|&born| born != draft.facts.born) {
            extension::append(out, BORN_TIME, &[&born.to_le_bytes()]);
        }
        if extras.is_timed {
            extension::append(out, extension::PUSH_TIME, &[&(clock::wall_exact().as_nanos() as u64).to_le_bytes()]);
        }
        if !extras.delay.is_zero() {
            extension::append(out, DELAY, &[&millis(extras.delay).to_le_bytes()]);
        }
        (draft.due, draft.expiry) = lifetime(extras)?;
        if draft.expiry != 0 {
            draft.facts.flags |= EXPIRES;
            extension::append(out, EXPIRES_AT, &[&draft.expiry.to_le_bytes()]);
        }
        append_properties(out, &extras.properties)?;
        let compressed = extras.compress && compress(body, &mut self.compressed)?;
        Ok((draft, Content { body: if compressed { &self.compressed } else { body }, extension: out, compressed }))
    }

    /// Frees scratch space that a large message needed.
    #[inline]
    pub fn trim(&mut self) {
        if self.compressed.capacity() > KEPT_SCRATCH {
            self.compressed = Vec::new();
        }
    }
}
