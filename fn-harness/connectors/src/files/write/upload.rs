//! Uploads an object of unknown size in parts.
//!
//! S3 takes 10,000 parts. So they begin at the least that it allows, and double with every thousand.

use anyhow::Result;
use bytes::BytesMut;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt};
use tokio::task::JoinSet;

const FIRST_PART_BYTES: usize = 5 << 20;
const PARTS_OF_ONE_SIZE: usize = 1_000;
/// The parts that may be on their way.
const PARTS_AT_ONCE: usize = 4;

fn part_bytes(index: usize) -> usize {
    FIRST_PART_BYTES << (index / PARTS_OF_ONE_SIZE).min(9)
}

/// A bucket bills its parts until it is finished or aborted.
pub(super) struct Upload<'a> {
    objects: &'a dyn ObjectStore,
    key: Path,
    /// An object of less than a part needs none, and takes one request.
    multipart: Option<Box<dyn MultipartUpload>>,
    buffer: BytesMut,
    parts: usize,
    sending: JoinSet<object_store::Result<()>>,
}

impl<'a> Upload<'a> {
    pub fn new(objects: &'a dyn ObjectStore, key: Path) -> Self {
        Self { objects, key, multipart: None, buffer: BytesMut::new(), parts: 0, sending: JoinSet::new() }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        while self.buffer.len() >= part_bytes(self.parts) {
            self.wait_until_left(PARTS_AT_ONCE - 1).await?;
            self.send(part_bytes(self.parts)).await?;
        }
        Ok(())
    }

    async fn send(&mut self, bytes: usize) -> Result<()> {
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => none.insert(self.objects.put_multipart(&self.key).await?),
        };
        self.sending.spawn(multipart.put_part(self.buffer.split_to(bytes).freeze().into()));
        self.parts += 1;
        Ok(())
    }

    async fn wait_until_left(&mut self, most: usize) -> Result<()> {
        while self.sending.len() > most
            && let Some(sent) = self.sending.join_next().await
        {
            sent??;
        }
        Ok(())
    }

    /// Makes the object appear. After an error, the upload has yet to be aborted.
    pub async fn finish(&mut self) -> Result<()> {
        if self.multipart.is_some() && !self.buffer.is_empty() {
            self.send(self.buffer.len()).await?;
        }
        self.wait_until_left(0).await?;
        match &mut self.multipart {
            Some(multipart) => multipart.complete().await?,
            None => self.objects.put(&self.key, self.buffer.split().freeze().into()).await?,
        };
        Ok(())
    }

    pub async fn abort(mut self) {
        self.sending.shutdown().await;
        if let Some(multipart) = &mut self.multipart
            && let Err(error) = multipart.abort().await
        {
            tracing::error!(cause = %error, "an upload cannot be aborted, so its parts stay and are billed");
        }
    }
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    #[test]
    fn ten_thousand_parts_hold_terabytes_and_none_is_too_large() {
        assert!((0..10_000).map(part_bytes).sum::<usize>() > 4 << 40);
        assert!(part_bytes(9_999) <= 5 << 30);
    }

    #[tokio::test]
    async fn an_object_has_its_bytes_in_order() {
        let (objects, key) = (InMemory::new(), Path::from("object"));
        for size in [7, FIRST_PART_BYTES, 2 * FIRST_PART_BYTES + 7] {
            let content = Vec::from_iter((0..size).map(|at| (at >> 13) as u8));
            let mut upload = Upload::new(&objects, key.clone());
            for piece in content.chunks(3 << 20) {
                upload.write(piece).await.unwrap();
            }
            upload.finish().await.unwrap();
            assert!(objects.get(&key).await.unwrap().bytes().await.unwrap() == content);
        }
    }
}
