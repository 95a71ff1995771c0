//! One line of the function table, and the C signatures that it stands for.

use std::collections::HashMap;

/// The path under `abi` of each public function of some files, by its name.
pub type Bodies = HashMap<String, String>;

/// A kind of parameter: a line of `kinds.txt`.
#[derive(Clone)]
pub struct Kind {
    pub name: String,
    pub c_type: String,
    /// Its C type in the large-count twin, if that differs.
    pub large_type: Option<String>,
    /// Whether the C type is an `int` that the body gets as an `i64`.
    pub widened: bool,
    pub converter: Option<String>,
}

/// Which way a parameter's value goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

/// Another parameter, whose converted value a converter or an array needs.
pub struct Need {
    pub name: String,
    /// Whether the body gets it as well.
    pub shared: bool,
}

pub struct Parameter {
    pub name: String,
    pub kind: Kind,
    pub direction: Direction,
    /// Whether it skips its kind's converter.
    pub raw: bool,
    /// Whether it is an input that C declares without `const`.
    pub nonconst: bool,
    /// Whether it is an output that the program may decline with a null pointer.
    pub optional: bool,
    /// Whether only the large-count twin has it.
    pub large_only: bool,
    /// Whether it is an array of its kind. Then `needs` holds the length, if the line gives one.
    pub array: bool,
    pub needs: Vec<Need>,
}

pub struct Function {
    /// Whether MPICH's interface has it.
    pub is_native: bool,
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub variadic: bool,
    /// The C type that it returns in place of an error code.
    pub result: Option<String>,
    /// Whether it may be called while MPI is not running.
    pub anytime: bool,
    pub body: Body,
    /// For a collective, the function in `abi::mpi::collective::form` that runs what the body returns.
    pub runner: Option<&'static str>,
}

/// What a function does. In Rust text, `..` stands for the converted parameters.
#[derive(Clone)]
pub enum Body {
    /// It calls the function with this path under `abi`.
    Call { path: String, arguments: String },
    /// It evaluates Rust.
    Expression(String),
    /// It is an extension with no meaning here. The words say what rmpi does not support.
    Unsupported(String),
}

/// A function, or its large-count twin.
#[derive(Clone, Copy)]
pub struct Form<'a> {
    pub function: &'a Function,
    pub large: bool,
}

impl Function {
    /// Parses `NAME(PARAMETER, ...) [-> KIND] [anytime]`, and then nothing, `= BODY[(ARGUMENT, ...)]`, `=> EXPRESSION` or
    /// `unsupported: WORDS`.
    pub fn parse(line: &str, kinds: &[Kind], bodies: &Bodies) -> Result<Self, String> {
        let (line, expression) = split_off(line, " => ");
        let (line, call) = split_off(line, " = ");
        let (line, unsupported) = split_off(line, " unsupported: ");
        let (name, rest) = line.split_once('(').ok_or("expected `(` after the name")?;
        let (list, tail) = rest.rsplit_once(')').ok_or("expected `)` after the parameters")?;
        let mut items = split_outside_brackets(list);
        let variadic = items.pop_if(|item| *item == "...").is_some();
        let parameters =
            items.iter().map(|item| Parameter::parse(item, kinds)).collect::<Result<Vec<_>, _>>()?;
        for need in parameters.iter().flat_map(|parameter| &parameter.needs) {
            if !parameters.iter().any(|other| other.name == need.name && other.needs.is_empty()) {
                return Err(format!("{} must be a parameter that needs no other", need.name));
            }
        }

        let (mut result, mut anytime) = (None, false);
        let mut words = tail.split_whitespace();
        while let Some(word) = words.next() {
            match word {
                "anytime" => anytime = true,
                "->" => result = Some(find(kinds, words.next().unwrap_or_default())?.c_type.clone()),
                _ => return Err(format!("`{word}` means nothing after the parameters")),
            }
        }
        let body = match (unsupported, expression) {
            (Some(what), _) if result.is_none() && !name.starts_with("MPI_") => {
                Body::Unsupported(what.into())
            }
            (Some(_), _) => {
                return Err(format!("{name} must work: it is standard, or cannot report an error"));
            }
            (None, Some(expression)) => Body::Expression(with_paths(expression, bodies)),
            (None, None) => {
                let own = name.trim_start_matches("MPI_").to_lowercase();
                let call = call.unwrap_or(&own);
                let (body, arguments) =
                    call.strip_suffix(')').and_then(|call| call.split_once('(')).unwrap_or((call, ".."));
                let path = bodies.get(body).ok_or(format!("{name} needs a `pub fn {body}`"))?.clone();
                Body::Call { path, arguments: with_paths(arguments, bodies) }
            }
        };
        Ok(Self {
            name: name.to_owned(),
            parameters,
            variadic,
            result,
            anytime,
            body,
            runner: None,
            is_native: true,
        })
    }

