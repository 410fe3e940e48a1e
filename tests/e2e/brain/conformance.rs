//! Runs against a stand-in for each provider.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::stand_in::StandIn;
use super::stand_in::profiles::{CONTEXT_TOKENS, Profile, Reasoning, get_profile, list_profiles};
use super::stand_in::streams::Turn;
use crate::harness::*;

const STEP_COUNT: usize = 30;
const OUTAGE_STEP: usize = 8;
const OUTAGE: Duration = Duration::from_secs(90);
const STEERING_MESSAGE: &str = "Also mind the tabs";

/// Returns the number of the next step, from the last one that a request's `body` mentions.
fn get_next_step(body: &str) -> usize {
    let numbers = body
        .split("<step ")
        .skip(1)
        .filter_map(|rest| rest.split_once('>')?.0.parse::<usize>().ok());
    numbers.max().map_or(0, |step| step + 1)
}

fn script_turn(name: &str, body: &str) -> Turn {
    let step = get_next_step(body);
    if body.contains("Summarize this coding session") {
        return Turn {
            text: format!("Reached <step {}>.", step - 1),
            calls: Vec::new(),
        };
    }
    let read = |path: &str| ("file_read", json!({"path": path}));
    let calls = match step {
        1 => vec![(
            "session_request",
            json!({"scopes": ["edit:code"], "why": "To save my work"}),
        )],
        2 => vec![read("plot.gif"), ("file_list", json!({}))],
        3 | 9 | 29 => {
            let args = json!({"path": format!("{name}/{step}.txt"), "content": "x"});
            vec![("ara_call", json!({"name": "file_write", "args": args}))]
        }
        STEP_COUNT => Vec::new(),
        _ => vec![read("notes.txt")],
    };
    Turn {
        text: format!("<step {step}>"),
        calls,
    }
}

fn start_with_files() -> Ara {
    let ara = Ara::start();
    ara.write_file(
        "plot.gif",
        [b"GIF89a\x10\0\x10\0".as_slice(), &[0; 45_000]].concat(),
    );
    ara.write_file(
        "notes.txt",
        "The quick brown fox jumps over the lazy dog.\n".repeat(80),
    );
    ara
}

struct Scenario {
    stand_in: Arc<StandIn>,
    outage_start: Arc<OnceLock<Instant>>,
    run: Value,
}

fn start_scenario(ara: &Ara, profile: Profile) -> Scenario {
    let name = profile.name;
    let outage_start = Arc::new(OnceLock::new());
    let shared_start = outage_start.clone();
    // The others report their context, or reject a prompt that exceeds it.
    let params = if profile.overflow.is_none() {
        json!({"context": CONTEXT_TOKENS})
    } else {
        json!({})
    };
    let stand_in = StandIn::start(&ara.hub, profile, params, move |body| {
        let is_down = get_next_step(body) == OUTAGE_STEP
            && shared_start.get_or_init(Instant::now).elapsed() < OUTAGE;
        (!is_down).then(|| script_turn(name, body))
    });
    let run = ara.hub.api.call_ok(
        "run.start",
        json!({"prompt": "Work", "model": name, "scopes": ["read"]}),
    );
    Scenario {
        stand_in,
        outage_start,
        run,
    }
}

