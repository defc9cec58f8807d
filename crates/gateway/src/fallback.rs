//! The path of a request whose route has answers of its own, a standby, or a limit on the answer's time.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode, Version, header};
use wakeline_model::{Fallbacks, StaticResponse};

use crate::body::Outgoing;
use crate::downstream::RequestContext;
use crate::service::{Admission, Arrival};
use crate::stats::RequestSummary;
use crate::{Dialer, OverloadPredicate, Rejection, ResponseBody, Service, headers, proxy, router};

/// Tells a standby why it is asked. One that leads back here is not asked again.
const STANDBY_HEADER: HeaderName = HeaderName::from_static("wakeline-standby");

type Outcome = Result<Response<ResponseBody>, Rejection>;

pub(crate) async fn forward(
    context: &RequestContext<'_>,
    service: &Arc<Service>,
    fallbacks: &Fallbacks,
    mut request: Outgoing,
    turned_away: OverloadPredicate,
) -> Outcome {
    let own =
        |answer: &StaticResponse, request: &Request<_>| Ok(canned(answer, request.uri().path()));
    let arrival =
        match fallbacks.static_routes.iter().find(|route| router::fits(&route.rule, &request)) {
            Some(fixed) => match (!fixed.always).then(|| service.admit_quiet()).flatten() {
                None => return own(&fixed.answer, &request),
                permit => Ok(Arrival::Quiet(permit)),
            },
            None => service.arrive(Some(RequestSummary::of(&request))),
        };
    let placeholder = fallbacks.placeholder.as_ref().filter(|_| !service.is_serving());
    let arrival = match (arrival, placeholder) {
        (Ok(Arrival::Counted(_, Admission::Held(_))) | Err(_), Some(placeholder)) => {
            return own(placeholder, &request);
        }
        (Ok(Arrival::Counted(ticket, Admission::Held(waiting))), None) => {
            let permit =
                proxy::wait(service, waiting, &request, context.unwatched(), &context.log_guard)
                    .await;
            permit.map(|permit| Arrival::Counted(ticket, Admission::Now(permit)))
        }
        (arrival, _) => arrival,
    };
    let sent = request.body_mut().sent();
    let exchange = async {
        use Rejection::{CannotStart, HoldTimeout, Paused, QueueFull, RolloutFailed};
        match (arrival, &fallbacks.overflow, &fallbacks.standby) {
            (Ok(arrival), ..) => {
                proxy::pass_on(context, service, arrival, request, turned_away).await
            }
            (Err(QueueFull), Some(overflow), _) => own(overflow, &request),
            (Err(why @ (HoldTimeout | CannotStart | RolloutFailed | Paused)), _, Some(standby)) => {
                stand_in(context, standby, request, why).await
            }
            (Err(why), ..) => Err(why),
        }
    };
    match fallbacks.answer_timeout {
        Some(limit) => {
            let overdue = async {
                sent.await;
                tokio::time::sleep(limit).await;
            };
            tokio::select! {
                outcome = exchange => outcome,
                () = overdue => Err(Rejection::AnswerTimeout),
            }
        }
        None => exchange.await,
    }
}

/// `why` stands if the standby cannot be sent the request either.
async fn stand_in(
    context: &RequestContext<'_>,
    standby: &str,
    mut request: Outgoing,
    why: Rejection,
) -> Outcome {
    let is_upgrade = headers::prepare(&mut request, context);
    let is_looping = request
        .headers_mut()
        .insert(STANDBY_HEADER, HeaderValue::from_static(why.code()))
        .is_some();
    if is_upgrade || is_looping {
        return Err(why);
    }
    let mut request = *request;
    let dialer = Dialer::default();
    let answered = if request.extensions().get::<headers::Grpc>().is_some() {
        headers::into_http2(&mut request, false).ok_or(why)?;
        dialer.http2(standby).await.map_err(|_| why)?.sender.send_request(request).await
    } else {
        dialer.http1(standby, None).await.map_err(|_| why)?.sender.send_request(request).await
    };
    let mut response = answered.map_err(|_| Rejection::InstanceBroke)?;
    *response.version_mut() = Version::HTTP_11;
    headers::strip_hop_by_hop(response.headers_mut());
    Ok(response.map(ResponseBody::streamed))
}

fn canned(answer: &StaticResponse, path: &str) -> Response<ResponseBody> {
    let name = path.strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let file = answer.files.get(name);
    let body = file.map_or(&*answer.body, String::as_str);
    let mut response = Response::new(Bytes::copy_from_slice(body.as_bytes()).into());
    *response.status_mut() = StatusCode::from_u16(answer.status).unwrap_or_default();
    let written = answer.headers.iter().filter_map(|(name, value)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    });
    let headers = response.headers_mut();
    headers.extend(written);
    // Where the answer ends is not for a definition to say.
    headers::detach(headers);
    if let Some(usual) = file.and(StaticResponse::content_type(name)) {
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static(usual));
    }
    response
}
