//! The command that brings a stale bundle up to date for some work.

use super::work::Work;
use crate::{Engine, Error};

impl Engine {
    /// `error`, but if it is about a stale bundle, with the command for all of `work` and not for a
    /// lone kernel.
    pub(crate) fn naming(&self, work: &Work, error: Error) -> Error {
        match (error, self.migration(work)) {
            (Error::StaleBundle { dir, cause, .. }, Some(command)) => Error::StaleBundle {
                dir,
                command,
                cause,
            },
            (error, _) => error,
        }
    }

    pub(crate) fn migration_if_recompiled(&self, work: &Work) -> Option<String> {
        let has_recompiled = self.bundle.as_ref()?.has_recompiled();
        has_recompiled.then(|| self.migration(work))?
    }

    fn migration(&self, work: &Work) -> Option<String> {
        Some(
            self.bundle
                .as_ref()?
                .migration_command(work.command_line(self.graph_file.as_deref())),
        )
    }
}
