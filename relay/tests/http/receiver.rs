//! A server that writes whatever bytes a test tells it to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> String {
        let values = self.headers.get_all(name).into_iter();
        Vec::from_iter(values.map(|it| String::from_utf8_lossy(it.as_bytes()))).join(" | ")
    }

    /// By the specification's reference library.
    pub(crate) fn is_signed_with(&self, secret: &str) -> bool {
        let verifier = standardwebhooks::Webhook::new(secret).unwrap();
        verifier.verify(&self.body, &self.headers).is_ok()
    }
}

type Answer = dyn Fn(&Request, &mut TcpStream) -> io::Result<()> + Send + Sync;

#[derive(Default)]
struct Shared {
    requests: Mutex<Vec<Request>>,
    connections: AtomicUsize,
    open_connections: AtomicUsize,
    is_dropped: AtomicBool,
}

pub(crate) struct Receiver {
    pub(crate) address: SocketAddr,
    shared: Arc<Shared>,
}

impl Receiver {
    pub(crate) fn start(
        answer: impl Fn(&Request, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), Arc::<Shared>::default());
        let (own, answer) = (Arc::clone(&shared), Arc::new(answer));
        thread::spawn(move || {
            for stream in listener
                .incoming()
                .take_while(|_| !own.is_dropped.load(SeqCst))
            {
                let (own, answer) = (Arc::clone(&own), Arc::clone(&answer));
                own.connections.fetch_add(1, SeqCst);
                own.open_connections.fetch_add(1, SeqCst);
                thread::spawn(move || {
                    serve(stream.unwrap(), &own, &*answer).ok();
                    own.open_connections.fetch_sub(1, SeqCst);
                });
            }
        });
        Self { address, shared }
    }

    /// Always gives this status, which may be followed by lines of headers.
    pub(crate) fn answering(head: impl Into<String>) -> Self {
        let head = head.into();
        Self::start(move |_, stream| reply(stream, &head, ""))
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub(crate) fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.shared.open_connections.load(SeqCst)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, SeqCst);
        TcpStream::connect(self.address).ok();
    }
}

pub(crate) fn reply(stream: &mut TcpStream, head: &str, body: &str) -> io::Result<()> {
    let length = body.len();
    stream
        .write_all(format!("HTTP/1.1 {head}\r\ncontent-length: {length}\r\n\r\n{body}").as_bytes())
}

fn serve(stream: TcpStream, shared: &Shared, answer: &Answer) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if stream.read_until(b'\n', &mut head)? == 0 {
                return Ok(());
            }
        }
        let mut room = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut room);
        parsed.parse(&head).unwrap();
        assert_eq!(parsed.method, Some("POST"));
        let header = |it: &httparse::Header<'_>| {
            let name: HeaderName = it.name.parse().unwrap();
            (name, HeaderValue::from_bytes(it.value).unwrap())
        };
        let mut request = Request {
            path: parsed.path.unwrap().to_owned(),
            headers: parsed.headers.iter().map(header).collect(),
            body: Vec::new(),
        };
        request.body = vec![0; request.header("content-length").parse().unwrap()];
        stream.read_exact(&mut request.body)?;
        shared.requests.lock().unwrap().push(request.clone());
        answer(&request, stream.get_mut())?;
    }
}
