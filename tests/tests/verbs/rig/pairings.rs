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

pub(crate) use {between_hermons, from_tavor, on_all_pairings, tests_for};