    /// Parses a line into its functions: one, or for `NAME(PARAMETER, ...) collective [= BODY]` the blocking,
    /// nonblocking and persistent ones, which share a body.
    pub fn parse_all(line: &str, kinds: &[Kind], bodies: &Bodies) -> Result<Vec<Self>, String> {
        let Some((call, tail)) = line.split_once(") collective") else {
            return Ok(vec![Self::parse(line, kinds, bodies)?]);
        };
        let (name, list) = call.split_once('(').ok_or("expected `(` after the name")?;
        let lower = name.trim_start_matches("MPI_").to_lowercase();
        let body = tail.strip_prefix(" = ").unwrap_or(&lower);
        let lines = [
            ("blocking", format!("{name}({list}) = {body}")),
            ("nonblocking", format!("MPI_I{lower}({list}, out request) = {body}")),
            ("persistent", format!("{name}_init({list}, info, out request) = {body}")),
        ];
        let parse = |(runner, line): (_, String)| {
            Ok(Self { runner: Some(runner), ..Self::parse(&line, kinds, bodies)? })
        };
        lines.into_iter().map(parse).collect()
    }

    pub fn forms(&self) -> impl Iterator<Item = Form<'_>> {
        let twin = self.parameters.iter().any(|parameter| parameter.kind.large_type.is_some());
        [false, true].into_iter().take(1 + usize::from(twin)).map(|large| Form { function: self, large })
    }
}

impl<'a> Form<'a> {
    pub fn name(self) -> String {
        format!("{}{}", self.function.name, if self.large { "_c" } else { "" })
    }

    pub fn has(self, parameter: &Parameter) -> bool {
        self.large || !parameter.large_only
    }

    /// The parameters of its C signature.
    pub fn parameters(self) -> impl Iterator<Item = &'a Parameter> {
        self.function.parameters.iter().filter(move |parameter| self.has(parameter))
    }

    /// The C type of a parameter. That of an array is a pointer to its elements.
    pub fn c_type(self, parameter: &Parameter) -> String {
        let kind = &parameter.kind;
        let base = kind.large_type.as_ref().filter(|_| self.large).unwrap_or(&kind.c_type);
        let constant =
            if parameter.direction == Direction::In && !parameter.nonconst { "const " } else { "" };
        if parameter.array {
            format!("{constant}{base} *")
        } else if parameter.by_reference() {
            format!("{base} *")
        } else {
            base.replace("[const] ", constant)
        }
    }
}

impl Parameter {
    /// Parses `[large] [raw] [nonconst] [optional] [out|inout] [NAME:] KIND`, and `(NEED, ...)` or `[LENGTH]` after it.
    fn parse(text: &str, kinds: &[Kind]) -> Result<Self, String> {
        let (head, brackets) = text.split_at(text.find(['(', '[']).unwrap_or(text.len()));
        let mut words: Vec<&str> = head.split_whitespace().collect();
        let kind = find(kinds, words.pop().unwrap_or_default())?.clone();
        let name =
            words.pop_if(|word| word.ends_with(':')).map_or(&*kind.name, |word| word.trim_end_matches(':'));
        let needs =
            split_outside_brackets(brackets.trim_matches(['(', ')', '[', ']'])).into_iter().map(|need| {
                Need { name: need.trim_start_matches('&').to_owned(), shared: need.starts_with('&') }
            });
        let mut parameter = Self {
            name: name.to_owned(),
            kind,
            direction: Direction::In,
            raw: false,
            nonconst: false,
            optional: false,
            large_only: false,
            array: brackets.starts_with('['),
            needs: needs.collect(),
        };
        for word in words {
            match word {
                "out" => parameter.direction = Direction::Out,
                "inout" => parameter.direction = Direction::InOut,
                "raw" => parameter.raw = true,
                "nonconst" => parameter.nonconst = true,
                "optional" => parameter.optional = true,
                "large" => parameter.large_only = true,
                _ => return Err(format!("`{word}` means nothing in `{text}`")),
            }
        }
        Ok(parameter)
    }

    pub fn is_callback(&self) -> bool {
        self.kind.c_type.contains("_function")
    }

    /// Whether C passes the address of one value of its kind.
    pub fn by_reference(&self) -> bool {
        !self.array && self.direction != Direction::In && !self.kind.c_type.ends_with('*')
    }

    /// Whether the body returns its value.
    pub fn returned(&self) -> bool {
        self.by_reference() && self.direction == Direction::Out
    }
}

fn split_off<'a>(line: &'a str, mark: &str) -> (&'a str, Option<&'a str>) {
    line.split_once(mark).map_or((line, None), |(head, tail)| (head, Some(tail)))
}

/// Gives each body that some Rust calls by its bare name its path.
fn with_paths(rust: &str, bodies: &Bodies) -> String {
    let qualified = |piece: &str| {
        let (before, call) = piece.split_at(piece.rfind([' ', '[', '&']).map_or(0, |at| at + 1));
        let path = call.strip_suffix('(').and_then(|name| bodies.get(name));
        path.map_or_else(|| piece.to_owned(), |path| format!("{before}{path}("))
    };
    rust.split_inclusive('(').map(qualified).collect()
}

fn find<'a>(kinds: &'a [Kind], name: &str) -> Result<&'a Kind, String> {
    kinds.iter().find(|kind| kind.name == name).ok_or_else(|| format!("`{name}` is not in kinds.txt"))
}

fn split_outside_brackets(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let items = list.split(|letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ',' && depth == 0
    });
    items.map(str::trim).filter(|item| !item.is_empty()).collect()
}
