//! From a request to a page or an action, and back.

pub(crate) mod access;
mod assets;
mod flash;
mod guard;
mod handlers;
mod link;
mod origin;
mod params;
mod problem;
mod visit;

use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Router, middleware};

pub(crate) use self::flash::Flash;
pub(crate) use self::link::Link;
pub(crate) use self::params::{Params, missing};
pub(crate) use self::problem::Problem;
pub(crate) use self::visit::Visit;
use crate::app::App;
use crate::pages::ROUTES;

/// Every page is one segment deep, so that relative links work wherever the router is mounted.
pub(crate) fn router(app: Arc<App>) -> Router {
    let mut router = assets::routes()
        .route("/", get(handlers::front_page))
        .route("/download", get(handlers::download))
        .route("/actions", post(handlers::act));
    for route in ROUTES {
        let show = move |app, request| handlers::page(route, app, request);
        router = router.route(&format!("/{}", route.path), get(show));
    }
    router
        // Unlike a fallback, this is kept however the router is nested.
        .route("/{*other}", get(handlers::unknown_page))
        .layer(middleware::from_fn_with_state(
            Arc::clone(&app),
            guard::check,
        ))
        .with_state(app)
}
