//! What each of a node's ranks starts with: its CPUs, program, directory and environment.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use super::executable;
use super::job::{Job, Program, RANK_VARIABLES, SIZE_VARIABLES, environment};
use super::ranks::{check_named_ranks, counts, machine_and_placement};
use crate::base::Settings;
use crate::job::bootstrap::tuning::load_tuning;
use crate::job::control::ticket;
use crate::job::tuning::Tuning;
use crate::job::{RankTicket, placement};
use crate::launch::preload::audit::JOINING;
use crate::launch::{Environment, Failure, Loader, printable};
use crate::topo::{CpuSet, Locality, Machine, OpenMp};

/// One node's part of a job on several.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeShare {
    pub node: usize,
    pub host: String,
    /// Its ranks, rising.
    pub ranks: Vec<u32>,
    /// The size of the whole job.
    pub size: usize,
}

impl NodeShare {
    /// Of what each rank of the job has, that of these.
    fn pick<T: Clone>(&self, all: &[T]) -> Vec<T> {
        self.ranks.iter().map(|&rank| all[rank as usize].clone()).collect()
    }
}

/// A job that is ready to start. Its ranks are those of this node, counted from zero: see [`world`](Self::world).
pub struct JobPlan {
    pub settings: Settings,
    pub machine: Machine,
    pub tuning: Tuning,
    pub images: Vec<ExecImage>,
    /// For each rank, an index into `images`.
    pub apps: Vec<usize>,
    /// For each rank, its CPUs.
    pub bindings: Vec<CpuSet>,
    /// `None` if the job has no other node.
    pub share: Option<NodeShare>,
    /// Whether a rank has started it.
    pub is_spawned: bool,
    /// Whether the ranks of all virtual nodes together have to take turns on CPUs.
    pub crowded: bool,
    /// The ranks of other jobs that run when it starts.
    pub alongside: usize,
    /// What runs in place of the program of the rank that is debugged.
    debugger: Option<ExecImage>,
    all_cpus: CpuSet,
    /// For each program. Its list of places is not in its image, since each rank gets its own.
    openmp: Vec<OpenMp>,
}

/// One program, in the form that `execve` takes.
#[derive(Clone, Default)]
pub struct ExecImage {
    /// What messages call it.
    pub name: String,
    pub file: CString,
    pub argv: Vec<CString>,
    pub wdir: Option<CString>,
    /// The variables that all its ranks share.
    pub environment: Vec<CString>,
    /// The descriptors that it keeps. `None` if it is sure to use rmpi, and so is no wrapper and needs no PMI.
    pub inherited: Option<Vec<RawFd>>,
    /// The variables that the user gave it, which the jobs that it spawns get too.
    pub export: Vec<(OsString, Option<OsString>)>,
    /// Its `MPI_APPNUM`.
    pub app: usize,
}

impl JobPlan {
    /// That of a whole job, or of one node's `share`. A share has no tuning, since only the head reads that file.
    pub fn new(job: &Job, loader: Option<&Loader>, share: Option<NodeShare>) -> Result<Self, Failure> {
        let settings = &job.settings;
        let mut environments: Vec<_> = job.programs.iter().map(environment).collect();
        let (machine, mut placement) =
            machine_and_placement(settings, &environments).map_err(Failure::usage)?;
        let nodes_size = share.as_ref().map(|share| share.size);
        let counts = counts(job, || nodes_size.unwrap_or_else(|| placement.default_ranks(&machine)))?;
        let mut apps: Vec<_> =
            counts.iter().enumerate().flat_map(|(app, &count)| std::iter::repeat_n(app, count)).collect();
        let size = apps.len();
        if let Some(nodes) = nodes_size.filter(|&nodes| nodes != size) {
            return Err(Failure::usage(format!("the programs have {size} ranks, and the nodes {nodes}")));
        }
        // Virtual nodes are placed together, or all would take the same CPUs.
        let apart = share.as_ref().filter(|_| settings.virtual_nodes.is_none());
        let placed = apart.map_or_else(|| apps.clone(), |share| share.pick(&apps));
        if let Some(share) = apart.filter(|_| settings.rankfile.is_some()) {
            // Its lists are for the ranks of the job, and others for those of each node.
            placement.rank_cpus = placement.rank_cpus.map(|lists| lists.of_ranks(&share.ranks));
        }
        let mut bindings = placement.bindings_of(&machine, &placed).map_err(Failure::usage)?;
        let mut crowded = false;
        if let Some(share) = &share {
            apps = share.pick(&apps);
            if apart.is_none() {
                crowded = Locality::new(machine.clone(), bindings.iter().cloned()).crowded();
                bindings = share.pick(&bindings);
            }
        }
        let tuning = if share.is_some() { Ok(Tuning::default()) } else { load_tuning(settings) };
        let tuning = tuning.map_err(Failure::usage)?;
        check_named_ranks(settings, size)?;

        for (environment, openmp) in environments.iter_mut().zip(&placement.openmp) {
            if let Some(places) = &openmp.places {
                environment.remove(OsStr::new(places.name));
            }
            if size > 1 {
                // It would come before the one that stops Open MPI.
                environment.remove(OsStr::new(ticket::STOP_OPEN_MPI[0]));
            }
            let sizes = numbered(SIZE_VARIABLES, [size, apps.len()]);
            environment.extend(sizes.map(|(name, size)| (name.into(), size.into())));
            if settings.initial_errhandler != Settings::default().initial_errhandler {
                environment
                    .insert("RMPI_INITIAL_ERRHANDLER".into(), settings.initial_errhandler.clone().into());
            }
            if let Some(threads) = placement.threads() {
                environment.entry("OMP_NUM_THREADS".into()).or_insert(threads.to_string().into());
            }
        }
        // A node need not have the programs that only others run.
        let image = |(app, (program, environment))| match apps.contains(&app) || share.is_none() {
            true => ExecImage::new(program, environment, loader).map(|image| ExecImage { app, ..image }),
            false => Ok(ExecImage::default()),
        };
        let images: Vec<_> =
            job.programs.iter().zip(environments).enumerate().map(image).collect::<Result<_, _>>()?;
        let debugger = settings.debug.map(|rank| images[apps[rank]].under_gdb()).transpose()?;
        let (plan, openmp) = (Self::empty(settings.clone(), machine, tuning), placement.openmp);
        Ok(Self { images, apps, bindings, share, crowded, debugger, openmp, ..plan })
    }

