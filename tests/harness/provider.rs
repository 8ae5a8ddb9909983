//! A provider on loopback that can misbehave in any way.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Request {
    /// How many came before it.
    pub number: usize,
    pub at: Instant,
    pub method: String,
    /// The path and the query, as sent.
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

pub enum Reply {
    Whole {
        status: u16,
        headers: Vec<(String, String)>,
        body: Vec<u8>,
    },
    /// Closes the connection without a word.
    Hangup,
    /// Sends the start of a body, and then nothing.
    Stall,
    /// The same, where the start has so many bytes.
    StallAfter(usize),
    Endless,
}

pub struct Provider {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

/// Holds replies back until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// A field of the query, or of a form.
    pub fn param(&self, name: &str) -> Option<String> {
        let sources = [self.target.split_once('?').map_or("", |(_, query)| query), &self.body];
        sources
            .into_iter()
            .flat_map(|text| url::form_urlencoded::parse(text.as_bytes()))
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into())
    }

    pub fn number(&self, name: &str) -> usize {
        self.param(name).map_or(0, |value| value.parse().unwrap())
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Reply {
    pub fn bytes(content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::Whole {
            status: 200,
            headers: vec![("content-type".into(), content_type.into())],
            body: body.into(),
        }
    }

    pub fn status(mut self, new: u16) -> Self {
        if let Self::Whole { status, .. } = &mut self {
            *status = new;
        }
        self
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        if let Self::Whole { headers, .. } = &mut self {
            headers.push((name.into(), value.to_string()));
        }
        self
    }

    pub fn empty(status: u16) -> Self {
        Self::bytes("text/plain", "").status(status)
    }

    fn send(self, stream: &mut TcpStream) -> std::io::Result<()> {
        const OPEN_ENDED: &[u8] =
            b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n[";
        match self {
            Self::Whole { status, headers, body } => {
                let headers: String =
                    headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                let head = format!(
                    "HTTP/1.1 {status} Fake\r\n{headers}content-length: {}\r\nconnection: close\r\n\r\n",
                    body.len()
                );
                stream.write_all(&[head.as_bytes(), &body].concat())
            }
            Self::Hangup => Ok(()),
            Self::Stall => Self::StallAfter(0).send(stream),
            Self::StallAfter(bytes) => {
                stream.write_all(&[OPEN_ENDED, &vec![b' '; bytes]].concat())?;
                stream.read(&mut [0]).map(drop)
            }
            Self::Endless => {
                let spaces = vec![b' '; 1 << 16];
                stream.write_all(OPEN_ENDED)?;
                loop {
                    stream.write_all(&spaces)?;
                }
            }
        }
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        Self::bytes("application/json", value.to_string())
    }
}

impl Provider {
    pub fn new<R: Into<Reply>>(answer: impl Fn(&Request) -> R + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let (answer, requests) = (Arc::new(answer), provider.requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (answer, requests) = (answer.clone(), requests.clone());
                std::thread::spawn(move || {
                    let mut request = read(&stream)?;
                    {
                        let mut requests = requests.lock().unwrap();
                        (request.number, request.at) = (requests.len(), Instant::now());
                        requests.push(request.clone());
                    }
                    answer(&request).into().send(&mut stream).ok()
                });
            }
        });
        provider
    }

    /// Gives these replies in turn, and the last one from then on.
    pub fn replaying(replies: impl Into<Vec<Value>>) -> Self {
        let replies = replies.into();
        Self::new(move |request| replies[request.number.min(replies.len() - 1)].clone())
    }

    /// Answers `{}` to everything, once the gate is open.
    pub fn gated() -> (Self, Gate) {
        let gate = Gate::default();
        let own = gate.clone();
        let provider = Self::new(move |_| {
            own.pass();
            serde_json::json!({})
        });
        (provider, gate)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.target).collect()
    }

    pub fn count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    #[track_caller]
    pub fn await_count(&self, count: usize) {
        super::wait_until(&format!("{count} requests"), || self.count() >= count);
    }

    /// The most requests that arrived within any one second.
    pub fn peak_per_second(&self) -> usize {
        let times: Vec<Instant> = self.requests().iter().map(|request| request.at).collect();
        let from = |first: usize| {
            times[first..]
                .iter()
                .take_while(|at| at.duration_since(times[first]).as_secs() < 1)
                .count()
        };
        (0..times.len()).map(from).max().unwrap_or(0)
    }
}

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub fn pass(&self) {
        drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |open| !*open));
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = head.first()?.split(' ').map(str::to_owned);
    let headers: BTreeMap<_, _> = head[1..]
        .iter()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let mut body = String::new();
    reader
        .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_string(&mut body)
        .ok()?;
    Some(Request {
        number: 0,
        at: Instant::now(),
        method: words.next()?,
        target: words.next()?,
        headers,
        body,
    })
}
