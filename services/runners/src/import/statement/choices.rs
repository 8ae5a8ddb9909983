//! The choices that a reading makes, each from a person's answer, an assumption or the file.

use errand_connector::question::{Answer, Question, QuestionChoice, QuestionField};

/// What can be chosen: each with its value in an answer, and its label for people.
pub(super) type Options<T> = [(T, &'static str, &'static str)];

#[derive(Clone)]
pub(super) struct Choices<'a> {
    answer: &'a Answer,
    /// Values that are being tried against the balances.
    pub assumed: Answer,
    pub fields: Vec<QuestionField>,
    /// The fields that the balances could settle, each with its possible values.
    pub forks: Vec<(String, Vec<&'static str>)>,
    /// The fields whose doubt stands unless the balances hold.
    pub provable: Vec<String>,
    /// Those whose first value is good enough, unless the balances favour another.
    pub presumed: Vec<String>,
}

/// What the file says about a choice. Of several values, the likeliest comes first.
pub(super) enum Evidence<T> {
    Sure(T),
    /// Only a person can settle it.
    Ask(T, String),
    /// The balances may show which.
    OneOf(Vec<T>, String),
    /// The first, unless the balances show otherwise.
    Presumably(Vec<T>, String),
}

impl<T: Copy> Evidence<T> {
    pub fn likeliest(&self) -> T {
        match self {
            Self::Sure(value) | Self::Ask(value, _) => *value,
            Self::OneOf(values, _) | Self::Presumably(values, _) => values[0],
        }
    }
}

impl<'a> Choices<'a> {
    pub fn new(answer: &'a Answer) -> Self {
        let (assumed, fields, forks, provable, presumed) = Default::default();
        Self { answer, assumed, fields, forks, provable, presumed }
    }

    pub fn answered(&self, name: &str) -> Option<&'a str> {
        self.answer.get(name).map(String::as_str)
    }

    /// Whether some field whose name begins so has that answer.
    pub fn has_answer(&self, prefix: &str, value: &str) -> bool {
        self.answer.iter().any(|(name, answer)| name.starts_with(prefix) && answer == value)
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.name == name)
    }

    pub fn is_preview(&self) -> bool {
        self.answered(Question::PREVIEW) == Some("yes")
    }

    pub fn needs_answer(&self) -> bool {
        self.is_preview() || self.fields.iter().any(|field| field.doubt.is_some())
    }

    /// Makes a choice, and notes it for the question.
    pub fn choose<T: Copy + PartialEq>(
        &mut self,
        (name, label): (&str, &str),
        options: &Options<T>,
        evidence: Evidence<T>,
    ) -> T {
        let find = |value: &str| options.iter().find(|option| option.1 == value).map(|it| it.0);
        let answered = self.answered(name).and_then(find);
        let assumed = self.assumed.get(name).and_then(|value| find(value));
        let is_presumed = matches!(evidence, Evidence::Presumably(..));
        let (chosen, doubt) = match (answered, evidence) {
            (Some(value), _) | (None, Evidence::Sure(value)) => (value, None),
            (None, Evidence::Ask(value, doubt)) => (value, Some(doubt)),
            (None, Evidence::OneOf(values, doubt) | Evidence::Presumably(values, doubt)) => {
                if assumed.is_none() {
                    let values = values.iter().map(|value| value_of(options, *value));
                    self.forks.push((name.into(), values.collect()));
                }
                self.provable.push(name.into());
                self.presumed.extend(is_presumed.then(|| name.into()));
                (assumed.unwrap_or(values[0]), Some(doubt))
            }
        };
        self.show((name, label), options, chosen, doubt);
        chosen
    }

    /// For a choice that many rows may call for.
    pub fn once<T: Copy + PartialEq>(
        &mut self,
        field: (&str, &str),
        options: &Options<T>,
        evidence: Evidence<T>,
    ) -> T {
        let made = self.fields.iter().find(|it| it.name == field.0);
        let made = made.and_then(|made| options.iter().find(|option| option.1 == made.value));
        made.map(|option| option.0).unwrap_or_else(|| self.choose(field, options, evidence))
    }

    /// Notes a choice that is made already.
    pub fn show<T: Copy + PartialEq>(
        &mut self,
        (name, label): (&str, &str),
        options: &Options<T>,
        chosen: T,
        doubt: Option<String>,
    ) {
        let choice = |(_, value, label): &(T, &str, &str)| QuestionChoice {
            value: (*value).into(),
            label: (*label).into(),
        };
        self.fields.push(QuestionField {
            name: name.into(),
            label: label.into(),
            value: value_of(options, chosen).into(),
            choices: options.iter().map(choice).collect(),
            doubt,
            relies_on: Vec::new(),
        });
    }
}

fn value_of<T: PartialEq>(options: &Options<T>, chosen: T) -> &'static str {
    options.iter().find(|option| option.0 == chosen).map_or("", |option| option.1)
}
