//! What each user's runs spend per day and per month, and the caps on that.

use ara_proto::method::run::{Budget, Model, Period, Spending, Usage};
use ara_proto::{Code, Error, Result, ResultExt, Timestamp, UserId};
use ara_store::{SpendingCap, SpendingTotal, Store};
use jiff::Span;
use jiff::tz::TimeZone;

use super::usage::count_metered_tokens;

pub const PERIODS: [Period; 2] = [Period::Day, Period::Month];
const MICRODOLLARS_PER_DOLLAR: f64 = 1e6;
/// Bounds the cost of one call, so that a day's total cannot overflow.
const MAX_MICRODOLLARS: u64 = 1 << 40;

pub async fn record_spending(
    store: &Store,
    user: &UserId,
    usage: &Usage,
    now: Timestamp,
) -> Result<()> {
    let microdollars = (usage.cost.unwrap_or(0.0) * MICRODOLLARS_PER_DOLLAR).round() as u64;
    let amount = SpendingTotal {
        tokens: count_metered_tokens(usage),
        microdollars: microdollars.min(MAX_MICRODOLLARS),
    };
    let (day, _) = compute_bounds(Period::Day, now)?;
    Ok(store.add_spending(user, day, amount).await?)
}

/// Returns what `user` has spent in the current `period`. `caps` are those that may apply to them.
pub async fn get_spending(
    store: &Store,
    user: &UserId,
    caps: &[SpendingCap],
    period: Period,
    now: Timestamp,
) -> Result<Spending> {
    let (start, resets_at) = compute_bounds(period, now)?;
    let total = store.sum_spending(user, start).await?;
    Ok(Spending {
        user: user.to_string(),
        period,
        tokens: total.tokens,
        cost: total.microdollars as f64 / MICRODOLLARS_PER_DOLLAR,
        cap: caps
            .iter()
            .find(|cap| cap.period == period)
            .map(|cap| cap.cap),
        resets_at,
    })
}

/// Fails with `SpendingCapReached` if `user` has reached a cap, or if `model` would evade one.
pub async fn check_spending_caps(
    store: &Store,
    user: &UserId,
    model: &Model,
    now: Timestamp,
) -> Result<()> {
    let caps = store.list_spending_caps(user).await?;
    if caps.is_empty() {
        return Ok(());
    }
    // The longer period comes first, since its reset is the one to wait for.
    for period in PERIODS.into_iter().rev() {
        let spending = get_spending(store, user, &caps, period, now).await?;
        let amount = match spending.cap.unwrap_or_default() {
            Budget {
                tokens: Some(cap), ..
            } if spending.tokens >= cap => format!("{} of {cap} tokens", spending.tokens),
            Budget {
                cost: Some(cap), ..
            } if spending.cost >= cap => format!("${:.4} of ${cap}", spending.cost),
            Budget { cost: Some(_), .. } if model.prices.is_none() => {
                let message = format!(
                    "your spending is capped in dollars, and the model `{}` has no prices",
                    model.id
                );
                return Err(Error::new(Code::SpendingCapReached, message)
                    .with_hint("Use another model, or ask an admin to add this one again with `--prices` (`0,0` if it is free)"));
            }
            _ => continue,
        };
        let reset = spending.resets_at.strftime("%F %R UTC");
        let message = format!(
            "your runs have reached their spending cap for the {period}: {amount}, until {reset}"
        );
        return Err(Error::new(Code::SpendingCapReached, message));
    }
    Ok(())
}

/// Returns the start of the `period` that contains `now`, and the start of the next, in UTC.
fn compute_bounds(period: Period, now: Timestamp) -> Result<(Timestamp, Timestamp)> {
    let today = now.to_zoned_datetime(TimeZone::UTC).date();
    let (first_day, length) = match period {
        Period::Day => (today, Span::new().days(1)),
        Period::Month => (today.first_of_month(), Span::new().months(1)),
    };
    let start = first_day
        .to_zoned_datetime(TimeZone::UTC)
        .with_code(Code::Internal, "the date is out of range")?;
    Ok((start.timestamp(), start.saturating_add(length).timestamp()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_follow_the_utc_calendar() {
        let now = "2028-02-29T23:59:59Z".parse().unwrap();
        for (period, expected_start) in [
            (Period::Day, "2028-02-29T00:00:00Z"),
            (Period::Month, "2028-02-01T00:00:00Z"),
        ] {
            let (start, end) = compute_bounds(period, now).unwrap();
            assert_eq!(
                [start.to_string(), end.to_string()],
                [expected_start, "2028-03-01T00:00:00Z"]
            );
        }
    }
}
