//! The program's allocator.
//!
//! State is many small records, which are made on one thread and freed on another. With jemalloc, a job with millions of
//! keys takes a third less CPU than with glibc's malloc.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc reads its options from this symbol. By default it has four arenas for each core, each of which keeps freed
/// pages for ten seconds, and a process then grows to twice its `--memory`.
#[unsafe(export_name = "_rjem_malloc_conf")]
static OPTIONS: &[u8; 29] = b"narenas:2,dirty_decay_ms:200\0";
