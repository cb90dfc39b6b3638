//! What a seed draws.

use std::time::Duration;

use fastrand::Rng;

use super::archive::{AMPLE_ALLOWANCE, Terms, Trouble};
use super::machine::{Fault, HAS_NAMESPACES};
use super::publishing::Publishing;
use crate::sandbox::hosts::Kind;
use crate::support::{APIS, pick};

pub const AMPLE_BUDGET: u64 = 2_000_000;
pub const AMPLE_TIME: Duration = Duration::from_secs(120);
const HOSTS: [Kind; 5] = [Kind::Namespaces, Kind::Docker, Kind::Ubuntu, Kind::NoLandlock, Kind::OldKernel];

#[derive(Debug, Clone, Copy)]
pub struct Plan {
    pub seed: u64,
    pub fault: Fault,
    pub host: Kind,
    pub api: &'static str,
    pub budget: u64,
    pub usual_cap: u64,
    pub timeout: Duration,
    /// The share of replies that go wrong, in percent.
    pub mischief: u8,
    /// The server's tokenizer.
    pub bytes_per_token: u64,
    /// The replies before the model answers.
    pub steps: usize,
    pub leaves_writers: bool,
    pub has_network: bool,
    pub archive: Option<Terms>,
    pub publishing: Option<Publishing>,
}

impl Plan {
    pub fn draw(seed: u64, rng: &mut Rng) -> Self {
        let budgets = [rng.u64(4_000..15_000), rng.u64(15_000..80_000), AMPLE_BUDGET];
        let short = Duration::from_millis(rng.u64(50..3_000));
        // In turn, so that a few seeds meet them all, and 60 meet every pair.
        let (fault, host) = (Fault::ALL[seed as usize % Fault::ALL.len()], HOSTS[seed as usize % HOSTS.len()]);
        let (api, budget) = (pick(rng, &APIS), pick(rng, &budgets));
        // A signal would reach the shell that holds the small disk, and not counterfoil.
        let can_be_full = *HAS_NAMESPACES && fault.signal().is_none();
        // Only a run that finishes has much to publish.
        let may_finish = budget > 30_000 && !fault.stops_writes() && fault.signal().is_none();
        Self {
            seed,
            fault,
            api,
            budget,
            usual_cap: pick(rng, &[300, 2_000, 16_000]),
            timeout: if rng.u8(..6) == 0 { short } else { AMPLE_TIME },
            mischief: pick(rng, &[0, 15, 30, 60]),
            bytes_per_token: pick(rng, &[1, 3, 4]),
            steps: rng.usize(1..13),
            host: match rng.u8(..50) {
                0 => Kind::Neither,
                _ if host.has_mounts() && !*HAS_NAMESPACES => Kind::Docker,
                _ => host,
            },
            leaves_writers: rng.u8(..3) == 0,
            has_network: rng.u8(..3) == 0,
            archive: (rng.u8(..3) == 0).then(|| Terms::draw(budget, can_be_full, rng)),
            publishing: (rng.u8(..12) < if may_finish { 8 } else { 1 }).then(|| Publishing::draw(rng)),
        }
    }

    /// Whether nothing stands in the run's way.
    pub fn is_easy(&self) -> bool {
        matches!(self.fault, Fault::None | Fault::NoHome | Fault::ClosedStdout)
            && (self.mischief, self.budget, self.timeout) == (0, AMPLE_BUDGET, AMPLE_TIME)
            && self.host != Kind::Neither
            && self.archive.is_none_or(|it| (it.allowance, it.trouble) == (AMPLE_ALLOWANCE, Trouble::None))
    }
}
