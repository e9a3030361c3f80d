//! Boxes that a thread uses again, so that a steady stream of messages allocates nothing.

/// Gives a type the methods `spare`, which takes the thread's box if it has one, and `keep`, which makes a box that.
macro_rules! has_spare {
    ($type:ty) => {
        const _: () = {
            thread_local! {
                static SPARE: std::cell::Cell<Option<Box<$type>>> = const { std::cell::Cell::new(None) };
            }

            impl $type {
                #[inline(always)]
                fn spare() -> Option<Box<Self>> {
                    SPARE.try_with(std::cell::Cell::take).ok().flatten()
                }

                #[inline(always)]
                fn keep(self: Box<Self>) {
                    if let Ok(Some(earlier)) = SPARE.try_with(|spare| spare.replace(Some(self))) {
                        $crate::api::spare::discard(earlier);
                    }
                }
            }
        };
    };
}
pub(crate) use has_spare;

/// Drops something out of line.
#[cold]
#[inline(never)]
pub(crate) fn discard<T>(_: T) {}
