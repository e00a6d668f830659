//! The files that are compiled in.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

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

pub(super) async fn serve(Path(file): Path<String>) -> Response {
    let Some((_, media_type, text)) = FILES.into_iter().find(|(name, ..)| *name == file) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CACHE_CONTROL, "private, max-age=86400"),
    ];
    (headers, text).into_response()
}
