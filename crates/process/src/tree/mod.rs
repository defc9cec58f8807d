//! The machine's processes, as trees.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
mod portable;
mod process;
mod table;

pub(crate) use self::table::{
    ProcessIdentity, ProcessTable, has_variables, session_of, signal_tree, to_pid,
};
