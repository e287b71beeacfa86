//! What a seed picks.

use fastrand::Rng;

use crate::support::Engine;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    Table(Engine),
    /// A table that the server writes, also for a collector.
    Warehouse(Engine),
    File,
    Api,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Replace,
    Append,
    Upsert,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Server,
    Collector,
    Gateway,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub origin: Engine,
    pub destination: Destination,
    pub mode: Mode,
    /// `id` or `changed`.
    pub cursor: Option<&'static str>,
    pub place: Place,
    pub retries: u32,
    pub threads: u32,
    /// It has enough rows for the fast paths, and no step that would keep them from passing through.
    pub is_large: bool,
}

/// Where in the commit protocol a fault strikes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Point {
    BeforeCommit,
    /// The destination has committed, and its reply is held back.
    AfterCommit,
    /// At one of the messages to the destination.
    Message(u32),
    /// Before one of the parts of a table commits.
    Part(u32),
    /// The server has taken one of a collector's deliveries, and its answer is held back.
    Answer(u32),
    /// After so many looks at the run, for a destination that has no connection.
    Look(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blow {
    Cut,
    /// For an API.
    Refuse,
    Cancel,
    KillServer,
    KillCollector,
    TerminateCollector,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub point: Point,
    pub blow: Blow,
    /// How many rows arrive before the next attempt.
    pub arrivals: u64,
    pub sequel: Sequel,
}

/// What the user does about a run that has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sequel {
    RunAgain,
    RunFailedRows,
    NewRun,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Insert(u64),
    /// Of the row at so many thousandths of the table.
    Edit(u64),
    /// Inserts a row in a transaction that stays open.
    Begin,
    Commit,
    Run(Option<Fault>),
    /// Says the same in other words.
    Respell,
    /// Deletes the pipeline, and makes it again under another name.
    Rename,
    DropTable,
}

#[derive(Debug)]
pub struct ThreadPlan {
    pub setup: Setup,
    pub steps: Vec<Step>,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Setup {
    fn of(random: &mut Rng) -> Self {
        use Destination::{Api, File, Table, Warehouse};
        let engines = [Engine::Postgres, Engine::Mariadb, Engine::Sqlite];
        let place = pick(
            random,
            &[Place::Server, Place::Server, Place::Server, Place::Collector, Place::Collector, Place::Gateway],
        );
        let engine = pick(random, &engines);
        let destination = match place {
            Place::Collector => pick(random, &[Warehouse(engine), Warehouse(engine), Table(engine), Api]),
            Place::Server | Place::Gateway => {
                pick(random, &[Warehouse(engine), Table(engine), Table(engine), Table(engine), File, Api, Api])
            }
        };
        let cursor = pick(random, &[None, Some("id"), Some("id"), Some("changed"), Some("changed")])
            .filter(|_| place != Place::Gateway);
        let mode = match destination {
            File | Api => Mode::Append,
            _ if cursor.is_some() || place == Place::Gateway => {
                pick(random, &[Mode::Append, Mode::Append, Mode::Upsert])
            }
            _ => pick(random, &[Mode::Append, Mode::Upsert, Mode::Replace]),
        };
        let (origin, retries, threads) = (pick(random, &engines), random.u32(..2), pick(random, &[1, 4]));
        Self { origin, destination, mode, cursor, place, retries, threads, is_large: false }
    }

    /// That of its table, if it has one.
    pub fn engine(&self) -> Option<Engine> {
        match self.destination {
            Destination::Table(engine) | Destination::Warehouse(engine) => Some(engine),
            Destination::File | Destination::Api => None,
        }
    }

    fn fault(&self, random: &mut Rng) -> Fault {
        let (mut points, mut blows) = (Vec::new(), vec![Blow::KillServer]);
        match self.engine() {
            Some(Engine::Postgres | Engine::Mariadb) => {
                points.extend([
                    Point::BeforeCommit,
                    Point::AfterCommit,
                    Point::AfterCommit,
                    Point::Message(random.u32(..60)),
                ]);
            }
            None if self.destination == Destination::Api => points.push(Point::Message(random.u32(..6))),
            _ => points.push(Point::Look(random.u32(..4))),
        }
        if self.place == Place::Collector {
            points.extend([Point::Answer(random.u32(..3)); 3]);
            blows.extend([Blow::KillCollector, Blow::KillCollector, Blow::TerminateCollector]);
        }
        let point = pick(random, &points);
        blows.extend((!matches!(point, Point::Look(_))).then_some(Blow::Cut));
        if self.place != Place::Gateway {
            blows.push(Blow::Cancel);
            blows.extend(
                (self.destination == Destination::Api && matches!(point, Point::Message(_)))
                    .then_some([Blow::Refuse; 2])
                    .into_iter()
                    .flatten(),
            );
        }
        let sequel = pick(random, &[Sequel::RunAgain, Sequel::RunFailedRows, Sequel::NewRun]);
        Fault { point, blow: pick(random, &blows), arrivals: pick(random, &[0, 3, 10]), sequel }
    }
}

impl ThreadPlan {
    pub fn large(seed: u64) -> Self {
        let (origin, far) = [
            (Engine::Postgres, Engine::Postgres),
            (Engine::Postgres, Engine::Mariadb),
            (Engine::Mariadb, Engine::Postgres),
            (Engine::Postgres, Engine::Sqlite),
        ][seed as usize / 3 % 4];
        let (random, mode) =
            (&mut Rng::with_seed(seed), [Mode::Replace, Mode::Append, Mode::Upsert][seed as usize % 3]);
        let (destination, place) = (Destination::Table(far), Place::Server);
        let mut plan = Self::with(
            Setup { origin, destination, mode, cursor: None, place, is_large: true, ..Setup::of(random) },
            random,
        );
        plan.steps.retain(|step| !matches!(step, Step::Begin | Step::Commit));
        plan.steps.splice(..0, [Step::Insert(1_000), Step::Run(None)]);
        plan
    }

    pub fn of(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        Self::with(Setup::of(random), random)
    }

    fn with(setup: Setup, random: &mut Rng) -> Self {
        let (mut steps, mut is_open) = (vec![Step::Insert(pick(random, &[0, 8, 8, 20]))], false);
        for _ in 0..4 {
            for _ in 0..pick(random, &[0, 0, 1, 2, 3]) {
                // More rows than a cursor reads again in any case. Only PostgreSQL tells of what is open behind them.
                let may_flood = setup.engine().is_some()
                    && setup.cursor.is_some()
                    && (!is_open || setup.origin == Engine::Postgres);
                steps.push(match random.u32(..12) {
                    0..=2 => Step::Edit(pick(random, &[0, 500, 999, 999])),
                    3..=5 if setup.place != Place::Gateway => {
                        is_open = !is_open;
                        if is_open { Step::Begin } else { Step::Commit }
                    }
                    6 => Step::Respell,
                    7 if setup.engine().is_some() && setup.place != Place::Gateway => Step::Rename,
                    8 if setup.engine().is_some() => Step::DropTable,
                    9 if may_flood => Step::Insert(1_200),
                    _ => Step::Insert(random.u64(1..12)),
                });
                if matches!(steps.last(), Some(Step::Begin)) {
                    steps.push(Step::Insert(if setup.origin == Engine::Postgres && may_flood { 1_200 } else { 3 }));
                }
            }
            steps.push(Step::Run((random.u32(..3) > 0).then(|| setup.fault(random))));
        }
        steps.extend(is_open.then_some(Step::Commit));
        steps.push(Step::Run(None));
        Self { setup, steps }
    }
}
