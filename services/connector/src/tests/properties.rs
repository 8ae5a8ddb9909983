use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::expr::{Location, Scope};
use crate::template::Template;
use crate::{Manifest, Skill, sortable};

fn template(source: &str) -> Template {
    Template::parse(source, &[], &Location::default()).unwrap()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_value_never_changes_the_shape_of_a_url(value in "[a./?#&=%@: é\\\\]{1,8}") {
        let Ok(url) = template("https://example.com/a/${.}/b?q=${.}").url(&json!(value), &Scope::default()) else {
            prop_assert!(value == "." || value == "..");
            return Ok(());
        };
        let url = url::Url::parse(&url).unwrap();
        let segments: Vec<_> = url.path_segments().unwrap().map(|segment| percent_encoding::percent_decode_str(segment).decode_utf8_lossy()).collect();
        prop_assert_eq!(segments, ["a", &value, "b"]);
        prop_assert_eq!(url.query_pairs().into_owned().collect::<Vec<_>>(), [("q".to_owned(), value)]);
    }

    #[test]
    fn a_value_is_one_visible_name_in_a_path_and_no_two_collide(value in "[a./%@2F\\\\\n\0]{1,8}") {
        if let Ok(path) = template("data/${.}").path(&json!(value), &Scope::default()) {
            let name = path.strip_prefix("data/").unwrap();
            prop_assert!(!name.contains(['/', '\\', '\n', '\0']) && !name.starts_with(['.', '@']));
            prop_assert_eq!(percent_encoding::percent_decode_str(name).decode_utf8_lossy(), value);
        }
    }

    #[test]
    fn versions_sort_as_their_numbers_do(a in -99_999..99_999i32, b in -99_999..99_999i32) {
        let hundredths = |n: i32| Value::from(format!("{:.2}", f64::from(n) / 100.0));
        prop_assert_eq!(sortable(&hundredths(a)).cmp(&sortable(&hundredths(b))), a.cmp(&b));
        prop_assert_eq!(sortable(&hundredths(a)), sortable(&format!("{a}e-2").into()));
    }

    #[test]
    fn any_edit_of_a_skill_gives_a_skill_or_an_error(at in 0..230usize, cut in 0..4usize, insert in "[$\\{\\}\\[\\]<>*&:'\"\\\\ \n(é-]{0,3}") {
        let mut text = "---\nrunner: api\ntrigger: cron(\"0 2 * * *\")\ninputs: [{ name: a, default: 1 }]\noutputs: [data/<a>/<YYYY-MM>.jsonl]\n\
            budget: { rate: 10/s }\nhttp:\n  url: https://example.com/${a}?c=${meta:c/${a}}\n  response: { each: '$.a[*]', cursor: .b }\n---\n".to_owned();
        text.replace_range(at..at + cut, &insert);
        let (skill, diagnostics) = Skill::parse("skills/a.md", &text, &Manifest::default(), &jiff::tz::TimeZone::UTC);
        prop_assert_eq!(skill.is_none(), diagnostics.iter().any(|found| found.is_error()));
    }
}
