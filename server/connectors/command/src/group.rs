//! A command's process group, which ends whole: a child of the command must not outlive its thread.

use std::process::Stdio;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

const TERM_GRACE: Duration = Duration::from_secs(2);
/// Only a process that is stuck in the kernel, or has become another user's, outlasts this.
const KILL_GRACE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

pub(crate) struct Group {
    pub leader: Child,
    id: Pid,
    /// A shell that kills the group when its input closes, which happens even if this process is killed.
    watchdog: Option<Child>,
}

impl Group {
    pub fn start(mut command: Command) -> io::Result<Self> {
        let leader = command.process_group(0).spawn()?;
        let id = leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).ok_or(io::ErrorKind::NotFound)?;
        let watchdog = Command::new("/bin/sh")
            .args(["-c", r#"read -r _; kill -s KILL -- "-$1""#, "heddle-watchdog", &id.as_raw_nonzero().to_string()])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Ok(Self { leader, id, watchdog: watchdog.ok() })
    }

    /// Returns when no process of the group is left.
    pub async fn end(&mut self) {
        for (signal, grace) in [(Signal::TERM, TERM_GRACE), (Signal::KILL, KILL_GRACE)] {
            if self.is_alive() {
                _ = kill_process_group(self.id, signal);
                let deadline = Instant::now() + grace;
                while self.is_alive() && Instant::now() < deadline {
                    sleep(POLL).await;
                }
            }
        }
        if let Some(mut watchdog) = self.watchdog.take() {
            _ = watchdog.kill().await;
        }
    }

    fn is_alive(&mut self) -> bool {
        matches!(self.leader.try_wait(), Ok(None))
            || test_kill_process_group(self.id).is_ok() && !self.has_only_zombies()
    }

    /// In a container whose first process reaps nothing, orphans stay in their group after they have ended.
    fn has_only_zombies(&self) -> bool {
        let Ok(processes) = fs::read_dir("/proc") else { return false };
        let group = self.id.as_raw_nonzero().to_string();
        let is_running_member = |stat: String| {
            let fields: Vec<&str> = stat.rsplit(") ").next().unwrap_or_default().split(' ').take(3).collect();
            matches!(fields[..], [state, _, member_of] if member_of == group && state != "Z")
        };
        let is_process = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
        let stats = processes.flatten().filter(is_process).map(|entry| fs::read_to_string(entry.path().join("stat")));
        !stats.flatten().any(is_running_member)
    }
}
