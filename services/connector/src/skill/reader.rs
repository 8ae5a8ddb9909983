//! Reads templates and expressions, and checks the variables and credentials that they use.

use serde_json::Value;

use super::{Credentials, Input, InputType, Output};
use crate::expr::{Expr, Variable};
use crate::node::Node;
use crate::template::{JsonTemplate, Part, Template};
use crate::{Manifest, Object, nearest};

pub(crate) struct Reader<'a> {
    pub skill_id: &'a str,
    pub inputs: &'a [Input],
    pub outputs: &'a [Output],
    config: &'a Object,
    /// `None` in the manifest, where using a variable declares it.
    has_oauth: Option<bool>,
    pub credentials: Credentials,
    pub metas: Vec<Template>,
    pub reads_steps: bool,
    pub reads_payload: bool,
    pub uses_jq: bool,
    /// The ids in each `steps.ID` that something reads.
    pub steps_read: Vec<String>,
    /// Set whenever something reads `cursor` or a `${meta:…}`.
    pub read_cursor: bool,
    /// Set whenever something reads a credential.
    pub read_secret: bool,
    /// The pattern in the `from` of the step that is being read, if that names credential files.
    pub listed_files: Option<String>,
    pub in_handshake: bool,
    in_request: bool,
}

impl<'a> Reader<'a> {
    pub fn for_manifest(root: &Node, config: &'a Object) -> Self {
        // Prevail's manifests put a label such as "api-key" here.
        let declared = root.get("auth").filter(|auth| auth.value.is_array());
        let mut reader = Self {
            skill_id: "",
            inputs: &[],
            outputs: &[],
            config,
            has_oauth: None,
            credentials: Credentials::default(),
            metas: Vec::new(),
            reads_steps: false,
            reads_payload: false,
            uses_jq: false,
            steps_read: Vec::new(),
            read_cursor: false,
            read_secret: false,
            listed_files: None,
            in_handshake: false,
            in_request: false,
        };
        declared.iter().flat_map(Node::items).for_each(|node| reader.declare(&node));
        reader
    }

    pub fn for_skill(
        root: &Node,
        skill_id: &'a str,
        inputs: &'a [Input],
        outputs: &'a [Output],
        manifest: &'a Manifest,
    ) -> Self {
        let nothing = Node { value: &Value::Null, ..root.clone() };
        let has_oauth = Some(manifest.gives_token());
        let mut reader = Self {
            skill_id,
            inputs,
            outputs,
            has_oauth,
            ..Self::for_manifest(&nothing, &manifest.config)
        };
        root.get("auth").iter().flat_map(Node::items).for_each(|node| reader.declare(&node));
        reader
    }

