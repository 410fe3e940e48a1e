//! A model's Markdown as HTML that loads nothing and runs nothing.

use maud::Html;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use url::Url;

/// Renders `source`. Raw HTML stays text, an image becomes a link, and only links to `http` and
/// `https` addresses are kept.
pub fn render_markdown(source: &str) -> Html {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    // For each open link or image, whether its start tag was kept.
    let mut open_links = Vec::new();
    let mut events = Vec::new();
    for event in Parser::new_ext(source, options) {
        let safe_event = match event {
            Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
            // The page has its own outline, which a model's headings must not extend.
            Event::Start(Tag::Heading { .. }) => Event::Html("<p class=\"heading\">".into()),
            Event::End(TagEnd::Heading(_)) => Event::Html("</p>".into()),
            // Alignment would be an inline style, which the content security policy forbids.
            Event::Start(Tag::Table(_)) => Event::Start(Tag::Table(Vec::new())),
            Event::Start(
                Tag::Link {
                    link_type,
                    dest_url,
                    title,
                    id,
                }
                | Tag::Image {
                    link_type,
                    dest_url,
                    title,
                    id,
                },
            ) => {
                let is_kept = is_web_url(&dest_url) && !open_links.contains(&true);
                open_links.push(is_kept);
                if !is_kept {
                    continue;
                }
                Event::Start(Tag::Link {
                    link_type,
                    dest_url,
                    title,
                    id,
                })
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                if open_links.pop() != Some(true) {
                    continue;
                }
                Event::End(TagEnd::Link)
            }
            other => other,
        };
        events.push(safe_event);
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    Html::from_already_escaped(html)
}

fn is_web_url(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

#[cfg(test)]
mod tests {
    use super::render_markdown;

    #[test]
    fn output_has_no_active_content() {
        let cases = [
            (
                "a <b onclick=x>b</b>",
                "<p>a &lt;b onclick=x&gt;b&lt;/b&gt;</p>",
            ),
            (
                "<script>x</script>",
                "<pre><code>&lt;script&gt;x&lt;/script&gt;</code></pre>",
            ),
            ("[a](javascript:x) [b](signin/x)", "<p>a b</p>"),
            (
                "![a](https://example.com/a)",
                r#"<p><a href="https://example.com/a">a</a></p>"#,
            ),
        ];
        for (source, expected) in cases {
            assert_eq!(render_markdown(source).into_string().trim(), expected);
        }
    }
}
