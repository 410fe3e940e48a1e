//! Token estimates and costs, and the detection of a prompt that the server truncated.

use ara_proto::method::run::{Prices, Usage};

use super::{Cause, Prompt, ProviderError};
use crate::brain::transcript::{BYTES_PER_TOKEN, Message};

/// No tokenizer averages more characters per token than this, once repeated ones are collapsed.
const MAX_CHARS_PER_TOKEN: u64 = 7;
/// The fewest tokens that a truncated prompt is left with: half of Ollama's smallest default context.
const MIN_TRUNCATED_TOKENS: u64 = 2000;

/// Completes the counts that a provider omitted. Counting them as zero would let a run continue
/// without ever exhausting its budget.
pub fn estimate_usage(reported: Usage, prompt: &Prompt, output_bytes: usize) -> Usage {
    let input_tokens = match reported.input_tokens {
        0 => prompt.estimate_tokens(),
        input_tokens => input_tokens,
    };
    Usage {
        input_tokens,
        output_tokens: reported
            .output_tokens
            .max((output_bytes as u64).div_ceil(BYTES_PER_TOKEN)),
        estimated: true,
        ..reported
    }
}

/// Computes the cost of `usage` in dollars, from `prices` per million tokens.
pub fn compute_cost(usage: &Usage, prices: &Prices) -> f64 {
    let cached_tokens = usage.cache_read_tokens + usage.cache_write_tokens;
    let priced_tokens = [
        (
            usage.input_tokens.saturating_sub(cached_tokens),
            prices.input,
        ),
        (
            usage.cache_read_tokens,
            prices.cache_read.unwrap_or(prices.input),
        ),
        (
            usage.cache_write_tokens,
            prices.cache_write.unwrap_or(prices.input),
        ),
        (usage.output_tokens, prices.output),
    ];
    priced_tokens
        .into_iter()
        .map(|(token_count, price)| token_count as f64 * price / 1e6)
        .sum()
}

/// Fails if `input_tokens` is too few for `prompt`. A server that `is_known_to_truncate` must also
/// report more tokens after a tool call than before it.
pub fn check_prompt_was_read(
    prompt: &Prompt,
    input_tokens: u64,
    is_known_to_truncate: bool,
) -> Result<(), ProviderError> {
    let mut texts = vec![prompt.system.to_owned(), prompt.format_tools()];
    texts.extend(
        prompt
            .messages
            .iter()
            .flat_map(Message::list_texts)
            .map(str::to_owned),
    );
    let min_tokens = texts
        .iter()
        .map(|text| count_character_runs(text))
        .sum::<u64>()
        / MAX_CHARS_PER_TOKEN;
    let is_too_few =
        input_tokens < min_tokens && (is_known_to_truncate || input_tokens >= MIN_TRUNCATED_TOKENS);

    // After a user's message, a chat template may drop earlier reasoning, so the count may fall.
    let mut earlier_messages = prompt.messages.iter().rev();
    let has_not_grown =
        match earlier_messages.find(|message| !matches!(message, Message::ToolResult(_))) {
            Some(Message::Model(turn))
                if turn.model == prompt.model_identity && !turn.usage.estimated =>
            {
                input_tokens >= MIN_TRUNCATED_TOKENS && input_tokens <= turn.usage.input_tokens
            }
            _ => false,
        };
    if is_too_few || (is_known_to_truncate && has_not_grown) {
        let message = format!(
            "the server read only {input_tokens} tokens of a prompt of about {}, and dropped the rest",
            prompt.estimate_tokens()
        );
        return Err(ProviderError::new(Cause::SilentTruncation, message));
    }
    Ok(())
}

/// Counts characters, with each run of equal ones as one, since indentation and rulers are few tokens.
fn count_character_runs(text: &str) -> u64 {
    let pairs = text.chars().zip(text.chars().skip(1));
    pairs.filter(|(previous, next)| previous != next).count() as u64
}
