//! What the environment chooses for a run. docs/performance.md lists the variables.

use std::env::var;

use crate::support::BINARY;

/// What robotgate is compared with.
#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantArray, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Rival {
    /// Another robotgate binary, with the same settings.
    Baseline,
    Floor,
    Nginx,
    Haproxy,
    /// The same binary with the default settings, which shows what a setting costs.
    Defaults,
}

pub struct Choice {
    pub binary: String,
    /// `None` unless it is among the rivals.
    pub baseline: Option<String>,
    pub rivals: Vec<Rival>,
    pub rounds: usize,
    pub seconds: usize,
    /// Parts of the names of loads, in lower case. None means every load.
    loads: Vec<String>,
}

impl Rival {
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Floor => "pingora, no rules",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Defaults => "the default proxy",
        }
    }
}

impl Choice {
    pub fn from_environment() -> Result<Self, String> {
        let (binary, baseline) = (program("BENCH_BINARY")?, program("BENCH_BASELINE")?);
        let obstacle = |rival: Rival| match rival {
            Rival::Baseline if baseline.is_none() => Some("the baseline needs BENCH_BASELINE"),
            Rival::Floor if cfg!(debug_assertions) => Some("the floor is this program, which is not optimised"),
            _ => None,
        };
        let rivals: Vec<Rival> = match list("BENCH_PEERS") {
            Some(names) => names.iter().map(|name| rival(name)).collect::<Result<_, _>>()?,
            None => ALL_RIVALS.iter().copied().filter(|rival| obstacle(*rival).is_none()).collect(),
        };
        if let Some(obstacle) = rivals.iter().find_map(|rival| obstacle(*rival)) {
            return Err(format!("BENCH_PEERS: {obstacle}"));
        }
        if binary.is_none() && cfg!(debug_assertions) {
            return Err("in a build that is not optimised, BENCH_BINARY must name the binary to measure".into());
        }
        Ok(Self {
            binary: binary.unwrap_or_else(|| BINARY.into()),
            baseline: baseline.filter(|_| rivals.contains(&Rival::Baseline)),
            rivals,
            rounds: count("BENCH_ROUNDS", 11)?,
            seconds: count("BENCH_SECONDS", 1)?,
            loads: list("BENCH_LOAD").unwrap_or_default(),
        })
    }

    pub fn has_load(&self, name: &str) -> bool {
        self.loads.is_empty() || self.loads.iter().any(|part| name.to_lowercase().contains(part))
    }

    /// A part that matches nothing is a typing mistake.
    pub fn check_loads(&self, names: &[&str]) -> Result<(), String> {
        match self.loads.iter().find(|part| !names.iter().any(|name| name.to_lowercase().contains(*part))) {
            Some(part) => Err(format!("BENCH_LOAD: {part:?} is in none of these names:\n{}", names.join("\n"))),
            None => Ok(()),
        }
    }

    /// Those of `wanted` that are chosen, in that order.
    pub fn among(&self, wanted: &[Rival]) -> Vec<Rival> {
        wanted.iter().copied().filter(|rival| self.rivals.contains(rival)).collect()
    }
}

const ALL_RIVALS: &[Rival] = <Rival as strum::VariantArray>::VARIANTS;

fn rival(name: &str) -> Result<Rival, String> {
    let known = <Rival as strum::VariantNames>::VARIANTS;
    name.parse().map_err(|_| format!("BENCH_PEERS: {name:?} is not one of {}", known.join(", ")))
}

fn list(variable: &str) -> Option<Vec<String>> {
    let text = var(variable).ok()?.to_lowercase();
    Some(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect())
}

fn count(variable: &str, usual: usize) -> Result<usize, String> {
    let Ok(text) = var(variable) else { return Ok(usual) };
    text.parse().ok().filter(|count| *count > 0).ok_or(format!("{variable}: {text:?} is not a whole number above 0"))
}

fn program(variable: &str) -> Result<Option<String>, String> {
    let Ok(file) = var(variable) else { return Ok(None) };
    let path = std::fs::canonicalize(&file).map_err(|error| format!("{variable}: {file}: {error}"))?;
    Ok(Some(path.to_string_lossy().into_owned()))
}
