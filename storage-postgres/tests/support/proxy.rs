//! A loopback proxy that reads PostgreSQL's protocol, and fails at a chosen statement.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::with_query;

/// A statement: the labels of its transaction's statements so far, its own last.
pub(crate) type Trail = Vec<String>;

/// In none of these is the server told that its client is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The client's end closes, and the server never gets the statement.
    CutBefore,
    /// The server runs the statement, and the client's end closes before the answer.
    CutAfter,
    SilenceBefore,
    SilenceAfter,
    /// The statement arrives so much later, whether or not the client still waits.
    Delay(Duration),
    /// The server runs the statement. Then all connections, new ones too, are silent for good.
    Vanish,
    /// The same, but the server gets only the start of the statement.
    VanishHalfway,
}

type Rule = Box<dyn Fn(&Trail) -> Option<Fault> + Send + Sync>;

pub(crate) struct Proxy {
    /// The URL that it was given, leading through it.
    pub(crate) url: String,
    pub(crate) address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    server: String,
    /// Added to each connection's first message.
    settings: Vec<u8>,
    rule: Rule,
    struck_at: Mutex<Option<Instant>>,
    seen: Mutex<Vec<Trail>>,
    sockets: Mutex<Vec<TcpStream>>,
    has_vanished: AtomicBool,
    is_closed: AtomicBool,
}

impl Proxy {
    /// The first fault that `rule` gives strikes, and no other.
    pub(crate) fn start(
        url: &str,
        rule: impl Fn(&Trail) -> Option<Fault> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with_settings(url, "", Box::new(rule))
    }

    /// A host whose sessions take no writes.
    pub(crate) fn read_only(url: &str) -> Result<Self> {
        let settings = "default_transaction_read_only\0on\0";
        Self::with_settings(url, settings, Box::new(|_| None))
    }

    fn with_settings(url: &str, settings: &str, rule: Rule) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (address, server) = (listener.local_addr()?, host_of(url)?);
        let shared = Arc::new(Shared {
            server: server.to_owned(),
            settings: settings.into(),
            rule,
            struck_at: Mutex::default(),
            seen: Mutex::default(),
            sockets: Mutex::default(),
            has_vanished: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        });
        let accepting = Arc::clone(&shared);
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                if accepting.is_closed.load(SeqCst) {
                    break;
                }
                let shared = Arc::clone(&accepting);
                thread::spawn(move || shared.serve(client));
            }
        });
        let url = url.replacen(server, &address.to_string(), 1);
        Ok(Self {
            url: with_query(&url, "sslmode=disable&gssencmode=disable&connect_timeout=3"),
            address,
            shared,
        })
    }

    pub(crate) fn struck_at(&self) -> Option<Instant> {
        *self.shared.struck_at.lock().unwrap()
    }

    /// Every statement so far.
    pub(crate) fn seen(&self) -> Vec<Trail> {
        self.shared.seen.lock().unwrap().clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        drop(TcpStream::connect(self.address));
        for socket in self.shared.sockets.lock().unwrap().drain(..) {
            drop(socket.shutdown(Shutdown::Both));
        }
    }
}

/// The host and port in `url`.
pub(crate) fn host_of(url: &str) -> Result<&str> {
    let (_, rest) = url.split_once('@').context("the URL has no user")?;
    Ok(rest.split_once('/').context("the URL has no database")?.0)
}

impl Shared {
    fn keep(&self, socket: &TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        self.sockets.lock().unwrap().push(socket.try_clone()?);
        Ok(())
    }

