//! The handlers: each reads its request, runs a page or an action, and writes the response.

use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{OriginalUri, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, Html, IntoResponse, Redirect, Response};

use super::{Flash, Params, Problem, Visit, assets, params};
use crate::actions::{self, Outcome};
use crate::app::App;
use crate::pages::{self, Page, Route};
use crate::reading::Cause;
use crate::view::{Layout, Refresh};
use crate::{Role, Visitor};

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// The script sends it when it refreshes a page.
const REFRESH_HEADER: &str = "x-outbox-refresh";

/// A request that has passed the guard.
struct Asked {
    app: Arc<App>,
    parts: Parts,
    visitor: Visitor,
}

impl Asked {
    fn new(app: Arc<App>, request: Request) -> (Self, Body) {
        let (mut parts, body) = request.into_parts();
        let visitor = parts.extensions.remove();
        let visitor = visitor.unwrap_or_else(|| Visitor::new("", Role::Viewer));
        let asked = Self {
            app,
            parts,
            visitor,
        };
        (asked, body)
    }

    fn query(&self) -> Result<Params, Problem> {
        Params::parse(self.parts.uri.query().unwrap_or_default().as_bytes())
    }

    fn cause(&self) -> Cause {
        if self.parts.headers.contains_key(REFRESH_HEADER) {
            return Cause::Timer;
        }
        Cause::Person
    }

    fn layout(&self, section: &'static str, title: String, body: String) -> Layout {
        let depth = self.parts.uri.path().matches('/').count();
        Layout {
            root: "../".repeat(depth.saturating_sub(1)),
            version: *assets::VERSION,
            section,
            title,
            body,
            is_read_only: !self.visitor.may_act(),
            flash: None,
            age: None,
            refresh: Refresh::Never,
            tasks: self.app.tasks.running(),
        }
    }

    fn fail(&self, section: &'static str, problem: &Problem) -> Response {
        let body = pages::problem(problem).unwrap_or_default();
        let mut layout = self.layout(section, problem.title().to_owned(), body);
        if problem.is_outage() && self.parts.method.is_safe() {
            layout.refresh = Refresh::AfterOutage;
        }
        self.respond(problem.status(), layout)
    }

    fn respond(&self, status: StatusCode, mut layout: Layout) -> Response {
        // Another tab's refresh must not take the message.
        if self.cause() == Cause::Person {
            layout.flash = Flash::read(&self.parts.headers);
        }
        let removal = layout.flash.as_ref().map(|_| Flash::removal());
        let cookies = AppendHeaders(removal.map(|it| (header::SET_COOKIE, it)));
        match layout.render() {
            Ok(html) => (status, cookies, Html(html)).into_response(),
            Err(error) => {
                let problem = Problem::from(error);
                (problem.status(), problem.to_string()).into_response()
            }
        }
    }
}

/// Relative links would leave a mount point whose address has no final slash.
pub(super) async fn front_page(app: State<Arc<App>>, request: Request) -> Response {
    let original = request.extensions().get::<OriginalUri>();
    let mount = original.and_then(|uri| uri.path().rsplit('/').next());
    match mount.filter(|segment| !segment.is_empty()) {
        Some(segment) => Redirect::to(&format!("./{segment}/overview")).into_response(),
        None => page(&pages::ROUTES[0], app, request).await,
    }
}

pub(super) async fn page(
    route: &'static Route,
    State(app): State<Arc<App>>,
    request: Request,
) -> Response {
    let (asked, _) = Asked::new(app, request);
    let (query, visitor, cause) = (asked.query(), asked.visitor.clone(), asked.cause());
    let draw = move |app: &Arc<App>| {
        let began = Instant::now();
        let visit = Visit::begin(app, route.path, query?, &visitor, cause)?;
        let page = (route.show)(&visit)?;
        let refresh = visit
            .refresh()
            .unwrap_or(route.pace.refresh(began.elapsed()));
        Ok((page, visit.age(), refresh))
    };
    match asked.app.run(draw).await {
        Ok((Page::Elsewhere(link), ..)) => Redirect::to(&link.to_string()).into_response(),
        Ok((Page::Drawn { title, body }, age, refresh)) => {
            let layout = Layout {
                age,
                refresh,
                ..asked.layout(route.section, title, body)
            };
            asked.respond(StatusCode::OK, layout)
        }
        // The page itself is there, and says what the outbox lacks.
        Err(problem @ Problem::Lacking(_)) => {
            (StatusCode::OK, asked.fail(route.section, &problem)).into_response()
        }
        Err(problem) => asked.fail(route.section, &problem),
    }
}

pub(super) async fn unknown_page(State(app): State<Arc<App>>, request: Request) -> Response {
    let problem = Problem::NotFound("the dashboard has no such page; check the address".into());
    Asked::new(app, request).0.fail("", &problem)
}

pub(super) async fn download(State(app): State<Arc<App>>, request: Request) -> Response {
    let (asked, _) = Asked::new(app, request);
    let query = asked.query();
    match asked.app.run(|app| pages::download(app, &query?)).await {
        Ok((file_name, bytes)) => {
            let headers = [
                (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
                (
                    header::CONTENT_DISPOSITION,
                    format!("attachment; filename=\"{file_name}\""),
                ),
            ];
            (headers, bytes).into_response()
        }
        Err(problem) => asked.fail("jobs", &problem),
    }
}

pub(super) async fn act(State(app): State<Arc<App>>, request: Request) -> Response {
    let (asked, body) = Asked::new(app, request);
    let outcome = async {
        let (form, visitor) = (read_form(body).await?, asked.visitor.clone());
        let take = move |app: &Arc<App>| actions::take(app, &visitor, &form);
        asked.app.run(take).await
    };
    match outcome.await {
        Ok(Outcome { flash, next }) => {
            let cookie = flash.map(|flash| (header::SET_COOKIE, flash.cookie()));
            (AppendHeaders(cookie), Redirect::to(&next.to_string())).into_response()
        }
        Err(problem) => asked.fail("", &problem),
    }
}

async fn read_form(body: Body) -> Result<Params, Problem> {
    let too_large = Problem::TooLarge(params::MOST_BYTES);
    if body.size_hint().lower() > params::MOST_BYTES as u64 {
        return Err(too_large);
    }
    let bytes = tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, params::MOST_BYTES)).await;
    let bytes = bytes.map_err(|_| Problem::SlowBody(BODY_TIMEOUT))?;
    Params::parse(&bytes.map_err(|_| too_large)?)
}
