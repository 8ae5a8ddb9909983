//! Publishing folders and firing schedules.

use crate::harness::*;

const YEARLY: &str = "trigger: 'cron(0 0 1 1 *)'";

fn firings(cron: &str, from: &str, count: usize) -> Value {
    let errand = Errand::private();
    errand.skill(
        "tick",
        &format!("runner: store\ntrigger: cron(\"{cron}\")\ntimezone: Europe/Berlin"),
    );
    errand.json(&format!("schedule demo/tick --from {from} --count {count}"))
}

/// Returns once the schedulers have dealt with the downtime.
fn sleep_through(errand: &Errand, downtime: &str) {
    errand.pretend_downtime(downtime);
    errand.await_count("schedules WHERE fired_through < now() - interval '30 s'", 0);
}

#[test]
fn case_18_daylight_saving_neither_skips_nor_doubles_a_run() {
    assert_eq!(
        firings("15 2 * * *", "2027-03-27T12:00:00Z", 2),
        json!(["2027-03-28T01:00:00Z", "2027-03-29T00:15:00Z"])
    );
    assert_eq!(
        firings("15 2 * * *", "2027-10-30T12:00:00Z", 2),
        json!(["2027-10-31T00:15:00Z", "2027-11-01T01:15:00Z"])
    );
    assert_eq!(
        firings("30 2,14 * * *", "2027-03-27T20:00:00Z", 2),
        json!(["2027-03-28T01:00:00Z", "2027-03-28T12:30:00Z"])
    );
    for day in ["2027-03-28", "2027-10-31"] {
        let expected: Vec<_> =
            (1..=12).map(|n| format!("{day}T{:02}:{:02}:00Z", n / 4, n % 4 * 15)).collect();
        assert_eq!(firings("*/15 * * * *", &format!("{day}T00:00:00Z"), 12), json!(expected));
    }
}

#[test]
fn case_19_day_of_month_and_weekday_combine_as_in_classic_cron() {
    assert_eq!(
        firings("0 7 */2 * 1", "2027-01-01", 3),
        json!(["2027-01-11T06:00:00Z", "2027-01-25T06:00:00Z", "2027-02-01T06:00:00Z"])
    );
    assert_eq!(
        firings("0 7 2 jan MON", "2027-01-01", 2),
        json!(["2027-01-02T06:00:00Z", "2027-01-04T06:00:00Z"])
    );
    let errand = Errand::private();
    errand.skill("tick", "{ runner: store, trigger: 'cron(0 7 */2 * 1)' }");
    assert_has(errand.cli("validate demo").exits(0).stdout, "next at Mon ");
}

#[test]
fn case_20_two_schedulers_fire_a_tick_once_and_never_after_deletion() {
    let errand = Errand::new();
    let ids: Vec<String> = (0..10).map(|n| format!("tick{n}")).collect();
    ids.iter().for_each(|id| errand.skill(id, "{ runner: store, trigger: 'cron(* * * * *)' }"));
    let other = errand.elsewhere();
    let _processes = [errand.start("scheduler"), other.start("scheduler"), other.start("worker")];
    // The same tick comes due again and again, for whichever scheduler is quicker.
    for _ in 0..3 {
        sleep_through(&errand, "61 s");
        errand.await_count("runs WHERE state <> 'succeeded'", 0);
    }
    assert_eq!(errand.count("(SELECT DISTINCT lane FROM runs) lanes"), 10);
    assert_eq!(errand.count("runs"), errand.count("(SELECT DISTINCT lane, actor FROM runs) ticks"));

    ids[1..]
        .iter()
        .for_each(|id| std::fs::remove_file(errand.path(&format!("skills/{id}.md"))).unwrap());
    errand.await_count("schedules", 1);
    errand.sql("DELETE FROM queue; DELETE FROM outcomes; DELETE FROM run_data");
    sleep_through(&errand, "61 s");
    assert_eq!(
        errand.sql("SELECT DISTINCT skill FROM runs r JOIN lanes l ON l.id = lane"),
        ["tick0"]
    );
}

