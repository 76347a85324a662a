//! An axum service that answers a duplicate order with 409 Conflict.
//!
//! `cargo run --example duplicate_order` prints a command that submits one order twice.

use std::time::Duration;

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use distributelock::{Backend, ErrorKind, Locker, Settings, lockable};

/// `min_hold` also refuses a second click that arrives after the first one has been served.
#[lockable(
    locker = locker,
    key = "order.create",
    fields(user, product),
    min_hold = "10s",
    message = "already submitted"
)]
async fn create_order(
    State(locker): State<Locker>,
    Path((user, product)): Path<(String, u64)>,
) -> Result<(StatusCode, String), AppError> {
    tokio::time::sleep(Duration::from_millis(100)).await; // Save the order.
    Ok((StatusCode::CREATED, format!("{user} ordered product {product}")))
}

struct AppError(distributelock::Error);

impl From<distributelock::Error> for AppError {
    fn from(error: distributelock::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        match self.0.kind() {
            ErrorKind::Busy => (StatusCode::CONFLICT, self.0.message().to_owned()).into_response(),
            ErrorKind::InvalidKey => StatusCode::BAD_REQUEST.into_response(),
            _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut settings = Settings::load()?;
    settings.backend.get_or_insert(Backend::Memory); // Enough for a single instance.
    let app = Router::new()
        .route("/orders/{user}/{product}", post(create_order))
        .with_state(distributelock::connect(&settings).await?);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/orders/ann/42", listener.local_addr()?);
    println!(r"curl -X POST -w ' %{{http_code}}\n' {url} {url}");
    Ok(axum::serve(listener, app).await?)
}
