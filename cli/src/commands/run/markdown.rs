//! Renders Markdown for a terminal, one line at a time, so that a response can be shown as it arrives.

use anstyle::Style;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::output::{CYAN, DIM, escape_control, paint};

#[derive(Default)]
pub struct MarkdownRenderer {
    /// The fence that opened the current code block.
    fence: Option<String>,
}

impl MarkdownRenderer {
    pub fn render_line(&mut self, line: &str) -> String {
        let content = line.trim_start();
        let fence_length = content.len() - content.trim_start_matches(['`', '~']).len();
        let (fence, rest) = content.split_at(fence_length);
        match &self.fence {
            Some(opening) if fence.starts_with(opening.as_str()) && rest.trim().is_empty() => {
                self.fence = None
            }
            Some(_) => return paint(CYAN, escape_control(line)),
            None if fence_length >= 3 && !rest.contains('`') => self.fence = Some(fence.to_owned()),
            None => {
                return escape_control(&line[..line.len() - content.len()])
                    + &render_inline(content);
            }
        }
        paint(DIM, escape_control(line))
    }
}

/// Renders a line that is outside any code block, and has no indentation.
fn render_inline(line: &str) -> String {
    let mut rendered = String::new();
    let mut styles = Vec::new();
    let mut link_urls = Vec::new();
    let mut item_marker = String::new();
    for event in Parser::new_ext(line, Options::ENABLE_STRIKETHROUGH) {
        let style: Style = styles.last().copied().unwrap_or_default();
        match event {
            Event::Start(tag) => styles.push(match tag {
                Tag::Heading { .. } => style.bold().underline(),
                Tag::Strong => style.bold(),
                Tag::Emphasis => style.italic(),
                Tag::Strikethrough => style.strikethrough(),
                Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                    link_urls.push(dest_url);
                    style.underline()
                }
                Tag::List(first_number) => {
                    item_marker =
                        first_number.map_or("• ".to_owned(), |number| format!("{number}. "));
                    style
                }
                Tag::Item => {
                    rendered += &item_marker;
                    style
                }
                Tag::BlockQuote(_) => {
                    rendered += &paint(DIM, "│ ");
                    style
                }
                _ => style,
            }),
            Event::End(tag) => {
                styles.pop();
                if matches!(tag, TagEnd::Link | TagEnd::Image)
                    && let Some(url) = link_urls.pop()
                {
                    rendered += &format!(" ({})", escape_control(&url));
                }
            }
            // Escaped after parsing, because an entity such as `&#27;` decodes to a control character.
            Event::Code(code) => rendered += &paint(CYAN, escape_control(&code)),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                rendered += &paint(style, escape_control(&text))
            }
            Event::Rule => rendered += &paint(DIM, "────────"),
            _ => {}
        }
    }
    // A link definition, for one, has no events.
    if rendered.is_empty() {
        escape_control(line)
    } else {
        rendered
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::BOLD;

    fn render_unstyled(text: &str) -> Vec<String> {
        let mut renderer = MarkdownRenderer::default();
        text.lines()
            .map(|line| anstream::adapter::strip_str(&renderer.render_line(line)).to_string())
            .collect()
    }

    #[test]
    fn markup_is_replaced_outside_code_blocks() {
        let text = "## Title\n  - a `b` [c](d)\n2. e_f_g\n```sh\n# **kept**\n```\n**x**";
        let expected = [
            "Title",
            "  • a b c (d)",
            "2. e_f_g",
            "```sh",
            "# **kept**",
            "```",
            "x",
        ];
        assert_eq!(render_unstyled(text), expected);
        assert_eq!(render_inline("**x**"), paint(BOLD, "x"));
    }

    #[test]
    fn control_characters_never_reach_the_terminal() {
        assert_eq!(
            render_inline("a\u{1b}[2J &#27;[2J")
                .matches('\u{1b}')
                .count(),
            0
        );
    }
}
