//! The stand-in for a command that this build leaves out.

use std::ffi::OsString;

use anyhow::{Result, bail};

// It takes any arguments, so that the error names the feature and not the first flag.
#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Lacking {
    #[arg(allow_hyphen_values = true, hide = true)]
    _arguments: Vec<OsString>,
}

impl Lacking {
    pub(super) fn refuse(self, what: &str, feature: &str) -> Result<()> {
        bail!("this build has no {what}; install the command with `--features {feature}`")
    }
}
