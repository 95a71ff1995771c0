//! A call's arguments, under the names that the function table gives them.

use std::ptr;
use std::sync::LazyLock;

use crate::abi::support::array::{Array, CountArray};
use crate::abi::support::handles::comm;
use crate::base::calls;
use crate::comm::Comm;
use crate::diag::check::CallSite;

/// How C passes a parameter.
#[derive(Clone, Copy, PartialEq)]
pub enum Passing {
    /// As it is: a number, a handle, or an address such as a buffer's or a status's.
    Value,
    Array,
    /// As the address of a variable that the call sets.
    Out,
    /// As the address of a variable that the call reads and may change.
    InOut,
}

pub struct Parameter {
    pub name: &'static str,
    /// Its kind in the function table.
    pub kind: &'static str,
    pub passing: Passing,
}

/// What the table says of a function.
pub struct Prototype {
    /// Without the `_c` of a large-count twin.
    pub name: &'static str,
    is_large: bool,
    pub parameters: Vec<Parameter>,
}

/// All of them, the first being that of call 1. They are kept as text, which needs no relocation.
pub static PROTOTYPES: LazyLock<Vec<Prototype>> = LazyLock::new(|| {
    let parameter = |text: &'static str| {
        let mut parts = text.split(':');
        let [name, kind, passing] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        let passing = match passing {
            "array" => Passing::Array,
            "out" => Passing::Out,
            "inout" => Passing::InOut,
            _ => Passing::Value,
        };
        Parameter { name, kind, passing }
    };
    let prototype = |(line, number): (&'static str, u32)| {
        let name = calls::name(number).unwrap_or_default();
        let parameters = line.split_whitespace().map(parameter).collect();
        Prototype { name: name.trim_end_matches("_c"), is_large: name.ends_with("_c"), parameters }
    };
    include_str!(concat!(env!("OUT_DIR"), "/signatures.txt")).lines().zip(1..).map(prototype).collect()
});

impl Prototype {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.parameters.iter().position(|parameter| parameter.name == name)
    }
}

/// A call as the program made it. Nothing in it has been checked before the call succeeds.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    number: u32,
    words: &'a [i64],
}

impl<'a> Arguments<'a> {
    /// # Safety
    /// `words` are the arguments of the call with this number, which outlasts `'a`. They are what the standard asks
    /// of the program, and lie in the entry point's stack frame.
    pub unsafe fn new(number: u32, words: &'a [i64]) -> Self {
        Self { number, words }
    }

    /// The call's number in [`calls`].
    pub fn number(self) -> u32 {
        self.number
    }

    fn prototype(self) -> &'static Prototype {
        &PROTOTYPES[self.number as usize - 1]
    }

    /// Where the program made the call. That takes a walk up the stack.
    pub fn site(self) -> CallSite {
        CallSite::of(self.number, self.words.as_ptr().addr())
    }

    pub fn has(self, name: &str) -> bool {
        self.word(name).is_some()
    }

    /// The argument at a position of its [`Prototype`]: a number, a handle or an address.
    pub fn at(self, position: usize) -> i64 {
        self.words[position]
    }

    /// The argument with this name, if the function has one.
    pub fn word(self, name: &str) -> Option<i64> {
        Some(self.words[self.prototype().position(name)?])
    }

    /// An `int` or a handle. If C passes it by reference, it is the variable's present value.
    pub fn int(self, name: &str) -> Option<i32> {
        let at = self.prototype().position(name)?;
        match self.prototype().parameters[at].passing {
            Passing::Value => Some(self.words[at] as i32),
            Passing::Array => None,
            // SAFETY: the standard asks for a variable there, and none is smaller than an `int`.
            Passing::Out | Passing::InOut => unsafe { self.pointer::<i32>(name).as_ref() }.copied(),
        }
    }

    pub fn comm(self) -> Option<&'static Comm> {
        comm::find(self.int("comm")?)
    }

    /// An address. It is null if the function has no such parameter.
    pub fn pointer<T>(self, name: &str) -> *mut T {
        ptr::with_exposed_provenance_mut(self.word(name).unwrap_or(0) as usize)
    }

    pub fn ints(self, name: &'static str) -> Array<i32> {
        Array::new(self.pointer(name), name)
    }

    /// An array of counts or displacements, whose elements are wider in the large-count twin.
    pub fn counts(self, name: &'static str) -> CountArray {
        let prototype = self.prototype();
        let is_aint = prototype.position(name).is_some_and(|at| prototype.parameters[at].kind == "aint");
        if prototype.is_large || is_aint {
            CountArray::Long(Array::new(self.pointer(name), name))
        } else {
            CountArray::Int(self.ints(name))
        }
    }
}
