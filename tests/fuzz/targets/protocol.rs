//! See [`sponge_fuzz::protocol`].
#![cfg_attr(fuzzing, no_main)]

sponge_fuzz::target!(protocol);
