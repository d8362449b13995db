//! Everything that discovery and the compilers learn from outside, as a value.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::loader;

/// The variables, file system and loaded libraries that rocKE sees.
///
/// Nothing in this crate reads the process's environment except [`Environment::current`], and nothing writes it.
#[derive(Clone, Debug)]
pub struct Environment {
    vars: BTreeMap<OsString, OsString>,
    root: PathBuf,
    /// `None` asks the dynamic loader at each search, since a host may load HIP at any time.
    mapped: Option<Vec<PathBuf>>,
    python_sites: Vec<PathBuf>,
}

/// Where the Python interpreter that runs in this process keeps its packages.
static PYTHON_SITES: OnceLock<Vec<PathBuf>> = OnceLock::new();

impl Environment {
    /// The environment of this process.
    pub fn current() -> Self {
        let python_sites = PYTHON_SITES.get().cloned().unwrap_or_default();
        Self {
            vars: std::env::vars_os().collect(),
            root: "/".into(),
            mapped: None,
            python_sites,
        }
    }

    /// Tells every later [`current`](Self::current) which `site-packages` folders the Python interpreter in this
    /// process imports from. No variable says so when its environment is not activated. Only the first call counts.
    pub fn set_python_sites(sites: Vec<PathBuf>) {
        PYTHON_SITES.get_or_init(|| sites);
    }

    /// An environment with no variables and no libraries loaded, in which fixed places such as `/opt` are
    /// sought under `root`. Paths in variables are taken as they are.
    pub fn isolated(root: impl Into<PathBuf>) -> Self {
        Self {
            vars: BTreeMap::new(),
            root: root.into(),
            mapped: Some(Vec::new()),
            python_sites: Vec::new(),
        }
    }

    /// Sets a variable.
    #[must_use]
    pub fn with_var(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.vars.insert(name.into(), value.as_ref().into());
        self
    }

    /// Treats exactly these libraries as loaded into the process.
    #[must_use]
    pub fn with_mapped(mut self, libraries: impl IntoIterator<Item = PathBuf>) -> Self {
        self.mapped = Some(libraries.into_iter().collect());
        self
    }

    /// A variable's value. An empty one counts as unset.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.vars
            .get(OsStr::new(name))
            .map(OsString::as_os_str)
            .filter(|value| !value.is_empty())
    }

    /// Where a fixed absolute path lies in this environment.
    pub fn path(&self, absolute: impl AsRef<Path>) -> PathBuf {
        let path = absolute.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// `ROCKE_CACHE_DIR`, else `rocke` in the user's cache directory. With no home there is none.
    pub fn cache_dir(&self) -> Option<PathBuf> {
        let absolute = |name| {
            self.var(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let chosen = self
            .var("ROCKE_CACHE_DIR")
            .and_then(|dir| std::path::absolute(dir).ok());
        chosen
            .or_else(|| Some(absolute("XDG_CACHE_HOME")?.join("rocke")))
            .or_else(|| Some(absolute("HOME")?.join(".cache/rocke")))
    }

    pub(crate) fn vars(&self) -> &BTreeMap<OsString, OsString> {
        &self.vars
    }

    /// A variable that holds a setting. `parse` gets it trimmed and in lower case.
    pub(crate) fn setting<T>(
        &self,
        variable: &'static str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, SettingError> {
        let value = self.var(variable).unwrap_or_default().to_string_lossy();
        if value.trim().is_empty() {
            return Ok(None);
        }
        let error = || SettingError {
            variable,
            value: value.to_string(),
            expected: expected.into(),
        };
        parse(&value.trim().to_ascii_lowercase())
            .map(Some)
            .ok_or_else(error)
    }

    pub(crate) fn number(&self, variable: &'static str) -> Result<Option<u64>, SettingError> {
        self.setting(variable, "a whole number", |text| text.parse().ok())
    }

    /// The directories in a variable such as `PATH`. Relative ones are dropped, so that the working directory
    /// never decides what runs.
    pub(crate) fn dirs(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        std::env::split_paths(self.var(name).unwrap_or_default()).filter(|dir| dir.is_absolute())
    }

    /// The first file on `PATH` with this name.
    pub(crate) fn program(&self, name: &str) -> Option<PathBuf> {
        self.dirs("PATH")
            .map(|dir| dir.join(name))
            .find(|path| path.is_file())
    }

    pub(crate) fn python_sites(&self) -> &[PathBuf] {
        &self.python_sites
    }

    pub(crate) fn mapped(&self) -> Vec<PathBuf> {
        self.mapped.clone().unwrap_or_else(loader::mapped_libraries)
    }

    /// The directories that the dynamic loader searches before its cache, and those that it searches after.
    pub(crate) fn loader_dirs(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (system, mut first): (Vec<_>, Vec<_>) = loader::search_path()
            .into_iter()
            .partition(|dir| loader::is_system_dir(dir));
        if self.mapped.is_some() {
            first.clear();
        }
        (
            self.dirs("LD_LIBRARY_PATH").chain(first).collect(),
            system.iter().map(|dir| self.path(dir)).collect(),
        )
    }
}

/// An environment variable has a value that means nothing to us.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{variable} is `{}`, but must be {expected}", value.escape_debug())]
pub struct SettingError {
    /// The variable's name.
    pub variable: &'static str,
    /// What it holds.
    pub value: String,
    /// What it may hold.
    pub expected: String,
}
