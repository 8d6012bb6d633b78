//! Attributes that turn `fn name(rig: &Rig)` into one test for each of some pairings of chips.

/// Writes the function and, in a module of the same name, the tests that call it.
macro_rules! tests_for {
    ([$($test:ident: $a:ident $b:ident),*] $(#[$meta:meta])* fn $name:ident $($rest:tt)*) => {
        $(#[$meta])* fn $name $($rest)*

        mod $name {$(
            #[test]
            fn $test() {
                super::$name(&$crate::rig::Rig::new(ibtl_sim::Chip::$a, ibtl_sim::Chip::$b));
            }
        )*}
    };
}

/// All four.
macro_rules! on_all_pairings {
    ($($function:tt)*) => {
        tests_for! {
            [
                hermon_to_hermon: Hermon Hermon, hermon_to_tavor: Hermon Tavor,
                tavor_to_hermon: Tavor Hermon, tavor_to_tavor: Tavor Tavor
            ]
            $($function)*
        }
    };
}

/// Each chip with its own kind, for what one adapter decides alone.
macro_rules! on_each_chip {
    ($($function:tt)*) => {
        tests_for! { [hermon: Hermon Hermon, tavor: Tavor Tavor] $($function)* }
    };
}

/// Each chip once in each role, for long tests.
macro_rules! across_chips {
    ($($function:tt)*) => {
        tests_for! { [hermon_to_tavor: Hermon Tavor, tavor_to_hermon: Tavor Hermon] $($function)* }
    };
}

/// For features that only Hermon has.
macro_rules! between_hermons {
    ($($function:tt)*) => {
        tests_for! { [hermon: Hermon Hermon] $($function)* }
    };
}

/// For what Tavor refuses, though its peer could do it.
macro_rules! from_tavor {
    ($($function:tt)*) => {
        tests_for! { [tavor: Tavor Hermon] $($function)* }
    };
}

pub(crate) use {
    across_chips, between_hermons, from_tavor, on_all_pairings, on_each_chip, tests_for,
};
