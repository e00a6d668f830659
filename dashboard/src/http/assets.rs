//! The files that are compiled in.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::Router;
use axum::http::header;
use axum::routing::get;

const FILES: [(&str, &str, &str); 3] = [
    (
        "style.css",
        "text/css; charset=utf-8",
        concat!(
            include_str!("../../assets/theme.css"),
            include_str!("../../assets/layout.css"),
            include_str!("../../assets/parts.css"),
        ),
    ),
    (
        "script.js",
        "text/javascript; charset=utf-8",
        include_str!("../../assets/script.js"),
    ),
    (
        "icon.svg",
        "image/svg+xml",
        include_str!("../../assets/icon.svg"),
    ),
];

/// It is in each asset's URL, so that browsers can keep them until a release changes one.
pub(super) static VERSION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    hasher.finish()
});

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for (name, media_type, text) in FILES {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CACHE_CONTROL, "private, max-age=86400"),
        ];
        router = router.route(&format!("/assets/{name}"), get((headers, text)));
    }
    router
}