    fn empty(settings: Settings, machine: Machine, tuning: Tuning) -> Self {
        Self {
            all_cpus: machine.cpus(),
            settings,
            machine,
            tuning,
            images: Vec::new(),
            apps: Vec::new(),
            bindings: Vec::new(),
            share: None,
            is_spawned: false,
            crowded: false,
            alongside: 0,
            debugger: None,
            openmp: Vec::new(),
        }
    }

    /// That of a singleton, which runs already.
    pub fn of_singleton(settings: Settings, name: &str) -> Result<Self, Failure> {
        let machine = placement::machine(&settings).map_err(Failure::usage)?;
        let images = vec![ExecImage { name: printable(name.as_ref()), ..ExecImage::default() }];
        let (tuning, bindings) = (load_tuning(&settings).map_err(Failure::usage)?, vec![machine.cpus()]);
        Ok(Self { images, apps: vec![0], bindings, ..Self::empty(settings, machine, tuning) })
    }

    pub fn universe(&self) -> usize {
        placement::universe(&self.settings, &self.machine, self.size() + self.alongside)
    }

    pub fn size(&self) -> usize {
        self.apps.len()
    }

    pub fn world_size(&self) -> usize {
        self.share.as_ref().map_or(self.size(), |share| share.size)
    }

    /// A rank's number in the whole job.
    pub fn world(&self, rank: usize) -> usize {
        self.share.as_ref().map_or(rank, |share| share.ranks[rank] as usize)
    }

    pub fn world_ranks(&self) -> impl Iterator<Item = usize> {
        (0..self.size()).map(|rank| self.world(rank))
    }

    /// Undoes [`world`](Self::world), for a rank of this node.
    pub fn local(&self, rank: usize) -> Option<usize> {
        self.share.as_ref().map_or(Some(rank), |share| share.ranks.binary_search(&(rank as u32)).ok())
    }

    /// The CPUs to pin a rank to, unless it keeps the launcher's.
    pub fn pinning(&self, rank: usize) -> Option<&CpuSet> {
        Some(&self.bindings[rank]).filter(|&cpus| !self.machine.is_synthetic() && !self.is_all(cpus))
    }

    fn is_all(&self, cpus: &CpuSet) -> bool {
        *cpus == self.all_cpus && self.settings.cpu_set.is_none()
    }

    /// A line for each rank.
    pub fn describe_bindings(&self) -> String {
        let pretended = if self.machine.is_synthetic() { " (pretended)" } else { "" };
        let host = self.share.as_ref().map_or(String::new(), |share| format!(" on {}", share.host));
        let line = |(rank, cpus): (usize, &CpuSet)| {
            let verb = if self.is_all(cpus) { "may run on all CPUs:" } else { "is bound to CPUs" };
            format!("rmpirun: rank {}{host} {verb} {cpus}{pretended}\n", self.world(rank))
        };
        self.bindings.iter().enumerate().map(line).collect()
    }

    pub fn image(&self, rank: usize) -> &ExecImage {
        &self.images[self.apps[rank]]
    }

    /// Whether a rank gets a socket for PMI. Alone another MPI needs none, and it could not reach parents.
    pub fn offers_pmi(&self, rank: usize) -> bool {
        self.image(rank).inherited.is_some() && self.world_size() > 1 && !self.is_spawned
    }

