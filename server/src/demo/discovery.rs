//! What a discovery scan of the company's machines found.

use std::fmt::Write;

const SITES: [&str; 4] = ["north", "south", "west", "east"];
const DATABASES: [&str; 3] = ["sales", "billing", "stock"];

/// A CSV file with a row for each process. One has no name, so that the Reconciliation Log has an error to show.
pub fn scan() -> anyhow::Result<String> {
    let mut csv = String::from("host,serial,site,os,process,port,database,talks_to\n");
    let mut luck = fastrand::Rng::with_seed(11);
    for site in SITES {
        for (role, count) in [("web", 8), ("app", 6), ("db", DATABASES.len())] {
            for number in 1..=count {
                let os = ["Debian 12", "Debian 13", "Rocky 9"][luck.usize(..3)];
                let host = format!("{role}{number}.{site},SN{:08X},{site},{os}", luck.u32(..));
                writeln!(csv, "{host},sshd,22,,\n{host},node_exporter,9100,,")?;
                match role {
                    "web" => writeln!(csv, "{host},nginx,443,,app{}.{site}", luck.u8(1..=6)),
                    "app" => writeln!(csv, "{host},shop,8080,,db{}.{site}", luck.usize(1..=DATABASES.len())),
                    _ => writeln!(csv, "{host},postgres,5432,{},", DATABASES[number - 1]),
                }?;
            }
        }
    }
    Ok(csv + "till7.west,,west,Windows 10,,4711,,\n")
}
