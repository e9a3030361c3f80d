//! A connection to Aeron's media driver. It has no thread: it talks to the driver only while an end is being opened.

use std::ffi::CStr;
use std::ptr::null_mut;

use anyhow::Result;
use rusteron_media_driver::bindings::*;

use super::{DIRECTORY, check};

const CHANNEL: &CStr = c"aeron:ipc";

/// What it hands out lives until it is dropped.
pub struct Client {
    context: *mut aeron_context_t,
    aeron: *mut aeron_t,
}

impl Client {
    pub fn connect() -> Result<Self> {
        let mut client = Self { context: null_mut(), aeron: null_mut() };
        // SAFETY: each pointer is used only after the call that sets it has succeeded.
        unsafe {
            check(aeron_context_init(&mut client.context))?;
            check(aeron_context_set_dir(client.context, DIRECTORY.as_ptr()))?;
            check(aeron_context_set_use_conductor_agent_invoker(client.context, true))?;
            check(aeron_context_set_pre_touch_mapped_memory(client.context, true))?;
            check(aeron_init(&mut client.aeron, client.context))?;
            check(aeron_start(client.aeron))?;
        }
        Ok(client)
    }

    /// Handles the driver's answers until `find` gives a pointer that is not null.
    fn wait_for<T>(&self, mut find: impl FnMut(&mut *mut T) -> Result<()>) -> Result<*mut T> {
        let mut found = null_mut();
        loop {
            // SAFETY: the client is open, and only this thread uses it.
            check(unsafe { aeron_main_do_work(self.aeron) })?;
            find(&mut found)?;
            if !found.is_null() {
                return Ok(found);
            }
            std::thread::yield_now();
        }
    }

    pub fn publish(&self, stream: i32) -> Result<*mut aeron_exclusive_publication_t> {
        let mut request = null_mut();
        // SAFETY: the client is open, and the channel ends in a zero byte.
        check(unsafe { aeron_async_add_exclusive_publication(&mut request, self.aeron, CHANNEL.as_ptr(), stream) })?;
        // SAFETY: the request lives until a poll succeeds or fails, and either ends the wait.
        self.wait_for(|found| check(unsafe { aeron_async_add_exclusive_publication_poll(found, request) }).map(drop))
    }

    pub fn subscribe(&self, stream: i32) -> Result<*mut aeron_subscription_t> {
        let (mut request, channel) = (null_mut(), CHANNEL.as_ptr());
        // SAFETY: as for a publication. The handlers are optional.
        check(unsafe {
            aeron_async_add_subscription(&mut request, self.aeron, channel, stream, None, null_mut(), None, null_mut())
        })?;
        // SAFETY: as for a publication.
        self.wait_for(|found| check(unsafe { aeron_async_add_subscription_poll(found, request) }).map(drop))
    }

    /// Waits for the log of the subscription's one publisher. The caller releases it.
    ///
    /// # Safety
    ///
    /// `subscription` must have come from this client.
    pub unsafe fn image(&self, subscription: *mut aeron_subscription_t) -> Result<*mut aeron_image_t> {
        self.wait_for(|found| {
            // SAFETY: the subscription lives as long as the client.
            *found = unsafe { aeron_subscription_image_at_index(subscription, 0) };
            Ok(())
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: both calls accept null, and neither pointer is used again.
        unsafe {
            aeron_close(self.aeron);
            aeron_context_close(self.context);
        }
    }
}
