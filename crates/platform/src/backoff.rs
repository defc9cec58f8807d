//! The pause between attempts at something that keeps failing.

use std::time::Duration;

/// An exponential backoff. Each pause is up to twice as long as the last. A random part of up to a
/// quarter is taken off, so that clients which failed together do not all try again together.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { first, max, next: first }
    }

    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = delay.saturating_mul(2).min(self.max);
        delay.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Goes back to the first pause, as is due after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_bound_and_begin_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        for _ in 0..2 {
            for max in [1.0, 2.0, 4.0, 5.0, 5.0] {
                let delay = backoff.next_delay().as_secs_f64();
                assert!((max * 0.75..=max).contains(&delay), "{delay} for {max}");
            }
            backoff.reset();
        }
    }
}
