//! See [`sponge_fuzz::coders`].
#![cfg_attr(fuzzing, no_main)]

sponge_fuzz::target!(coders);