#[test]
fn downtime_is_made_up_with_one_run_unless_the_skill_declines() {
    let errand = Errand::new();
    errand.skill("eager", &format!("{{ runner: store, {YEARLY} }}"));
    errand.skill("relaxed", &format!("{{ runner: store, {YEARLY}, catch_up: false }}"));
    let _serve = errand.start("serve");
    errand.await_count("schedules WHERE next_at > now()", 2);
    assert_eq!(errand.count("runs"), 0, "a new schedule owes nothing");
    sleep_through(&errand, "5 years");
    assert_eq!(errand.sql("SELECT skill FROM runs r JOIN lanes l ON l.id = lane"), ["eager"]);
}

#[test]
fn ticks_do_not_pile_up_behind_a_slow_run() {
    let (provider, gate) = Provider::gated();
    let errand = Errand::new().calling(&provider);
    errand.skill("slow", &format!("{{ runner: api, {YEARLY}, http: {{ url: / }} }}"));
    let _serve = errand.start("serve");
    ["2 years", "3 years", "4 years"]
        .into_iter()
        .for_each(|downtime| sleep_through(&errand, downtime));
    assert_eq!(errand.count("runs"), 1);
    gate.open();
    errand.await_count("runs WHERE state = 'succeeded'", 1);
    sleep_through(&errand, "5 years");
    assert_eq!(errand.count("runs"), 2);
}

#[test]
fn for_each_and_credential_files_give_one_run_each() {
    let errand = Errand::new();
    errand.skill("listed", &format!("{{ runner: store, {YEARLY}, inputs: [{{ name: a }}, {{ name: b, type: integer }}], for_each: {{ a: [x, y], b: [1, 2] }} }}"));
    errand.skill("filed", &format!("{{ runner: store, {YEARLY}, inputs: [{{ name: bank, required: true }}], auth: ['auth/banks/${{bank}}.token'] }}"));
    [
        "auth/banks/first.token",
        "auth/banks/second.token",
        "auth/banks/notes.txt",
        "auth/banks/.hidden.token",
    ]
    .iter()
    .for_each(|file| errand.write(file, "secret"));
    let _scheduler = errand.start("scheduler");
    sleep_through(&errand, "2 years");
    let expected = [
        r#"{"a":"x","b":1}"#,
        r#"{"a":"x","b":2}"#,
        r#"{"a":"y","b":1}"#,
        r#"{"a":"y","b":2}"#,
        r#"{"bank":"first"}"#,
        r#"{"bank":"second"}"#,
    ];
    assert_eq!(errand.sql("SELECT inputs FROM runs ORDER BY 1"), expected);
}

#[test]
fn after_follows_success_only_and_passes_shared_inputs_on() {
    let errand = Errand::new();
    errand.skill(
        "first",
        "{ runner: store, inputs: [{ name: who }, { name: fail }], records: { error_if: $.fail } }",
    );
    errand.skill("second", "{ runner: store, after: first, inputs: [{ name: who }] }");
    errand.skill(
        "third",
        "{ runner: store, after: second, inputs: [{ name: who }], outputs: [end.jsonl] }",
    );
    errand.fails("first -i fail=yes");
    assert_eq!(errand.count("runs"), 1);
    errand.run("first -i who=ada");
    assert_eq!(errand.lines("data/end.jsonl"), [json!({ "who": "ada" })]);
    assert_eq!(
        errand.sql("SELECT actor FROM runs WHERE id > 2 ORDER BY id"),
        ["after:2", "after:3"]
    );
}

#[test]
fn the_manifests_refresh_is_a_schedule() {
    let errand = Errand::new().with("ERRAND_TIMEZONE", "America/New_York");
    errand.manifest(
        json!({ "refresh": { "every": "weekly", "on": "tue", "at": "6:30", "skill": "named" } }),
    );
    errand.skill("named", "runner: store");
    errand.skill("marked", "{ runner: store, trigger: refresh }");
    errand.skill("other", "runner: store");
    assert_eq!(
        errand.json("schedule demo/named --from 2027-01-01 --count 2"),
        json!(["2027-01-05T11:30:00Z", "2027-01-12T11:30:00Z"])
    );
    let _scheduler = errand.start("scheduler");
    sleep_through(&errand, "8 days");
    assert_eq!(
        errand.sql("SELECT skill FROM runs r JOIN lanes l ON l.id = lane ORDER BY 1"),
        ["marked", "named"]
    );
}

