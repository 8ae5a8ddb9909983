//! The functions that Errand adds to jq and that jq itself cannot express.

use jaq_core::RunPtr;
use jaq_core::data::JustLut;
use jaq_core::native::{self, Fun, bome};
use jaq_json::{Error, Val};
use mail_builder::MessageBuilder;
use mail_builder::headers::address::Address;
use serde_json::Value;
use uuid::Uuid;

use crate::text::plain;

pub(super) fn all() -> [Fun<JustLut<Val>>; 2] {
    let name_uuid: RunPtr<JustLut<Val>> = |mut call| {
        let (name, seed) = (call.0.pop_var(), call.0.pop_var());
        let uuid = Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{seed}{name}").as_bytes());
        bome(Ok(uuid.to_string().into()))
    };
    let mime: RunPtr<JustLut<Val>> = |call| {
        let fields = serde_json::from_str(&call.1.to_string()).unwrap_or_default();
        bome(mail(&fields).map(Val::from).map_err(Error::str))
    };
    [("name_uuid", native::v(2), name_uuid), ("mime", native::v(0), mime)]
        .map(native::run::<JustLut<Val>>)
}

/// An RFC 5322 message from `{from, to, cc, bcc, subject, in_reply_to, references, body, html}`.
fn mail(fields: &Value) -> Result<String, String> {
    let mut message = MessageBuilder::new();
    for (name, value) in
        fields.as_object().ok_or("mime takes an object such as {to, subject, body}")?
    {
        let text = match value {
            Value::Null => continue,
            Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
            other => plain(other).into_owned(),
        };
        if !matches!(name.as_str(), "body" | "html") && text.contains(['\r', '\n']) {
            return Err(format!("the mail's `{name}` holds a line break; remove it"));
        }
        message = match name.as_str() {
            "from" => message.from(addresses(&text)),
            "to" => message.to(addresses(&text)),
            "cc" => message.cc(addresses(&text)),
            "bcc" => message.bcc(addresses(&text)),
            "in_reply_to" => message.in_reply_to(message_ids(&text)),
            "references" => message.references(message_ids(&text)),
            "subject" => message.subject(text),
            "body" => message.text_body(text),
            "html" => message.html_body(text),
            _ => return Err(format!("mime does not know the field `{name}`")),
        };
    }
    message.write_to_string().map_err(|error| error.to_string())
}

fn addresses(list: &str) -> Address<'static> {
    let mut quoted = false;
    let entries = list.split(move |c| {
        quoted ^= c == '"';
        c == ',' && !quoted
    });
    let address =
        |entry: &str| match entry.strip_suffix('>').and_then(|entry| entry.rsplit_once('<')) {
            Some((name, email)) => {
                let name =
                    Some(name.trim().trim_matches('"').to_owned()).filter(|name| !name.is_empty());
                Address::new_address(name, email.to_owned())
            }
            None => Address::from(entry.to_owned()),
        };
    Address::new_list(
        entries.map(str::trim).filter(|entry| !entry.is_empty()).map(address).collect(),
    )
}

fn message_ids(list: &str) -> Vec<String> {
    list.split([' ', ',', '<', '>']).filter(|id| !id.is_empty()).map(str::to_owned).collect()
}
