//! Reads lines from a TCP connection.

use std::io::{ErrorKind, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use arrow::array::StringArray;
use parking_lot::Mutex;
use sponge_coders::time::Millis;
use sponge_native::{Context, Graph, Outputs, Residual, Source, Transform, config};
use sponge_rows::{Frame, Permanent, Place};
use sponge_sql::parse_schema;

use crate::records::{Intake, Records, Spelling, read_json};
use crate::start::now;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TURN_BYTES: u64 = 1 << 20;
const MOST_LINE_BYTES: usize = 64 << 20;

config! {
    /// Reads lines from a TCP server until it closes the connection, each at the time of its arrival.
    /// It cannot replay: what was read since the last checkpoint is lost in a failure.
    ReadSocket {
        /// HOST:PORT.
        address: String,
        /// With a schema, each line is a JSON object. Without one, rows have the column `line`.
        schema: Option<String>,
        /// The name of an output for bad records, which otherwise fail the job.
        error_output: Option<String>,
    }
}

impl Transform for ReadSocket {
    fn build(self, graph: &mut Graph<'_>) -> Result<Outputs> {
        let port = self.address.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok());
        ensure!(port.is_some(), "address is {:?}, not HOST:PORT", self.address);
        let schema = parse_schema(self.schema.as_deref().unwrap_or("line VARCHAR NOT NULL"))?;
        let (intake, is_json) = (Intake::new(schema, None, self.error_output)?, self.schema.is_some());
        graph.replays_unless(true, "a socket keeps nothing")?;
        graph.is_pinned = true;
        graph.source(false, &intake.forms(), Socket { address: self.address, is_json, intake, open: Mutex::default() })
    }
}

struct Socket {
    address: String,
    is_json: bool,
    intake: Intake,
    open: Mutex<Option<Connection>>,
}

struct Connection {
    stream: TcpStream,
    /// The start of a line.
    rest: Vec<u8>,
    /// What the last bundle was given. It is given again if that bundle has failed.
    turn: Turn,
}

#[derive(Default)]
struct Turn {
    /// The number of lines before it.
    after: usize,
    text: Vec<u8>,
    is_last: bool,
}

impl Turn {
    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.text.split_inclusive(|&byte| byte == b'\n').map(|line| {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            line.strip_suffix(b"\r").unwrap_or(line)
        })
    }
}

impl Socket {
    fn connect(&self) -> Result<Connection> {
        let attempts =
            self.address.to_socket_addrs()?.map(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for attempt in attempts {
            outcome = attempt;
            if outcome.is_ok() {
                break;
            }
        }
        let stream = outcome?;
        stream.set_nonblocking(true)?;
        Ok(Connection { stream, rest: Vec::new(), turn: Turn::default() })
    }

    /// Takes the whole lines that have come.
    fn receive(&self, connection: &mut Connection, after: usize) -> Result<Turn> {
        let is_last = match (&connection.stream).take(TURN_BYTES).read_to_end(&mut connection.rest) {
            Ok(count) => (count as u64) < TURN_BYTES,
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            Err(error) => return Err(error).context(self.address.clone()),
        };
        let whole = connection.rest.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let text = Vec::from_iter(connection.rest.drain(..if is_last { connection.rest.len() } else { whole }));
        ensure!(
            connection.rest.len() < MOST_LINE_BYTES,
            Permanent(format!("{} sends a line of over 64 MiB", self.address))
        );
        Ok(Turn { after, text, is_last })
    }
}

impl Source for Socket {
    /// The restriction is the number of lines that have been committed.
    fn split(&self) -> Result<Vec<Residual>> {
        Ok(vec![Residual::new(&0, 0.0)?])
    }

    fn read(&self, restriction: &[u8], context: &mut Context<'_>) -> Result<Vec<Residual>> {
        let (committed, mut open): (usize, _) = (serde_json::from_slice(restriction)?, self.open.lock());
        let connect = || self.connect().with_context(|| format!("cannot connect to {}", self.address));
        let mut connection = open.take().map_or_else(connect, Ok)?;
        let last = &connection.turn;
        let is_retry = last.after == committed && !last.text.is_empty();
        if !is_retry {
            if last.after + last.lines().count() != committed {
                tracing::warn!(address = self.address, "a socket cannot replay, so lines may have been lost");
                context.count("gaps", 1);
            }
            connection.turn = self.receive(&mut connection, committed)?;
        }
        let turn = &open.insert(connection).turn;
        let numbered = (committed + 1..).zip(turn.lines());
        let lines = Vec::from_iter(numbered.filter(|(_, line)| !self.is_json || !line.trim_ascii().is_empty()));
        let (now, count, read) = (now(), lines.len(), committed + turn.lines().count());
        self.intake.take(&mut Lines { socket: self, lines, now }, 0..count, now, context)?;
        Ok(if turn.is_last { Vec::new() } else { vec![Residual { watermark: now, ..Residual::new(&read, 0.0)? }] })
    }
}

struct Lines<'a> {
    socket: &'a Socket,
    lines: Vec<(usize, &'a [u8])>,
    now: Millis,
}

impl Records for Lines<'_> {
    fn parse(&self, range: Range<usize>) -> Result<Frame> {
        let lines = self.lines[range.clone()].iter().map(|(_, line)| *line);
        let columns = match self.socket.is_json {
            true => read_json(lines, &self.socket.intake.schema, &Spelling::default())?,
            false => vec![Arc::new(StringArray::from(lines.map(str::from_utf8).collect::<Result<Vec<_>, _>>()?)) as _],
        };
        Ok(Frame::at(columns, range.len(), self.now, &Place::GLOBAL))
    }

    fn describe(&mut self, record: usize) -> (String, String) {
        let (number, line) = self.lines[record];
        (format!("{}, line {number}", self.socket.address), String::from_utf8_lossy(line).into())
    }
}
