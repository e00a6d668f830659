//! A dashboard that is served on loopback, and a client for it.

use std::net::SocketAddr;

use axum::Router;
use dashboard::{Access, Dashboard, Role};
use outbox::Transactor;
use tokio::runtime::Runtime;

use super::{Reply, eventually, has};

pub(crate) const MOUNT: &str = "/admin/jobs";

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    /// It ends with a slash.
    pub(crate) url: String,
    http: ureq::Agent,
    runtime: Option<Runtime>,
}

impl Server {
    /// For an operator, under a path.
    pub(crate) fn new(store: &impl Transactor) -> Self {
        Self::at(MOUNT, store)
    }

    pub(crate) fn at(mount: &str, store: &impl Transactor) -> Self {
        let access = Access::localhost(Role::Operator);
        Self::of(mount, Dashboard::new(store.clone(), access))
    }

    pub(crate) fn of(mount: &str, dashboard: Dashboard) -> Self {
        match mount {
            "" => Self::serving(mount, dashboard.router()),
            _ => Self::serving(mount, Router::new().nest_service(mount, dashboard.router())),
        }
    }

    pub(crate) fn serving(mount: &str, router: Router) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
        let listener = listener.unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(axum::serve(listener, router).into_future());
        let http = ureq::Agent::config_builder().http_status_as_error(false);
        Self {
            address,
            url: format!("http://{address}{mount}/"),
            http: http.proxy(None).max_redirects(0).build().new_agent(),
            runtime: Some(runtime),
        }
    }

    pub(crate) fn send(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Reply {
        let url = match url.strip_prefix('/') {
            Some(path) => format!("http://{}/{path}", self.address),
            None => format!("{}{url}", self.url),
        };
        // The server may close a connection whose body it has refused to read.
        let mut request = ureq::http::Request::builder().header("connection", "close");
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let request = request.method(method).uri(url);
        let response = match body {
            "" => self.http.run(request.body(()).unwrap()),
            _ => self.http.run(request.body(body).unwrap()),
        };
        Reply::new(response.unwrap())
    }

    pub(crate) fn get(&self, page: &str) -> Reply {
        self.send("GET", page, &[], "")
    }

    pub(crate) fn post(&self, form: &str) -> Reply {
        self.send("POST", "actions", &[], form)
    }

    /// The page once it has loaded. On a slow machine even a small store's answers can be cached,
    /// so for one that has changed since an earlier look, use `shows`.
    #[track_caller]
    pub(crate) fn page(&self, page: &str) -> Reply {
        eventually(|| {
            let reply = self.get(page);
            assert_eq!(reply.status, 200, "{page}: {}", reply.text());
            match reply.html.contains("aria-busy") {
                true => Err(format!("{page} is loading")),
                false => Ok(reply),
            }
        })
    }

    #[track_caller]
    pub(crate) fn shows(&self, page: &str, text: &str) -> Reply {
        eventually(|| {
            let reply = self.page(page);
            has(&reply.text(), text).map(|()| reply)
        })
    }

    /// Posts a form that must lead to a question, and returns that page.
    #[track_caller]
    pub(crate) fn ask(&self, form: &str) -> Reply {
        let reply = self.post(form);
        let next = reply.header("location");
        assert!(next.starts_with("confirm?"), "{next}: {}", reply.text());
        self.page(next)
    }

    /// Posts a form that must need no question, and returns what it says that it did.
    #[track_caller]
    pub(crate) fn act(&self, form: &str) -> String {
        let reply = self.post(form);
        assert_eq!(reply.status, 303, "{}", reply.text());
        let next = reply.header("location");
        if next.starts_with("task?") {
            return self.result_of(next);
        }
        let cookie = reply.header("set-cookie").split(';').next().unwrap();
        let page = self.send("GET", next, &[("cookie", cookie)], "");
        notice(&page, "flash").unwrap()
    }

    #[track_caller]
    pub(crate) fn result_of(&self, task: &str) -> String {
        eventually(|| notice(&self.get(task), "result"))
    }

    /// Posts a form and agrees. It returns the question, and what was done.
    #[track_caller]
    pub(crate) fn agree(&self, form: &str) -> [String; 2] {
        let question = self.ask(form);
        let title = question.between("<h1>", "</h1>").remove(0);
        [title, self.act(&question.form())]
    }
}

fn notice(page: &Reply, id: &str) -> Result<String, String> {
    let element = page.between(&format!("id=\"{id}\""), "</p>").pop();
    let element = element.ok_or_else(|| format!("no {id} is in: {}", page.text()))?;
    Ok(element.split_once('>').unwrap().1.to_owned())
}

impl Drop for Server {
    fn drop(&mut self) {
        // A test that fails may have left a read waiting at a gate.
        let runtime = self.runtime.take().unwrap();
        runtime.shutdown_timeout(std::time::Duration::from_secs(10));
    }
}
