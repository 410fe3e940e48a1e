//! Frames to and from the device agent, on standard input and output.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use ara_proto::Result;
use ara_proto::frame::Frame;
use ara_proto::hands::ToWorker;
use bytes::BytesMut;
use parking_lot::Mutex;
use serde::Serialize;

const READ_CHUNK_BYTES: usize = 64 << 10;
/// This much of a body is copied behind the preamble, so that a small frame takes one write.
const MAX_COPIED_BODY_BYTES: usize = 32 << 10;

pub struct FrameReader {
    file: File,
    chunk: Vec<u8>,
    buffer: BytesMut,
}

impl FrameReader {
    pub fn from_stdin() -> io::Result<Self> {
        Ok(Self {
            file: io::stdin().as_fd().try_clone_to_owned()?.into(),
            chunk: vec![0; READ_CHUNK_BYTES],
            buffer: BytesMut::new(),
        })
    }

    /// Blocks until a frame arrives. Returns `None` at the end of the input.
    pub fn read_frame(&mut self) -> Result<Option<Frame<ToWorker>>> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.buffer)? {
                // The buffer grew for this frame, and would otherwise keep that capacity.
                if frame.body.len() > READ_CHUNK_BYTES {
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok(Some(frame));
            }
            match self.file.read(&mut self.chunk) {
                Ok(0) => return Ok(None),
                Ok(size) => self.buffer.extend_from_slice(&self.chunk[..size]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

pub struct FrameWriter(Mutex<File>);

impl FrameWriter {
    pub fn from_stdout() -> io::Result<Self> {
        // A large reply then crosses the pipe at once, and not in 16 parts that each wake the
        // agent.
        #[cfg(target_os = "linux")]
        let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), ara_proto::limits::MIB);
        let file = io::stdout().as_fd().try_clone_to_owned()?.into();
        Ok(Self(Mutex::new(file)))
    }

    pub fn write_frame(&self, frame: &Frame<impl Serialize>) -> Result<()> {
        let mut first_write = frame.encode_preamble()?;
        let (body_start, body_rest) = frame
            .body
            .split_at(frame.body.len().min(MAX_COPIED_BODY_BYTES));
        first_write.extend(body_start);
        let mut file = self.0.lock();
        file.write_all(&first_write)?;
        file.write_all(body_rest)?;
        Ok(())
    }
}