#[test]
fn edits_are_followed_and_a_broken_one_leaves_the_last_good_version() {
    let errand = Errand::new();
    let serve = errand.start("serve");
    let says = |skill: &str| {
        serve.post(&format!("/v1/demo/{skill}"), &[("authorization", "Bearer operator")], "")
    };
    for word in ["one", "two"] {
        errand.skill("say", &format!("{{ runner: store, records: {{ result: '\"{word}\"' }} }}"));
        wait_until("the edit", || says("say") == (200, json!(word)));
    }
    errand.skill("say", "runner: store\ntrigger: cron(99 * * * *)");
    errand.skill("neighbour", "runner: store");
    wait_until("the neighbour", || says("neighbour").0 == 200);
    assert_eq!(says("say"), (200, json!("two")));
    let connector = &errand.json("connectors")[0];
    assert_eq!(connector["status"], "broken");
    assert_has(&connector["problem"], "skills/say.md:3: trigger");

    errand.write("manifest.json", "{ broken");
    assert_eq!(errand.run("say")["result"], "two");
    std::fs::rename(errand.path(""), errand.root.path().join("gone")).unwrap();
    wait_until("the removal", || says("say").0 == 404);
}

#[test]
fn a_paused_connector_fires_nothing_and_owes_nothing() {
    let errand = Errand::new();
    errand.skill("tick", &format!("{{ runner: store, {YEARLY} }}"));
    assert_eq!(errand.json("pause demo")["schedules_on"], false);
    assert_eq!(errand.count("schedules"), 0);
    errand.run("tick");
    errand.json("resume demo");
    assert_eq!(errand.count("schedules WHERE fired_through > now() - interval '1 min'"), 1);
    errand.json("disable demo");
    assert_has(errand.cli("run demo/tick").exits(2).stderr, "errand enable demo");
}

#[test]
fn a_skill_that_keeps_failing_is_unhealthy_and_rests_until_it_is_changed() {
    let errand = Errand::new();
    errand
        .skill("tick", &format!("{{ runner: store, {YEARLY}, records: {{ error_if: 'true' }} }}"));
    (0..3).for_each(|_| drop(errand.fails("tick")));
    assert_eq!(errand.json("connectors")[0]["status"], "unhealthy");
    let _serve = errand.start("serve");
    sleep_through(&errand, "2 years");
    assert_eq!(errand.count("runs"), 3);
    errand.skill("tick", &format!("{{ runner: store, {YEARLY} }}"));
    errand.json("skills");
    sleep_through(&errand, "2 years");
    errand.await_count("runs WHERE state = 'succeeded'", 1);
    assert_eq!(errand.json("connectors")[0]["status"], "ok");
}

#[test]
fn a_command_in_another_time_zone_does_not_move_the_schedulers_schedules() {
    let errand = Errand::new();
    errand.skill("tick", &format!("{{ runner: store, {YEARLY} }}"));
    let _scheduler = errand.start("scheduler --timezone Asia/Tokyo");
    assert_eq!(errand.json("skills")[0]["schedule"], "0 0 1 1 * Asia/Tokyo");
}

#[test]
fn only_its_own_home_fires_a_schedule_that_takes_a_path() {
    let errand = Errand::new();
    errand.skill(
        "local",
        &format!(
            "{{ runner: store, {YEARLY}, inputs: [{{ name: at, type: path, default: skills }}] }}"
        ),
    );
    errand.skill("anywhere", &format!("{{ runner: store, {YEARLY} }}"));
    errand.json("skills");
    errand.pretend_downtime("2 years");
    let other = errand.elsewhere();
    let _stranger = other.start("scheduler");
    errand.await_count("runs", 1);
    let _owner = errand.start("scheduler");
    errand.await_count("runs WHERE inputs LIKE '%/demo/skills%'", 1);
}
