//! The few calls that differ by system. Clusters need Linux; `demo --context` does not.

pub use system::*;

#[cfg(target_os = "linux")]
mod system {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;
    use std::{fs, io, path::Path, process::Command, time::Duration};

    use nix::sys::prctl::set_timerslack;
    use nix::sys::signal::{Signal, kill as send};
    use nix::time::clock_getcpuclockid;
    use nix::unistd::{Pid, geteuid};
    use tokio::signal::unix::{SignalKind, signal};

    pub fn is_root() -> bool {
        geteuid().is_root()
    }

    pub fn exec(mut command: Command) -> io::Error {
        command.exec()
    }

    pub fn kill(pid: i32) {
        // It may have ended by itself since.
        let _ = send(Pid::from_raw(pid), Signal::SIGKILL);
    }

    /// Lets the timers of this thread, and of all that it starts, fire that much late.
    pub fn set_timer_slack(slack: Duration) -> io::Result<()> {
        Ok(set_timerslack(slack.subsec_nanos().into())?)
    }

    pub fn cpu_time(pid: i32) -> io::Result<Duration> {
        Ok(clock_getcpuclockid(Pid::from_raw(pid))?.now()?.into())
    }

    pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
        fs::set_permissions(path, fs::Permissions::from_mode(mode))
    }

    /// Listens from the call on, not from the first poll.
    pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
        })
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::{io, path::Path, process::Command, time::Duration};

    pub fn is_root() -> bool {
        false
    }

    pub fn exec(_: Command) -> io::Error {
        io::ErrorKind::Unsupported.into()
    }

    pub fn kill(_: i32) {}

    pub fn set_timer_slack(_: Duration) -> io::Result<()> {
        Ok(())
    }

    pub fn cpu_time(_: i32) -> io::Result<Duration> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn set_mode(_: &Path, _: u32) -> io::Result<()> {
        Ok(())
    }

    pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
        Ok(async {
            let _ = tokio::signal::ctrl_c().await;
        })
    }
}