    /// Reads a part of a request: the only place where credentials are visible.
    pub fn request<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        self.in_request = true;
        let value = read(self);
        self.in_request = false;
        value
    }

    pub fn expr(&mut self, node: &Node) -> Option<Expr> {
        let expr = node.parse("invalid-expression", |source| {
            // People wrap a selector in `${…}` by habit, and mean the same.
            match Template::parse(source, self.inputs, &node.location())
                .as_ref()
                .map(|template| &template.parts[..])
            {
                Ok([Part::Expr(expr)]) => Ok(expr.clone()),
                Ok([Part::Input { name, .. }]) => {
                    Expr::parse(&format!("input[\"{name}\"]"), node.location())
                }
                _ => Expr::parse(source, node.location()),
            }
        })?;
        self.check(&expr, node);
        Some(expr)
    }

    /// Reads the expression with which a trigger takes the input `name` from its payload.
    pub fn selector_of_input(&mut self, name: &str, node: &Node) -> Option<Expr> {
        match self.inputs.iter().find(|input| input.name == name) {
            Some(input) if input.kind == InputType::Path => {
                node.error("invalid-value", "only the operator can give a path; remove this")
            }
            Some(_) => {}
            None => {
                let suggestion = nearest(name, self.inputs.iter().map(|input| input.name.as_str()));
                let message = format!("`{name}` is not one of the `inputs`. {suggestion}");
                node.error("unknown-input", message);
            }
        }
        self.expr(node)
    }

    pub fn template(&mut self, node: &Node) -> Option<Template> {
        self.template_in(&node.text()?, node)
    }

    /// Reads `source`, which was written at `node`, as a template.
    pub fn template_in(&mut self, source: &str, node: &Node) -> Option<Template> {
        let template = Template::parse(source, self.inputs, &node.location());
        let template = template.map_err(|problem| node.error("invalid-template", problem)).ok()?;
        for part in template.all_parts() {
            match part {
                Part::Expr(expr) => self.check(expr, node),
                Part::File(name) => {
                    self.note_secret("${file:…}", node);
                    if self.listed_files != Some(name.shape()) {
                        self.declare_file(name, node);
                    }
                }
                Part::Meta(name) => {
                    self.require_fixed(name, node);
                    self.read_cursor = true;
                    if self.metas.iter().all(|known| known.source != name.source) {
                        self.metas.push(name.clone());
                    }
                }
                Part::Text(_) | Part::Input { .. } => {}
            }
        }
        Some(template)
    }

    pub fn json(&mut self, node: &Node) -> Option<JsonTemplate> {
        Some(match node.value {
            Value::String(_) => JsonTemplate::Text(self.template(node)?),
            Value::Array(_) => JsonTemplate::Array(
                node.items().iter().filter_map(|item| self.json(item)).collect(),
            ),
            Value::Object(_) => {
                let field = |(key, value): (&str, Node)| {
                    Some((self.template_in(key, &value)?, self.json(&value)?))
                };
                JsonTemplate::Object(node.entries().into_iter().filter_map(field).collect())
            }
            literal => JsonTemplate::Literal(literal.clone()),
        })
    }

    /// A name that is settled before the run starts may use only inputs and settings.
    pub fn require_fixed(&self, name: &Template, node: &Node) {
        if name.parts.is_empty() || !name.is_fixed() {
            node.error(
                "invalid-template",
                format!("the name `{}` must be made of text, inputs and settings", name.source),
            );
        }
    }

    fn declare(&mut self, node: &Node) {
        let Some(name) = node.text() else { return };
        if !name.contains('/') {
            return self
                .credentials
                .declare_variable(&name)
                .unwrap_or_else(|problem| node.error("invalid-credential", problem));
        }
        if let Some(file) = self.template_in(name.trim_end_matches('*'), node) {
            self.declare_file(&file, node);
        }
    }

    /// Declares the folder of a pattern such as `auth/tokens/*.token`, and gives the pattern.
    pub fn declare_listing(&mut self, node: &Node) -> Option<String> {
        let pattern = node.text()?;
        let (folder, name) = pattern.split_at(pattern.rfind('/')? + 1);
        if name.matches('*').count() != 1 || folder.contains('*') || pattern.contains("${") {
            node.error("invalid-credential", "name the files with one `*`, as auth/tokens/*.token");
        }
        let folder = self.template_in(folder, node)?;
        self.declare_file(&folder, node);
        Some(pattern)
    }

    fn declare_file(&mut self, name: &Template, node: &Node) {
        self.require_fixed(name, node);
        self.credentials
            .declare_file(name)
            .unwrap_or_else(|problem| node.error("invalid-credential", problem));
    }

    fn check(&mut self, expr: &Expr, node: &Node) {
        self.reads_steps |= expr.reads(Variable::Steps);
        self.reads_payload |= expr.reads(Variable::Payload);
        self.uses_jq |= expr.is_jq();
        self.steps_read.extend(expr.fields_of(Variable::Steps).into_iter().map(str::to_owned));
        self.read_cursor |= expr.reads(Variable::Cursor);
        for variable in
            [Variable::Env, Variable::Auth].into_iter().filter(|&variable| expr.reads(variable))
        {
            self.note_secret(variable.name(), node);
        }
        if expr.reads(Variable::Query) && !self.in_handshake {
            node.error(
                "unknown-input",
                "only `webhook.handshake` has a `query`; for an input, add it to `inputs` and \
                write `input.query`",
            );
        }
        if expr.reads(Variable::Auth) {
            self.credentials.oauth = true;
            if self.has_oauth == Some(false) {
                node.error(
                    "undeclared-credential",
                    "`auth.token` needs an `oauth` block or a `login` in manifest.json; add one",
                );
            }
        }
        for name in expr.fields_of(Variable::Env) {
            match self.has_oauth {
                _ if self.credentials.has_variable(name) => {}
                None => self
                    .credentials
                    .declare_variable(name)
                    .unwrap_or_else(|problem| node.error("invalid-credential", problem)),
                Some(_) => node.error(
                    "undeclared-credential",
                    format!("`{name}` is not declared; add it to `auth`"),
                ),
            }
        }
        let inputs = || self.inputs.iter().map(|input| input.name.as_str());
        for name in expr.fields_of(Variable::Input) {
            if self.has_oauth.is_some() && !inputs().any(|input| input == name) {
                node.error(
                    "unknown-input",
                    format!("`{name}` is not one of the `inputs`. {}", nearest(name, inputs())),
                );
            }
        }
        for name in expr
            .fields_of(Variable::Config)
            .into_iter()
            .filter(|name| !self.config.contains_key(*name))
        {
            let suggestion = nearest(name, self.config.keys().map(String::as_str));
            node.error(
                "unknown-setting",
                format!("`{name}` is not in the manifest's `config`. {suggestion}"),
            );
        }
    }

    fn note_secret(&mut self, what: &str, node: &Node) {
        self.read_secret = true;
        if !self.in_request {
            node.error(
                "credential-out-of-place",
                format!(
                    "only requests, commands and webhook secrets can read `{what}`; remove it here"
                ),
            );
        }
    }
}
