//! Token usage: totals, the budget check, and formatting.

use ara_proto::method::run::{Budget, Usage};
use ara_proto::{Code, Error, Result};

/// Returns the sum of `total` and `increment`. The sum has a cost if either operand has one.
pub fn add_usage(total: Usage, increment: &Usage) -> Usage {
    Usage {
        input_tokens: total.input_tokens + increment.input_tokens,
        output_tokens: total.output_tokens + increment.output_tokens,
        cache_read_tokens: total.cache_read_tokens + increment.cache_read_tokens,
        cache_write_tokens: total.cache_write_tokens + increment.cache_write_tokens,
        cost: match (total.cost, increment.cost) {
            (Some(total_cost), Some(added_cost)) => Some(total_cost + added_cost),
            (total_cost, added_cost) => total_cost.or(added_cost),
        },
        estimated: total.estimated || increment.estimated,
    }
}

/// Counts the tokens that budgets and caps limit, which excludes cache reads.
pub fn count_metered_tokens(usage: &Usage) -> u64 {
    (usage.input_tokens + usage.output_tokens).saturating_sub(usage.cache_read_tokens)
}

/// Fails with `BudgetSpent` if `usage` has reached a limit in `budget`. Cache reads are not counted
/// toward the token limit.
pub fn check_budget(usage: &Usage, budget: &Budget) -> Result<()> {
    let build_error = |amount: String| {
        Error::new(
            Code::BudgetSpent,
            format!("the run has spent its budget: {amount}"),
        )
    };
    let tokens = count_metered_tokens(usage);
    if let Some(limit) = budget.tokens
        && tokens >= limit
    {
        return Err(build_error(format!("{tokens} of {limit} tokens")));
    }
    if let Some(limit) = budget.cost
        && let Some(cost) = usage.cost
        && cost >= limit
    {
        return Err(build_error(format!("{cost:.4} of {limit}")));
    }
    Ok(())
}

/// Checks that each limit in `budget` is positive. `prefix` is the path of its parameters.
pub fn check_limits_are_positive(budget: &Budget, prefix: &str) -> Result<()> {
    let (name, value) = match *budget {
        Budget {
            tokens: Some(0), ..
        } => ("tokens", 0.0),
        Budget {
            cost: Some(cost), ..
        } if cost <= 0.0 => ("cost", cost),
        _ => return Ok(()),
    };
    let message = format!("`{prefix}{name}` must be greater than 0, got {value}");
    Err(Error::new(Code::BadArguments, message).at_parameter(format!("{prefix}{name}")))
}

/// Formats `usage` for display, such as `1200 tokens, $0.02`.
pub fn format_usage(usage: &Usage) -> String {
    let prefix = if usage.estimated { "about " } else { "" };
    let tokens = usage.input_tokens + usage.output_tokens;
    let Some(cost) = usage.cost else {
        return format!("{prefix}{tokens} tokens");
    };
    let precision = if 0.0 < cost && cost < 0.01 { 4 } else { 2 };
    format!("{prefix}{tokens} tokens, ${cost:.precision$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const USAGE: Usage = Usage {
        input_tokens: 1000,
        output_tokens: 200,
        cache_read_tokens: 900,
        cache_write_tokens: 0,
        cost: Some(0.004),
        estimated: false,
    };

    #[test]
    fn cache_reads_do_not_count_toward_the_token_limit() {
        check_budget(
            &USAGE,
            &Budget {
                tokens: Some(301),
                cost: None,
            },
        )
        .unwrap();
    }

    #[test]
    fn reaching_either_limit_spends_the_budget() {
        for (tokens, cost) in [(Some(300), None), (None, Some(0.004))] {
            let error = check_budget(&USAGE, &Budget { tokens, cost }).unwrap_err();
            assert_eq!(error.code, Code::BudgetSpent);
        }
    }

    #[test]
    fn cost_below_one_cent_is_formatted_with_four_decimals() {
        assert_eq!(format_usage(&USAGE), "1200 tokens, $0.0040");
    }
}