/// Asserts that each request extends the one before it, unless a compaction came between.
fn assert_requests_extend_each_other(name: &str, bodies: &[String]) {
    let is_summary_request = |body: &str| body.contains("Summarize this coding session");
    for [previous, next] in bodies.array_windows() {
        let is_standalone = is_summary_request(next) && !next.contains(r#""name":"file_read""#);
        let prefix = previous.trim_end_matches([']', '}']);
        assert!(
            next.starts_with(prefix) || is_summary_request(previous) || is_standalone,
            "{name}:\n{previous}\n{next}"
        );
    }
}

/// The providers share one Hub, so that their outages overlap.
#[test]
fn a_long_run_survives_a_grant_an_image_steering_compaction_an_outage_and_a_kill_on_each_provider()
{
    let mut ara = start_with_files();
    let scenarios: Vec<_> = list_profiles()
        .into_iter()
        .map(|profile| start_scenario(&ara, profile))
        .collect();
    for Scenario { run, .. } in &scenarios {
        ara.wait_for_run_state(run, "waitingForApproval");
        ara.device.run_ok(&["approve", expect_str(&run["session"])]);
    }
    for Scenario {
        run,
        outage_start,
        stand_in,
    } in &scenarios
    {
        wait_until_true(&format!("{} is down", stand_in.profile.name), || {
            outage_start.get().is_some()
        });
        let params = json!({"prompt": STEERING_MESSAGE, "session": run["session"]});
        assert_eq!(ara.hub.api.call_ok("run.start", params)["id"], run["id"]);
    }
    ara.hub.kill_and_restart();

    for Scenario {
        run,
        outage_start,
        stand_in,
    } in &scenarios
    {
        let profile = &stand_in.profile;
        let name = profile.name;
        std::thread::sleep(OUTAGE.saturating_sub(outage_start.get().unwrap().elapsed()));
        for step in OUTAGE_STEP..=STEP_COUNT {
            let get_step = || {
                stand_in
                    .get_last_body()
                    .map_or(0, |body| get_next_step(&body))
            };
            wait_until(
                &format!("{name} reaches step {step}"),
                get_step,
                |reached| *reached >= step,
            );
        }
        assert_eq!(
            ara.wait_for_run_state(run, "done")["answer"],
            "<step 30>",
            "{name}"
        );
        assert_eq!(read_tree(&ara.get_path(name)).len(), 3, "{name}");

        let bodies = stand_in.get_accepted_bodies();
        assert_requests_extend_each_other(name, &bodies);
        let find_body = |step| {
            bodies
                .iter()
                .find(|body| get_next_step(body) == step)
                .unwrap()
        };
        let accepts_images = !["deepseek", "llama-cpp"].contains(&name);
        assert_eq!(find_body(3).len() > 60_000, accepts_images, "{name}");
        assert_eq!(
            find_body(3).contains("signature-"),
            profile.reasoning != Reasoning::None,
            "{name}"
        );
        assert_eq!(
            find_body(OUTAGE_STEP).matches(STEERING_MESSAGE).count(),
            1,
            "{name}"
        );
        assert_contains_in_order(
            bodies.last().unwrap(),
            ["in summary", "recent steps", "lazy dog", STEERING_MESSAGE],
        );

        let rejections = stand_in.get_rejections();
        assert!(!rejections.contains(&profile.invalid_reasoning), "{name}");
        let has_overflowed = profile
            .overflow
            .as_ref()
            .is_some_and(|overflow| rejections.contains(overflow));
        assert_eq!(
            has_overflowed,
            profile.limits.is_none() && profile.overflow.is_some(),
            "{name}"
        );
        let events = ara.hub.api.call_ok("run.events", json!({"run": run["id"]}))["events"].take();
        assert!(
            pluck_field(&events, "type").contains(&&json!("wait")),
            "{name}"
        );
    }
}

#[test]
fn a_session_with_thinking_that_the_provider_rejects_continues_without_it() {
    let mut ara = start_with_files();
    ara.write_file("AGENTS.md", "Use tabs.");
    let stand_in = StandIn::start(&ara.hub, get_profile("anthropic"), json!({}), |_| {
        Some(Turn {
            text: "Done.".to_owned(),
            calls: Vec::new(),
        })
    });
    let run = ara.device.run_json(&["run", "Hello"]);
    // Like an upgrade from version 0.1, this changes what the stored thinking is bound to.
    ara.hub.kill();
    ara.hub.query_column(
        "UPDATE transcripts SET entry = replace(entry, 'Use tabs.', 'Use spaces.') RETURNING entry",
    );
    ara.hub.start_server();
    for prompt in ["Again", "Once more"] {
        let follow_up = ara.hub.api.call_ok(
            "run.start",
            json!({"prompt": prompt, "session": run["session"]}),
        );
        ara.wait_for_run_state(&follow_up, "done");
    }
    assert_eq!(
        stand_in.get_rejections(),
        std::slice::from_ref(&stand_in.profile.invalid_reasoning)
    );
    assert_eq!(
        stand_in.get_accepted_bodies()[2]
            .matches("signature-")
            .count(),
        1
    );
}

#[test]
fn a_session_can_move_to_a_provider_that_requires_reasoning_in_each_turn() {
    let ara = start_with_files();
    let mut session = Value::Null;
    for (index, name) in ["anthropic", "gemini", "deepseek"].into_iter().enumerate() {
        StandIn::start(&ara.hub, get_profile(name), json!({}), move |body| {
            let step = get_next_step(body);
            let calls = if step == 2 * index {
                vec![("file_list", json!({}))]
            } else {
                Vec::new()
            };
            Some(Turn {
                text: format!("<step {step}>"),
                calls,
            })
        });
        let run = ara.hub.api.call_ok(
            "run.start",
            json!({"prompt": "Go", "model": name, "session": session}),
        );
        session = ara.wait_for_run_state(&run, "done")["session"].take();
    }
}

#[test]
fn a_prompt_that_ollama_truncates_fails_the_run() {
    let ara = start_with_files();
    StandIn::start(&ara.hub, get_profile("ollama"), json!({}), |_| {
        Some(Turn {
            text: String::new(),
            calls: vec![("file_read", json!({"path": "notes.txt"}))],
        })
    });
    let error = ara.device.run_error(&["run", "Work"]);
    assert!(
        error.hint.to_string().contains("OLLAMA_CONTEXT_LENGTH"),
        "{error}"
    );
}
