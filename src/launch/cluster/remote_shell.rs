//! The command that reaches another machine, and what its shell is told there.
//!
//! The remote command is always the one word `/bin/sh`, and the rest is a script on its stdin. So no login shell has
//! anything to expand, and it does not matter whether the remote shell joins words, as ssh does, or keeps them.

use std::env::consts::ARCH;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use super::protocol::AGENT;
use crate::base::{Result, Settings, error};
use crate::launch::{Node, StartMethod};

/// What the script prints when it waits for the file. A shell reads ahead, so the file must not come sooner.
pub const READY: &[u8] = b"rmpirun is awaited\n";

/// What `srun` takes from the environment, and would make other steps of than one plain task on a whole node.
const STEP_VARIABLES: &str = "SLURM_CPUS_PER_GPU SLURM_CPUS_PER_TASK SLURM_DISTRIBUTION SLURM_EXACT SLURM_EXCLUSIVE \
    SLURM_GPUS_PER_TASK SLURM_HOSTFILE SLURM_LABELIO SLURM_NTASKS_PER_CORE SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_NODE \
    SLURM_NTASKS_PER_SOCKET SLURM_STDERRMODE SLURM_STDINMODE SLURM_STDOUTMODE SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK";

/// The command whose stdio is that of a shell on the node.
pub fn shell_on(node: &Node, settings: &Settings) -> Result<Command> {
    let mut command;
    if let Some(text) = &settings.remote_shell {
        let words = shlex::split(text).filter(|words| !words.is_empty()).ok_or_else(|| {
            error!(Arg, "--remote-shell is {text:?}, but must be a command with no quote left open")
        })?;
        command = Command::new(&words[0]);
        command.args(&words[1..]).arg(&node.name);
    } else if node.method == StartMethod::Srun {
        command = Command::new("srun");
        command.args(["--nodes=1", "--ntasks=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none"]);
        command.args(["--unbuffered", "--quiet", "--export=ALL", "--job-name=rmpirun"]);
        command.arg(format!("--nodelist={}", node.name));
        STEP_VARIABLES.split(' ').for_each(|name| _ = command.env_remove(name));
    } else {
        command = Command::new("ssh");
        command.args(["-T", "-x", "-o", "BatchMode=yes"]);
        // Well within the launcher's own timeout, so that ssh gets to say why.
        let seconds = (settings.link_timeout / 3).as_secs_f64().ceil();
        if seconds > 0.0 {
            command.args(["-o", &format!("ConnectTimeout={seconds}")]);
        }
        command.arg(&node.name);
    }
    command.arg("/bin/sh");
    Ok(command)
}

/// The script that executes the file at `path`.
pub fn script_for_path(path: &Path) -> Vec<u8> {
    let missing = format!("there is no executable {path:?}; put rmpirun there, or give --send-self");
    let find =
        [b"file=", &quoted(path.as_os_str())[..], b"\n[ -x \"$file\" ] || fail ", &quoted(missing.as_ref())];
    script(&find.concat())
}

/// The script that executes the `len` bytes that follow it. Their file has lost its name before the first arrives.
pub fn script_for_bytes(len: usize) -> Vec<u8> {
    let receive = format!(
        r#"file=
        for folder in "${{TMPDIR:-/tmp}}" /dev/shm /var/tmp "$HOME"; do
            name=$(mktemp "$folder/rmpirun.XXXXXXXX" 2>/dev/null) || continue
            chmod 700 "$name" && [ -x "$name" ] && command exec 8>"$name" 9<"$name" && file=/proc/self/fd/9
            rm -f "$name"
            [ -z "$file" ] || break
        done
        [ -n "$file" ] || fail 'none of TMPDIR, /dev/shm, /var/tmp and HOME can hold an executable'
        printf 'rmpirun is %s\n' awaited
        head -c {len} >&8 || fail "cannot store rmpirun in $folder"
        exec 8>&-
        [ $(wc -c <"$file") = {len} ] || fail 'only a part of rmpirun has arrived'"#
    );
    script(receive.as_bytes())
}

/// In braces, so that the shell has read all of it before it runs any.
fn script(find_file: &[u8]) -> Vec<u8> {
    let start = format!(
        r#"{{
        fail() {{ printf '%s\n' "$1" >&2; exit 127; }}
        [ "$(uname -m)" = {ARCH} ] || fail "it is a machine of type $(uname -m), but this rmpirun is for {ARCH}"
        "#
    );
    [start.as_bytes(), find_file, b"\nexec \"$file\" ", AGENT.as_bytes(), b"\n}\n"].concat()
}

fn quoted(word: &OsStr) -> Vec<u8> {
    shlex::bytes::try_quote(word.as_bytes()).expect("paths and arguments hold no NUL").into_owned()
}
