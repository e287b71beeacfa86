use std::fs;

/// What a process has used so far.
#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// The most that it has ever had resident.
    pub peak_megabytes: f64,
    pub megabytes: f64,
    /// Without the pages of the program's own file.
    pub own_megabytes: f64,
}

impl Usage {
    pub fn of(pid: u32) -> Self {
        let [status, stat] = ["status", "stat"].map(|file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap());
        let kibibytes =
            |key| status.split_once(key).unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap();
        let [peak_megabytes, megabytes, own_megabytes] =
            ["VmHWM:", "VmRSS:", "RssAnon:"].map(|key| kibibytes(key) * 1024.0 / 1e6);
        let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        // Linux counts them in hundredths of a second.
        let ticks: f64 = user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum();
        Self { cpu_seconds: ticks / 100.0, peak_megabytes, megabytes, own_megabytes }
    }
}
