//! Accepts connections, and serves HTTP/1 or HTTP/2 on each.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};

use crate::app::App;
use crate::routes;

const BACKLOG: u32 = 4096;

pub(crate) async fn serve(app: &Arc<App>) -> anyhow::Result<()> {
    let port = app.options.port;
    let socket =
        if app.options.host.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket
        .bind((app.options.host, port).into())
        .with_context(|| format!("cannot listen on port {port}"))?;
    let listener = socket.listen(BACKLOG)?;
    let warm_at = Instant::now() + app.options.warm_up;
    println!("listening on port {port}");
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        if app.options.count_bytes {
            tokio::spawn(count_bytes(stream));
        } else {
            tokio::spawn(serve_http(Arc::clone(app), warm_at, stream));
        }
    }
}

async fn serve_http(app: Arc<App>, warm_at: Instant, stream: TcpStream) -> hyper::Result<()> {
    let service = service_fn(|request| {
        let app = Arc::clone(&app);
        async move { Ok::<_, Infallible>(routes::handle(&app, warm_at, request).await) }
    });
    let mut preface = [0; 3];
    let is_http2 = stream.peek(&mut preface).await.is_ok() && preface == *b"PRI";
    let stream = TokioIo::new(stream);
    if is_http2 {
        http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
    } else {
        http1::Builder::new().serve_connection(stream, service).with_upgrades().await
    }
}

async fn count_bytes(mut stream: TcpStream) -> std::io::Result<()> {
    let count = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    stream.write_all(format!("{count}\n").as_bytes()).await
}
