//! Makes the static libraries, for `rmpirun cc -static`, from what the shared ones are linked from.
//!
//! The inner build's archive holds all of `std`. Linked beforehand into one object, only what the exports reach is left. Only
//! the exports stay global, so a program can also link another Rust library.

use crate::library::Objects;
use crate::tools::{c_compiler, run};
use std::{fs, io, process::Command};

/// Joins the sections that each function and constant has, whose headers and names would outweigh them.
const JOIN: &str = "SECTIONS {
    .text 0 : { *(.text .text.*) }
    .rodata 0 : { *(.rodata .rodata.*) }
    .gcc_except_table 0 : { *(.gcc_except_table .gcc_except_table.*) }
    .data.rel.ro 0 : { *(.data.rel.ro .data.rel.ro.*) }
    .data 0 : { *(.data .data.*) }
    .bss 0 : { *(.bss .bss.*) }
    .tdata 0 : { *(.tdata .tdata.*) }
    .tbss 0 : { *(.tbss .tbss.*) }
    .eh_frame 0 : { KEEP(*(.eh_frame)) }
    .init_array 0 : { KEEP(*(.init_array)) }
    /DISCARD/ : { *(.llvmbc .llvmcmd .llvm_addrsig .debug_gdb_scripts) }
}";

impl Objects {
    /// Makes `lib/libNAME.a`. The other arguments are as for [`Objects::link`].
    pub fn prelink(&self, name: &str, exports: &str, inputs: &[&str]) -> io::Result<()> {
        self.tool("ar", &["rcsD", &format!("lib/lib{name}.a"), &self.join(name, exports, inputs)?])
    }

    /// Makes one object in which only the exports are global, and gives its path.
    pub fn join(&self, name: &str, exports: &str, inputs: &[&str]) -> io::Result<String> {
        let (script, object) = (format!("{name}.ld"), format!("{name}.o"));
        let symbols = fs::read_to_string(self.out_dir.join(exports))?;
        fs::write(self.out_dir.join(&script), format!("EXTERN(\n{symbols})\n{JOIN}\n"))?;
        run(c_compiler()
            .current_dir(&self.out_dir)
            .args(["-r", "-nostdlib", "-o", &object, "-T", &script])
            // A group that stayed one could be dropped in favour of another Rust library's, whose symbols it cannot see.
            .arg("-Wl,--gc-sections,--strip-debug,--force-group-allocation,--build-id=none")
            .args(inputs))?;

        self.tool("objcopy", &["--keep-global-symbols", exports, &object])?;
        // What only dropped code called is still named, and glibc warns of some names in a static link.
        // Rust's own symbols stay, for profilers and backtraces.
        self.tool("objcopy", &["--strip-unneeded", "--wildcard", "-K_ZN*", "-K_R*", &object])?;
        Ok(object)
    }

    /// Runs one of the binutils. The compiler knows which suit its target.
    fn tool(&self, name: &str, args: &[&str]) -> io::Result<()> {
        let program = run(c_compiler().arg(format!("-print-prog-name={name}")))?;
        run(Command::new(program).current_dir(&self.out_dir).args(args)).map(drop)
    }
}
