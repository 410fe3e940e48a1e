//! The manual: the tour runs as written, and every link resolves.

use std::path::{Path, PathBuf};

use crate::harness::*;

fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .to_owned()
}

fn extract_code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0)
        .collect()
}

#[test]
fn the_tour_prints_its_documented_output() {
    let home = Home::new();
    let page =
        std::fs::read_to_string(get_repository_root().join("docs/getting-started.md")).unwrap();
    let path = format!(
        "{}:{}",
        Path::new(ARA_BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let script = extract_code_blocks(&page, "sh").concat();
    let stdout = run_command(
        home.build_command("sh")
            .args(["-ec", &script])
            .env("PATH", path)
            .current_dir(get_repository_root()),
    )
    .expect_success();
    assert_contains_in_order(&stdout, extract_code_blocks(&page, "text").concat().lines());
    let mut actual = read_tree(&home.user_dir.join("yard"));
    let mut original = read_tree(&get_repository_root().join("examples/yard"));
    assert_ne!(
        actual.remove(Path::new("todo.txt")),
        original.remove(Path::new("todo.txt"))
    );
    assert!(
        actual
            .iter()
            .map(|(path, file)| (path, &file.1))
            .eq(original.iter().map(|(path, file)| (path, &file.1)))
    );
    assert!(!home.user_dir.join("outside.txt").exists());
}

#[test]
fn every_relative_link_resolves_to_a_file() {
    let docs = get_repository_root().join("docs");
    let pages = read_tree(&docs)
        .into_keys()
        .map(|page| docs.join(page))
        .filter(|page| page.extension().is_some_and(|extension| extension == "md"));
    for page in
        pages.chain(["README.md", "CONTRIBUTING.md"].map(|page| get_repository_root().join(page)))
    {
        for link in std::fs::read_to_string(&page)
            .unwrap()
            .split("](")
            .skip(1)
            .map(|rest| rest.split([')', '#']).next().unwrap())
        {
            assert!(
                link.contains("://") || page.parent().unwrap().join(link).exists(),
                "{} links to {link}",
                page.display()
            );
        }
    }
}