    pub fn offers_any_pmi(&self) -> bool {
        (0..self.size()).any(|rank| self.offers_pmi(rank))
    }

    /// The variables that a rank gets besides its program's. `pmi` is its descriptor for that.
    pub fn own_variables(&self, ticket: &RankTicket, rank: usize, pmi: Option<RawFd>) -> Vec<CString> {
        let mut own = Vec::from_iter(numbered(RANK_VARIABLES, [ticket.rank as usize, rank]));
        own.push((RankTicket::VARIABLE, ticket.to_string()));
        if let Some(pmi) = pmi {
            own.extend(["PMI_FD", ticket::OWN_PMI].map(|name| (name, pmi.to_string())));
            own.push((ticket::STOP_OPEN_MPI[0], ticket::STOP_OPEN_MPI[1].into()));
        }
        if let Some(places) = &self.openmp[self.apps[rank]].places {
            let text = self.pinning(rank).map_or_else(|| places.text.clone(), |cpus| places.within(cpus));
            own.push((places.name, text));
        }
        let mut entries = Vec::from_iter(own.iter().map(|(name, value)| format!("{name}={value}")));
        if self.image(rank).inherited.is_some() {
            own.extend(numbered(SIZE_VARIABLES, [self.world_size(), self.size()]));
            for (name, value) in own.iter().filter(|(name, _)| JOINING.contains(name)) {
                entries.extend(ticket::CONTAINER_PREFIXES.map(|prefix| format!("{prefix}{name}={value}")));
            }
        }
        entries.into_iter().map(|text| CString::new(text).expect("names and numbers hold no NUL")).collect()
    }

    /// The debugger to run in place of a rank's program, if it is the one.
    pub fn debugger(&self, rank: usize) -> Option<&ExecImage> {
        self.debugger.as_ref().filter(|_| self.settings.debug == Some(rank))
    }
}

/// Variables, each with its number: that in the job, or that on the node.
fn numbered(
    names: [&[&'static str]; 2],
    numbers: [usize; 2],
) -> impl Iterator<Item = (&'static str, String)> {
    names
        .into_iter()
        .zip(numbers)
        .flat_map(|(names, number)| names.iter().map(move |&name| (name, number.to_string())))
}

impl ExecImage {
    fn under_gdb(&self) -> Result<Self, Failure> {
        let found = executable::find(&["gdb".into()], std::env::var_os("PATH").as_deref(), None);
        let (file, _) = found.map_err(|it| Failure::new(it.status, format!("--debug {}", it.message)))?;
        let words = [c"gdb", c"-q", c"--args", &self.file].map(CString::from);
        let argv = words.into_iter().chain(self.argv[1..].iter().cloned()).collect();
        Ok(Self { file: c_string(file.into())?, argv, ..self.clone() })
    }

    fn new(program: &Program, mut env: Environment, loader: Option<&Loader>) -> Result<Self, Failure> {
        let name = program.argv.first().ok_or_else(|| Failure::usage("no program to run"))?;
        let wdir = program.wdir.as_ref().map(|wdir| folder(wdir.as_ref())).transpose()?;
        env.extend(wdir.clone().map(|wdir| ("PWD".into(), wdir.into())));
        let folders = Vec::from_iter(program.search_path.iter().chain(env.get(OsStr::new("PATH"))).cloned());
        let search = (!folders.is_empty()).then(|| folders.join(OsStr::new(":")));
        let (file, argv) = match &program.file {
            Some(file) => (file.clone(), program.argv.clone()),
            None => executable::find(&program.argv, search.as_deref(), wdir.as_deref())?,
        };
        let inherited = loader.and_then(|loader| loader.serve(&file, &mut env));
        let variables = env.into_iter().map(|(name, value)| [name, "=".into(), value].into_iter().collect());
        Ok(Self {
            name: printable(name),
            file: c_string(file.into())?,
            argv: argv.into_iter().map(c_string).collect::<Result<_, _>>()?,
            wdir: wdir.map(|wdir| c_string(wdir.into())).transpose()?,
            environment: variables.map(c_string).collect::<Result<_, _>>()?,
            inherited,
            export: program.export.clone(),
            app: 0,
        })
    }
}

fn folder(path: &Path) -> Result<PathBuf, Failure> {
    // With the dot, a file is refused as "not a directory".
    let entered =
        access(&path.join("."), AccessFlags::X_OK).map_err(Into::into).and_then(|()| path.canonicalize());
    entered.map_err(|cause| Failure::usage(format!("cannot use {path:?} as the working folder: {cause}")))
}

fn c_string(text: OsString) -> Result<CString, Failure> {
    CString::new(text.into_vec()).map_err(|_| Failure::usage("an argument or a variable holds a NUL byte"))
}
