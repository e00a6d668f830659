//! A response, and what a reader would find in it.

use ureq::http::{HeaderMap, Response};

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) bytes: Vec<u8>,
    pub(crate) html: String,
    headers: HeaderMap,
}

impl Reply {
    pub(super) fn new(response: Response<ureq::Body>) -> Self {
        let (parts, body) = response.into_parts();
        let bytes = body.into_with_config().read_to_vec().unwrap();
        Self {
            status: parts.status.as_u16(),
            html: String::from_utf8_lossy(&bytes).into_owned(),
            bytes,
            headers: parts.headers,
        }
    }

    /// Empty if it is absent.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |it| it.to_str().unwrap())
    }

    /// Without the tags, and with one space between words.
    pub(crate) fn text(&self) -> String {
        let pieces = self.html.split('<');
        let between_tags = pieces.map(|it| it.split_once('>').map_or(it, |(_, text)| text));
        let words = Vec::from_iter(between_tags.flat_map(str::split_whitespace));
        unescape(&words.join(" "))
    }

    /// What follows each `start`, up to the next `end`.
    pub(crate) fn between(&self, start: &str, end: &str) -> Vec<String> {
        let pieces = self.html.split(start).skip(1);
        Vec::from_iter(pieces.map(|it| unescape(it.split(end).next().unwrap())))
    }

    /// The ids of the jobs that it links to, in order.
    pub(crate) fn jobs(&self) -> Vec<outbox::JobId> {
        let ids = self.between("href=\"job?id=", "\"");
        ids.iter().map(|id| id.parse().unwrap()).collect()
    }

    pub(crate) fn next_page(&self) -> Option<String> {
        self.between("rel=\"next\" href=\"", "\"").pop()
    }

    /// Its hidden fields, encoded as a form.
    pub(crate) fn form(&self) -> String {
        let fields = self.between("type=\"hidden\" name=\"", "\">");
        let fields = fields
            .iter()
            .map(|it| it.split_once("\" value=\"").unwrap());
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(fields).finish()
    }
}

fn unescape(html: &str) -> String {
    let replace = |text: String, c: char| text.replace(&format!("&#{};", c as u32), &c.to_string());
    "<>\"'&".chars().fold(html.to_owned(), replace)
}
