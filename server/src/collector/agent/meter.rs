//! How busy the machine is, or the cgroup where that has limits.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use heddle_model::Reading;
use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

pub struct Meter {
    system: System,
    pid: Pid,
    quota: Option<Quota>,
}

impl Meter {
    /// CPU load is the difference between two samples, which must be this far apart.
    pub const SHORTEST_INTERVAL: Duration = Duration::from_millis(250);

    pub fn new() -> Result<Self> {
        let (mut system, pid) =
            (System::new().context("cannot measure this machine")?, Pid::from_u32(std::process::id()));
        system.refresh_cpu_usage();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Ok(Self { system, pid, quota: Quota::find(&groups, Path::new("/sys/fs/cgroup")) })
    }

    pub fn read(&mut self) -> Reading {
        self.system.refresh_cpu_usage();
        self.system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let cpu_load =
            self.quota.as_mut().and_then(Quota::load).unwrap_or(f64::from(self.system.global_cpu_usage()) / 100.0);
        let total = self.system.total_memory();
        let group = self
            .system
            .process(self.pid)
            .and_then(|own| own.cgroup_limits())
            .filter(|group| group.total_memory < total);
        // Without the page cache, which gives way to whatever needs the room.
        let (used, total) = group.map_or((total.saturating_sub(self.system.available_memory()), total), |group| {
            (group.rss, group.total_memory)
        });
        Reading { cpu_load: percent(cpu_load), memory: (total > 0).then(|| percent(used as f64 / total as f64)) }
    }
}

fn percent(share: f64) -> f32 {
    if share.is_nan() { 0.0 } else { (share.clamp(0.0, 1.0) * 1_000.0).round() as f32 / 10.0 }
}

/// The tightest CPU limit among this process's cgroup and those above it. `sysinfo` reads only their memory limits.
struct Quota {
    cpus: f64,
    usage: PathBuf,
    last: (Instant, Duration),
}

impl Quota {
    /// `groups` is the text of `/proc/self/cgroup`. In a container, the folders of the groups above are not there.
    fn find(groups: &str, root: &Path) -> Option<Self> {
        let read = |path: PathBuf| fs::read_to_string(path).ok();
        let limit = |controllers: &str, group: &Path| {
            let (text, usage) = if controllers.is_empty() {
                (read(root.join(group).join("cpu.max"))?, root.join(group).join("cpu.stat"))
            } else {
                let folder = controllers.split(',').any(|name| name == "cpu").then(|| root.join("cpu").join(group))?;
                let text = read(folder.join("cpu.cfs_quota_us"))? + " " + &read(folder.join("cpu.cfs_period_us"))?;
                (text, root.join("cpuacct").join(group).join("cpuacct.usage"))
            };
            let mut numbers = text.split_whitespace().map(|number| number.parse::<u32>().ok().map(f64::from));
            let cpus = numbers.next()?? / numbers.next()??;
            Some(Self { cpus, last: (Instant::now(), cpu_time(&usage)?), usage })
        };
        let memberships = groups.lines().filter_map(|link| link.split_once(':')?.1.split_once(":/"));
        let limits = memberships.flat_map(|(controllers, own)| {
            Path::new(own).ancestors().filter_map(move |group| limit(controllers, group))
        });
        limits.min_by(|a, b| a.cpus.total_cmp(&b.cpus))
    }

    fn load(&mut self) -> Option<f64> {
        let (then, before) = std::mem::replace(&mut self.last, (Instant::now(), cpu_time(&self.usage)?));
        Some(self.last.1.saturating_sub(before).as_secs_f64() / then.elapsed().as_secs_f64() / self.cpus)
    }
}

fn cpu_time(usage: &Path) -> Option<Duration> {
    let text = fs::read_to_string(usage).ok()?;
    match text.lines().find_map(|link| link.strip_prefix("usage_usec ")) {
        Some(microseconds) => microseconds.parse().ok().map(Duration::from_micros),
        None => text.trim().parse().ok().map(Duration::from_nanos),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(groups: &str, files: &[(&str, &str)]) -> Option<(f64, Duration)> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files.iter().map(|(name, text)| (root.path().join(name), text)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Quota::find(groups, root.path()).map(|quota| (quota.cpus, quota.last.1))
    }

    #[test]
    fn the_tightest_limit_counts_in_both_versions_of_cgroups() {
        let unlimited = [("a/b/cpu.max", "max 100000\n"), ("a/b/cpu.stat", "usage_usec 1\n")];
        assert_eq!(quota("0::/a/b\n", &unlimited), None);
        let above = [("a/cpu.max", "50000 100000\n"), ("a/cpu.stat", "usage_usec 2000000\nuser_usec 1\n")];
        let root = [("cpu.max", "400000 100000\n"), ("cpu.stat", "usage_usec 9\n")];
        assert_eq!(quota("0::/a/b\n", &[unlimited, above, root].concat()), Some((0.5, Duration::from_secs(2))));

        let version_1 = |microseconds| {
            let files = [
                ("cpu/cpu.cfs_quota_us", microseconds),
                ("cpu/cpu.cfs_period_us", "100000\n"),
                ("cpuacct/cpuacct.usage", "3000000000\n"),
            ];
            quota("4:memory:/x\n2:cpu,cpuacct:/docker/1\n", &files)
        };
        assert_eq!((version_1("-1\n"), version_1("200000\n")), (None, Some((2.0, Duration::from_secs(3)))));
    }
}
