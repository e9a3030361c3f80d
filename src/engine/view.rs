//! Views of an arena. Each part, operation and repair is one: a type that has only the methods of its own job.

/// Declares a view, and the method of an arena that gives it.
macro_rules! view {
    ($(#[$doc:meta])* $name:ident, $method:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name<'a, M> {
            arena: &'a $crate::engine::Arena<M>,
        }

        impl<M> Clone for $name<'_, M> {
            #[inline(always)]
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<M> Copy for $name<'_, M> {}

        impl<M> $crate::engine::Arena<M> {
            $(#[$doc])*
            #[inline(always)]
            pub const fn $method(&self) -> $name<'_, M> {
                $name { arena: self }
            }
        }
    };
}
