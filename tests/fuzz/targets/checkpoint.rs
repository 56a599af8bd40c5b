//! See [`sponge_fuzz::checkpoint`].
#![cfg_attr(fuzzing, no_main)]

sponge_fuzz::target!(checkpoint);
