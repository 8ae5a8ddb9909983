//! `import.statement`: the headers and words by which banks say what a column or a row is.

use crate::node::Node;

#[derive(Debug, Clone)]
pub struct Vocabulary {
    /// Each list is in order of preference.
    pub headers: Vec<(ColumnRole, Vec<String>)>,
    pub words: Vec<(Meaning, Vec<String>)>,
}

/// What a column of a statement holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnRole {
    Date,
    Amount,
    Debit,
    Credit,
    Fee,
    Balance,
    /// May mark which way the money goes.
    Type,
    Status,
    Description,
    Payee,
    Id,
    Currency,
    Account,
    /// Can change between exports, so it does not tell transactions apart.
    Note,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Out,
    In,
    Booked,
    /// Pending, failed or cancelled.
    Void,
    Opening,
    Closing,
    Balance,
    Total,
    /// A payment to a credit card.
    Repayment,
    /// Money that comes into an account, and never goes onto a card.
    Income,
    /// In a title or a header, shows that a balance may be a debt.
    Owed,
    /// A mark that also names a kind of card.
    Card,
}

impl ColumnRole {
    /// In the order of the variants.
    pub const NAMES: [(&str, Self); 15] = [
        ("date", Self::Date),
        ("amount", Self::Amount),
        ("debit", Self::Debit),
        ("credit", Self::Credit),
        ("fee", Self::Fee),
        ("balance", Self::Balance),
        ("type", Self::Type),
        ("status", Self::Status),
        ("description", Self::Description),
        ("payee", Self::Payee),
        ("id", Self::Id),
        ("currency", Self::Currency),
        ("account", Self::Account),
        ("note", Self::Note),
        ("other", Self::Other),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

impl Meaning {
    pub const NAMES: [(&str, Self); 12] = [
        ("out", Self::Out),
        ("in", Self::In),
        ("booked", Self::Booked),
        ("void", Self::Void),
        ("opening", Self::Opening),
        ("closing", Self::Closing),
        ("balance", Self::Balance),
        ("total", Self::Total),
        ("repayment", Self::Repayment),
        ("income", Self::Income),
        ("owed", Self::Owed),
        ("card", Self::Card),
    ];
}

impl Vocabulary {
    pub(super) fn read(node: &Node) -> Self {
        node.allow(&["headers", "words"]);
        let mut headers = lists(node.get("headers"), &ColumnRole::NAMES);
        for (role, headers) in headers.iter_mut().filter(|(role, _)| *role != ColumnRole::Other) {
            headers.push(role.name().into());
        }
        Self { headers, words: lists(node.get("words"), &Meaning::NAMES) }
    }
}

fn lists<T: Copy>(node: Option<Node>, names: &[(&str, T)]) -> Vec<(T, Vec<String>)> {
    if let Some(node) = &node {
        node.allow(&Vec::from_iter(names.iter().map(|(name, _)| *name)));
    }
    let list = |name: &str| node.as_ref().map(|node| node.list(name, Node::text));
    names.iter().map(|(name, key)| (*key, list(name).unwrap_or_default())).collect()
}