    fn serve(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        self.keep(&client)?;
        if self.has_vanished.load(SeqCst) {
            return Ok(());
        }
        let mut server = TcpStream::connect(&self.server)?;
        self.keep(&server)?;
        let is_muted = Arc::new(AtomicBool::new(false));
        let (shared, muted) = (Arc::clone(&self), Arc::clone(&is_muted));
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || {
            let is_open = || !muted.load(SeqCst) && !shared.has_vanished.load(SeqCst);
            let mut buffer = [0; 16 << 10];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                if !is_open() || to.write_all(&buffer[..count]).is_err() {
                    return;
                }
            }
            if is_open() {
                drop(to.shutdown(Shutdown::Both));
            }
        });

        let mut startup = read_sized(&mut client)?;
        startup.splice(startup.len() - 1..startup.len() - 1, self.settings.clone());
        let length = u32::try_from(startup.len()).map_err(io::Error::other)?;
        startup[..4].copy_from_slice(&length.to_be_bytes());
        server.write_all(&startup)?;

        let ended = self.pass_statements(&mut client, &mut server, &is_muted);
        if ended.is_err() && !self.has_vanished.load(SeqCst) {
            server.shutdown(Shutdown::Write)?;
        }
        ended
    }

    /// Returns `Ok` after a fault, and an error once either end has closed.
    fn pass_statements(
        &self,
        client: &mut TcpStream,
        server: &mut TcpStream,
        is_muted: &AtomicBool,
    ) -> io::Result<()> {
        let mut trail = Trail::new();
        loop {
            let (bytes, sql) = read_request(client)?;
            if self.has_vanished.load(SeqCst) {
                return Ok(());
            }
            let fault = sql.and_then(|sql| self.strike(&mut trail, &sql));
            let passed = match fault {
                None => bytes.len(),
                Some(Fault::Delay(time)) => {
                    thread::sleep(time);
                    server.write_all(&bytes)?;
                    continue;
                }
                Some(Fault::CutBefore | Fault::SilenceBefore) => 0,
                // Past the first message, which stops the server's idle timer.
                Some(Fault::VanishHalfway) => bytes.len() - 30,
                Some(_) => bytes.len(),
            };
            is_muted.store(fault.is_some(), SeqCst);
            if let Some(Fault::Vanish | Fault::VanishHalfway) = fault {
                self.has_vanished.store(true, SeqCst);
            }
            server.write_all(&bytes[..passed])?;
            if let Some(Fault::CutBefore | Fault::CutAfter) = fault {
                drop(client.shutdown(Shutdown::Both));
            }
            if fault.is_some() {
                return Ok(());
            }
        }
    }

    fn strike(&self, trail: &mut Trail, sql: &str) -> Option<Fault> {
        let label = label(sql);
        let has_ended = |label: &String| ["COMMIT", "ROLLBACK", "NOTIFY"].contains(&&**label);
        let is_open = trail
            .first()
            .is_some_and(|first| first.starts_with("BEGIN"))
            && !trail.iter().any(has_ended);
        if !is_open && label != "NOTIFY" {
            trail.clear();
        }
        trail.push(label);
        self.seen.lock().unwrap().push(trail.clone());

        let mut struck_at = self.struck_at.lock().unwrap();
        let fault = (self.rule)(trail).filter(|_| struck_at.is_none())?;
        *struck_at = Some(Instant::now());
        Some(fault)
    }
}

/// The first function or table of the outbox that `sql` names, or else its first word.
fn label(sql: &str) -> String {
    let after_comment = sql
        .strip_prefix("/*")
        .and_then(|rest| rest.split_once("*/"));
    let sql = after_comment.map_or(sql, |(_, rest)| rest);
    let mut words = sql
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|it| !it.is_empty());
    let first = words.next().unwrap_or_default();
    let label = match first {
        "BEGIN" if sql.contains("READ ONLY") => "BEGIN READ",
        "SELECT" if sql.ends_with("COMMIT") => "COMMIT",
        "SELECT" => {
            let name = words.find(|word| word.starts_with("outbox_") || word.starts_with("pg_"));
            name.map_or(first, without_prefix)
        }
        _ => first,
    };
    label.to_owned()
}

/// The prefix is `outbox_`, which a number and an underscore may follow.
fn without_prefix(name: &str) -> &str {
    name.trim_start_matches("outbox_")
        .trim_start_matches(|c: char| c.is_ascii_digit() || c == '_')
}

/// A message's length, which counts itself, and what follows it.
fn read_sized(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    client.read_exact(&mut length)?;
    let mut bytes = length.to_vec();
    bytes.resize(u32::from_be_bytes(length) as usize, 0);
    client.read_exact(&mut bytes[4..])?;
    Ok(bytes)
}

/// All the messages of one statement, with its SQL; or one message that is no statement.
fn read_request(client: &mut TcpStream) -> io::Result<(Vec<u8>, Option<String>)> {
    let (mut bytes, mut sql) = (Vec::new(), None);
    loop {
        let mut kind = [0];
        client.read_exact(&mut kind)?;
        let message = read_sized(client)?;
        let mut texts = message[4..].split(|&byte| byte == 0);
        let text = match &kind {
            b"Q" => texts.next(),
            b"P" => texts.nth(1),
            _ => None,
        };
        sql = sql.or(text.map(|text| String::from_utf8_lossy(text).into_owned()));
        bytes.extend(kind.into_iter().chain(message));
        if !b"PBDE".contains(&kind[0]) {
            return Ok((bytes, sql));
        }
    }
}
