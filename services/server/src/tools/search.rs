//! Finds tools by the words of their names and descriptions, for an agent with too many to list.

use serde_json::{Value, json};

use super::{Format, Offer, Tool, paging};

pub(super) const DEFAULT_LIMIT: usize = 5;
const MAX_WORDS: usize = 32;
/// A word in a tool's name counts as much as this many in its description.
const NAME_WEIGHT: f64 = 3.0;
/// A shorter word matches only itself.
const SHORTEST_STEM: usize = 4;

/// The best matches from `offset`, as many as fit in a page. No words match every tool.
pub(super) fn search(tools: &[Tool], query: &str, offset: usize, limit: usize) -> Value {
    let texts = tools.iter().map(|tool| {
        let skill = &tool.definition.skill;
        (format!("{} {}", tool.connector, skill.id), skill.description.as_str())
    });
    let ranked = rank(texts, query);
    let (mut found, mut room) = (Vec::new(), paging::MAX_BYTES);
    for index in ranked.iter().skip(offset).take(limit) {
        let offer = Offer::from(&tools[*index]);
        let mut shown = offer.export(Format::Mcp);
        shown["op"] = offer.op.name().into();
        let size = paging::size(&shown);
        if size > room && !found.is_empty() {
            break;
        }
        room = room.saturating_sub(size);
        found.push(shown);
    }
    let end = offset.saturating_add(found.len());
    let mut answer = json!({ "tools": found, "total": ranked.len() });
    if end < ranked.len() {
        answer["next_offset"] = end.into();
    }
    if ranked.is_empty() {
        answer["note"] = "No tool has any of these words. Try others, or none to see all.".into();
    }
    answer
}

/// The indexes of the names and descriptions that match, best first. A rare word counts for more.
fn rank<'t>(texts: impl Iterator<Item = (String, &'t str)>, query: &str) -> Vec<usize> {
    let texts: Vec<_> = texts.map(|(name, about)| (words(&name), words(about))).collect();
    let (wanted, mut scores) = (words(query), vec![0.0_f64; texts.len()]);
    for word in wanted.iter().take(MAX_WORDS) {
        let count = |words: &[String]| f64::from(words.iter().any(|other| is_like(word, other)));
        let hits: Vec<f64> =
            texts.iter().map(|(name, about)| NAME_WEIGHT * count(name) + count(about)).collect();
        let matching = hits.iter().filter(|hit| **hit > 0.0).count().max(1);
        let rarity = (1.0 + texts.len() as f64 / matching as f64).ln();
        scores.iter_mut().zip(hits).for_each(|(score, hit)| *score += hit * rarity);
    }
    let mut ranked: Vec<usize> =
        (0..texts.len()).filter(|index| wanted.is_empty() || scores[*index] > 0.0).collect();
    ranked.sort_by(|one, other| scores[*other].total_cmp(&scores[*one]));
    ranked
}

fn words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// So that `issue` finds `issues`, and `creating` finds `create`.
fn is_like(one: &str, other: &str) -> bool {
    let shared = one.chars().zip(other.chars()).take_while(|(a, b)| a == b).count();
    let shortest = one.chars().count().min(other.chars().count());
    let is_plural = |long: &str, short: &str| long.strip_suffix('s') == Some(short);
    one == other
        || (shared >= SHORTEST_STEM && shared + 1 >= shortest)
        || (shared > 1 && (is_plural(one, other) || is_plural(other, one)))
}
