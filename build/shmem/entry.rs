//! Writes the entry points. Each only passes its arguments and its number on to a body.

use std::collections::BTreeSet;

use super::table::{Form, Parameter, Tables};

/// The number of the first call. `base::calls` knows it too.
const FIRST: u32 = 1 << 16;

pub fn constants(tables: &Tables) -> String {
    let each = tables.constants.iter().map(|it| {
        format!("pub const {}: {} = {};\n", it.name, if it.is_long { "i64" } else { "i32" }, it.value)
    });
    each.collect()
}

pub fn entries(tables: &Tables) -> String {
    let is_library = std::env::var_os("CARGO_CFG_RMPI_LIBRARY").is_some();
    let (mut code, mut aliases, mut seen) = (String::new(), String::new(), BTreeSet::new());
    for (form, number) in tables.forms().zip(FIRST..) {
        let is_wide = form.of.rust.is_empty() && form.function.body.contains("$word");
        // Only the library exports them. Elsewhere one for each line is enough to check the bodies.
        if is_library || seen.insert((&form.function.name, is_wide)) {
            code += &if is_wide { wide_entry(form, number, is_library) } else { entry(form, number) };
        }
        aliases += &format!("    \".weak {0}\", \".set {0}, p{0}\",\n", form.name());
    }
    if is_library { format!("{code}std::arch::global_asm!(\n{aliases});\n") } else { code }
}

fn entry(form: Form, number: u32) -> String {
    let (function, of) = (form.function, form.of);
    let (word, is_float) = (format!("u{}", 8 * of.size), of.rust.starts_with('f'));
    let as_words = function.body.contains("$word");
    let argument = |Parameter { c_type, name }: &Parameter| match (as_words && c_type == "T ", is_float) {
        (true, true) => format!("{name}.to_bits()"),
        (true, false) => format!("{name} as {word}"),
        (false, _) => name.clone(),
    };
    let context = function.has("ctx").then_some(if form.with_ctx { "ctx" } else { "Main" });
    let all = list(context.map(String::from).into_iter().chain(function.parameters.iter().map(argument)));
    let body = function.body.replace("$word", &word).replace("$size", &of.size.to_string());
    let body = body.replace("$rust", &of.rust).replace("$named", &format!("Named::{}", of.named));
    let (path, arguments) =
        body.strip_suffix(')').and_then(|body| body.split_once('(')).unwrap_or((&body, ".."));
    let arguments = match (arguments.strip_prefix("ctx,"), context) {
        (Some(rest), Some(context)) => format!("{context},{rest}"),
        _ => arguments.replace("..", &all),
    };
    let call = format!(
        "{path}({})",
        list([arguments, format!("Call({number})")].into_iter().filter(|it| !it.is_empty()))
    );
    let (result, call) = match &*function.result {
        "void " => (String::new(), format!("{call};")),
        "T " if is_float => (format!(" -> {}", of.rust), format!("{}::from_bits({call})", of.rust)),
        "T " => (format!(" -> {}", of.rust), format!("{call} as {}", of.rust)),
        other => (format!(" -> {}", rust_type(form, other)), call),
    };
    format!(
        "#[cfg_attr(rmpi_library, unsafe(no_mangle))]\nunsafe extern \"C\" fn p{}({}){result} {{ {call} }}\n",
        form.name(),
        declare(form, &form.parameters()),
    )
}

/// One that takes or returns a `long double`, which Rust cannot. Assembly passes its address on instead.
fn wide_entry(form: Form, number: u32, is_library: bool) -> String {
    let (name, is_get) = (form.name(), form.function.result == "T ");
    let mut others = form.parameters();
    others.retain(|parameter| parameter.c_type != "T ");
    let path = form.function.body.replace("::<$word>", "_wide");
    let names = others.iter().map(|parameter| parameter.name.clone());
    let arguments = list((!form.with_ctx).then(|| "Main".to_owned()).into_iter().chain(names));
    let inner = format!(
        "unsafe extern \"C\" fn {name}_by_address({}, value: *mut u8) {{ {path}({arguments}, value, Call({number})) }}\n",
        declare(form, &others)
    );
    if !is_library {
        return inner;
    }
    let (x86, arm) = (["rdi", "rsi", "rdx", "rcx"][others.len()], others.len());
    let instructions = match std::env::var("CARGO_CFG_TARGET_ARCH").as_deref() {
        // The argument lies above the return address, and the result goes on the x87 stack.
        Ok("x86_64") if is_get => format!(
            "sub rsp, 24; .cfi_adjust_cfa_offset 24; mov {x86}, rsp; call {{0}}; fld tbyte ptr [rsp]; \
             add rsp, 24; .cfi_adjust_cfa_offset -24; ret"
        ),
        Ok("x86_64") => format!("lea {x86}, [rsp + 8]; jmp {{0}}"),
        // Both are in q0.
        _ => format!(
            "stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24; \
             str q0, [sp, 16]; add x{arm}, sp, 16; bl {{0}}; ldr q0, [sp, 16]; ldp x29, x30, [sp], 32; ret"
        ),
    };
    let text = format!(
        ".pushsection .text.p{name}, \"ax\"; .balign 16; .globl p{name}; .type p{name}, %function; p{name}:; \
         .cfi_startproc; {instructions}; .cfi_endproc; .size p{name}, . - p{name}; .popsection"
    );
    format!("{inner}std::arch::global_asm!({:?}, sym {name}_by_address);\n", text.replace("; ", "\n"))
}

fn declare(form: Form, parameters: &[Parameter]) -> String {
    list(parameters.iter().map(|Parameter { c_type, name }| match is_symmetric(form, name) {
        true => format!("{name}: SymmetricAddress"),
        false => format!("{name}: {}", rust_type(form, c_type)),
    }))
}

/// Whether the body takes a parameter as an object on other PEs, for which the program vouches.
fn is_symmetric(form: Form, parameter: &str) -> bool {
    let bodies: &[&str] = match parameter {
        "dest" | "sig_addr" => &["atomic::", "rma::p", "rma::ibput"],
        "source" => &["atomic::", "rma::g", "rma::ibget"],
        _ => return parameter == "lock",
    };
    bodies.iter().any(|start| form.function.body.starts_with(start))
}

/// Pointers to data are pointers to bytes.
fn rust_type(form: Form, c_type: &str) -> String {
    let (is_const, is_pointer) = (c_type.starts_with("const "), c_type.ends_with('*'));
    let base = match c_type.trim_start_matches("const ").trim_end_matches(['*', ' ']) {
        "T" | "void" | "long" | "uint64_t" | "shmem_ctx_session_config_t" if is_pointer => "u8",
        "T" => &form.of.rust,
        "char" => "c_char",
        "int" => "i32",
        "long" => "i64",
        "uint64_t" => "u64",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "shmem_ctx_t" => "Ctx",
        "shmem_team_t" => "TeamHandle",
        "shmem_team_config_t" => "TeamConfig",
        other => panic!("{} has a parameter of the unknown type {other}", form.name()),
    };
    if is_pointer { format!("*{} {base}", if is_const { "const" } else { "mut" }) } else { base.to_owned() }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}
