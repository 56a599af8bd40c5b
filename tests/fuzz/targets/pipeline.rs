//! See [`sponge_fuzz::pipeline`].
#![cfg_attr(fuzzing, no_main)]

sponge_fuzz::target!(pipeline);
