//! Where a run sent its requests, and at which prices and factors. Many runs share one copy.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::evidence::event::{Purpose, Recipient, SessionStarted, Totals};
use crate::evidence::report::ModelTokens;
use crate::tokens::Factors;

/// How many distinct routes each thread remembers. Past that, a run keeps its own copy.
const REMEMBERED: usize = 256;

#[derive(PartialEq)]
struct Routes {
    recipients: Vec<Recipient>,
    /// Each provider's id, with a model of it that was billed.
    models: Vec<(String, String)>,
}

thread_local! {
    static KNOWN: RefCell<Vec<Arc<Routes>>> = const { RefCell::new(Vec::new()) };
}

impl Routes {
    fn shared(self) -> Arc<Self> {
        KNOWN.with_borrow_mut(|known| {
            if let Some(same) = known.iter().find(|routes| ***routes == self) {
                return same.clone();
            }
            let new = Arc::new(self);
            known.extend((known.len() < REMEMBERED).then(|| new.clone()));
            new
        })
    }
}

/// What one run used of each model, whatever for.
pub struct RoutedUsage {
    routes: Arc<Routes>,
    /// In the order of `routes.models`.
    totals: Box<[Totals]>,
}

/// A host with its declared jurisdiction.
pub type Place<'a> = (&'a str, Option<&'a str>);

impl RoutedUsage {
    pub fn of(run: &SessionStarted, rows: Vec<ModelTokens>) -> Self {
        let mut by_model = BTreeMap::<_, Totals>::new();
        rows.into_iter().for_each(|row| by_model.entry((row.provider, row.model)).or_default().merge(&row.totals));
        let totals = by_model.values().copied().collect();
        let routes = Routes { recipients: run.recipients().cloned().collect(), models: by_model.into_keys().collect() };
        Self { routes: routes.shared(), totals }
    }

    /// Priced as in the run's own report.
    pub fn by_model(&self) -> Vec<(ModelTokens, Option<&Factors>)> {
        let priced = |((provider, model), totals): (&(String, String), &Totals)| {
            let mut row = ModelTokens::unpriced(provider.clone(), model.clone(), Purpose::Turn, *totals);
            let recipient = self.recipient(provider).inspect(|recipient| row.price(recipient));
            (row, recipient.and_then(|recipient| recipient.factors.as_ref()))
        };
        self.routes.models.iter().zip(&self.totals).map(priced).collect()
    }

    /// The tokens of each host that the run was set to send to.
    pub fn by_place(&self) -> BTreeMap<Place<'_>, u64> {
        let mut tokens: BTreeMap<_, u64> =
            self.routes.recipients.iter().filter_map(place).map(|place| (place, 0)).collect();
        for ((provider, _), totals) in self.routes.models.iter().zip(&self.totals) {
            if let Some(place) = self.recipient(provider).and_then(place) {
                tokens.entry(place).and_modify(|sum| *sum = sum.saturating_add(totals.total));
            }
        }
        tokens
    }

    fn recipient(&self, provider: &str) -> Option<&Recipient> {
        self.routes.recipients.iter().find(|recipient| recipient.id == provider)
    }
}

/// A recording has no host.
fn place(recipient: &Recipient) -> Option<Place<'_>> {
    let jurisdiction = recipient.jurisdiction.as_ref().map(|name| name.as_str());
    (!recipient.host.is_empty()).then_some((&recipient.host, jurisdiction))
}
