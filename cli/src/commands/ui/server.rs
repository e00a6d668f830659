//! An HTTP server in which a client that says nothing cannot hold a connection for long.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::output::say;

const MOST_CONNECTIONS: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);
/// After this a connection is asked to close. After as long again it is closed, read or not.
const CONNECTION_LIFE: Duration = Duration::from_secs(600);
/// How long a transaction that is under way may take at the end.
const GRACE: Duration = Duration::from_secs(2);

/// Returns at SIGINT or SIGTERM.
pub(super) fn serve(listener: std::net::TcpListener, router: Router) -> Result<()> {
    listener.set_nonblocking(true)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build()?;
    let served = runtime.block_on(async {
        let (listener, signal) = (TcpListener::from_std(listener)?, ending_signal()?);
        say(format!("listening on http://{}/", listener.local_addr()?))?;
        tokio::select! {
            () = signal => Ok(()),
            result = accept(listener, router) => result,
        }
    });
    runtime.shutdown_timeout(GRACE);
    served
}

async fn accept(listener: TcpListener, router: Router) -> Result<()> {
    let connections = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        let permit = Arc::clone(&connections).acquire_owned().await?;
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(
                TokioIo::new(stream),
                TowerToHyperService::new(router.clone()),
            );
        tokio::spawn(async move {
            let (_permit, mut connection) = (permit, std::pin::pin!(connection));
            if tokio::time::timeout(CONNECTION_LIFE, &mut connection)
                .await
                .is_err()
            {
                connection.as_mut().graceful_shutdown();
                tokio::time::timeout(CONNECTION_LIFE, connection).await.ok();
            }
        });
    }
}

#[cfg(unix)]
fn ending_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn ending_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or(()) })
}
