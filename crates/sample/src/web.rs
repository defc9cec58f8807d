//! The paths that the sample app answers.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;
use wakeline_model::parse_duration;

use crate::App;

pub(crate) type Answer = Response<UnsyncBoxBody<Bytes, hyper::Error>>;

pub(crate) async fn serve(app: &Arc<App>) -> anyhow::Result<()> {
    let port = app.options.port;
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket
        .bind((app.options.host, port).into())
        .with_context(|| format!("cannot listen on port {port}"))?;
    let listener = socket.listen(4096)?;
    let warm_at = Instant::now() + app.options.warm_up;
    println!("listening on port {port}");
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let app = Arc::clone(app);
        if app.options.count_bytes {
            tokio::spawn(count_bytes(stream));
            continue;
        }
        tokio::spawn(async move {
            let service = service_fn(|request| {
                let app = Arc::clone(&app);
                async move { Ok::<_, Infallible>(answer(&app, warm_at, request).await) }
            });
            let mut start = [0; 3];
            if stream.peek(&mut start).await.is_ok() && start == *b"PRI" {
                return http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
            http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades()
                .await
        });
    }
}

async fn count_bytes(mut stream: TcpStream) -> std::io::Result<()> {
    let count = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    stream.write_all(format!("{count}\n").as_bytes()).await
}

pub(crate) fn text(status: u16, text: impl Into<Bytes>) -> Answer {
    let mut response =
        Response::new(Full::new(text.into()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    response
}

async fn answer(app: &App, warm_at: Instant, mut request: Request<Incoming>) -> Answer {
    if Instant::now() < warm_at {
        return text(503, "warming up\n");
    }
    if let Some(id) = request.headers().get("x-call-id").and_then(|id| id.to_str().ok())
        && let Err(error) = app.note("call", id)
    {
        return text(500, error.to_string());
    }
    match &app.watchdog {
        _ if request.uri().path() == "/_/health" => return text(200, "OK"),
        Some(watchdog) => return watchdog.answer(request).await,
        None => {}
    }
    if let Some(protocol) = request.headers().get(header::UPGRADE).cloned() {
        let upgraded = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(upgraded.await.ok()?));
            tokio::io::copy(&mut from, &mut to).await.ok()
        });
        let mut response = text(101, String::new());
        response.headers_mut().extend([
            (header::UPGRADE, protocol),
            (header::CONNECTION, HeaderValue::from_static("upgrade")),
        ]);
        return response;
    }

    let uri = request.uri().clone();
    let query: Vec<_> =
        form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let given = |name| query.iter().find(|(key, _)| key == name).map(|(_, value)| &**value);
    let duration = |name| given(name).and_then(|text| parse_duration(text).ok());
    let number = |name| given(name).and_then(|text| text.parse::<u16>().ok());
    let delay = duration("delay").unwrap_or(app.options.delay);
    let lasting = duration("for").unwrap_or(Duration::from_secs(1));
    let mut status = number("status").unwrap_or(200);
    match uri.path() {
        path if path.starts_with("/sample.Echo/") => return crate::grpc::answer(request).await,
        "/bytes" => {
            static BLOCK: LazyLock<Bytes> = LazyLock::new(|| vec![b'x'; 1 << 20].into());
            return text(
                200,
                BLOCK.slice(..BLOCK.len().min(usize::from(number("kib").unwrap_or(1)) << 10)),
            );
        }
        "/echo" => return Response::new(request.into_body().boxed_unsync()),
        "/headers" => {
            let line = |(name, value): (_, &HeaderValue)| {
                format!("{name}: {}\n", value.to_str().unwrap_or("?"))
            };
            let first = given("line").map(|_| {
                format!("{} {} {:?}\n", request.method(), request.uri(), request.version())
            });
            return text(
                200,
                first.into_iter().chain(request.headers().iter().map(line)).collect::<String>(),
            );
        }
        "/drip" => {
            let is_events = request
                .headers()
                .get(header::ACCEPT)
                .is_some_and(|accepted| accepted == "text/event-stream");
            let drops =
                stream::iter(0..number("count").unwrap_or(3)).then(move |index| async move {
                    sleep(if index == 0 { Duration::ZERO } else { delay }).await;
                    Ok(Frame::data(Bytes::from(if is_events {
                        format!("data: {index}\n\n")
                    } else {
                        format!("drop {index}\n")
                    })))
                });
            return Response::new(StreamBody::new(drops).boxed_unsync());
        }
        "/burn" => crate::burn(lasting),
        "/hold" => {
            // Written to, so that it is resident.
            let memory = vec![1_u8; usize::from(number("mib").unwrap_or(64).min(4096)) << 20];
            tokio::spawn(async move {
                sleep(lasting).await;
                drop(std::hint::black_box(memory));
            });
        }
        "/crash" => std::process::exit(1),
        "/busy" if !app.is_busy() => status = 404,
        "/busy" | "/healthz" => {}
        _ if delay.is_zero() => {}
        _ => sleep(delay).await,
    }
    let mut answer =
        text(status, format!("Hello from {} (pid {})\n", app.options.name, std::process::id()));
    answer
        .headers_mut()
        .extend(given("location").and_then(|url| Some((header::LOCATION, url.parse().ok()?))));
    answer
}
